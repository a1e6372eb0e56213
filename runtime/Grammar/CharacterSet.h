#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace rlx::grammar {

/// A set of Unicode code points.
class CharacterSet {
public:
  static constexpr char32_t kMaxCodePoint = 0x10ffff;
  /// Both ends are included.
  struct Range {
    char32_t first, last;
  };

  CharacterSet() = default;
  explicit CharacterSet(std::vector<Range> ranges);
  explicit CharacterSet(std::u32string_view members);
  /// Every code point that UTF-8 can encode.
  static CharacterSet getAll();

  CharacterSet operator~() const;
  CharacterSet operator|(const CharacterSet &other) const;
  CharacterSet operator&(const CharacterSet &other) const {
    return ~(~*this | ~other);
  }
  bool contains(char32_t codePoint) const;
  /// Ascending, and neither overlapping nor adjacent.
  const std::vector<Range> &getRanges() const { return ranges; }
  bool isEmpty() const { return ranges.empty(); }

private:
  std::vector<Range> ranges;
};

/// Throws `Error` if `text` is not UTF-8.
std::u32string decodeUtf8(std::string_view text);

} // namespace rlx::grammar
