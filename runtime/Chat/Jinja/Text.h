// Strings with taint tracking, and Python's operations on them.
#pragma once

#include "runtime/Text/Unicode.h"

#include <vector>

namespace rlx::jinja {

/// The limit on any one value, and on the output.
constexpr size_t kMaxValueBytes = size_t{16} << 20;

constexpr size_t kNotFound = std::string::npos;

/// Throws `Error` if `byteCount` exceeds `kMaxValueBytes`.
void checkValueSize(size_t byteCount);

/// A string that records which of its bytes came from the conversation.
struct Text {
  Text() = default;
  Text(std::string_view text, bool isUntrusted = false);
  Text(const char *text) : Text(std::string_view(text)) {}

  size_t size() const { return bytes.size(); }
  bool isUntrusted() const { return untrustedMask.contains('\1'); }
  Text substr(size_t offset, size_t count = std::string::npos) const;
  Text &operator+=(const Text &other);
  Text repeat(int64_t count) const;

  /// The byte offset of each character, followed by `size()`.
  std::vector<uint32_t> getCharacterOffsets() const;
  int64_t getCharacterCount() const;
  /// Replaces each character with `transform(character)`, keeping its taint.
  template <typename Transform>
  Text transformCharacters(Transform transform) const {
    const std::vector<uint32_t> offsets = getCharacterOffsets();
    Text result;
    for (size_t index = 0; index + 1 < offsets.size(); ++index)
      result += Text(transform(std::string_view(bytes).substr(
                         offsets[index], offsets[index + 1] - offsets[index])),
                     untrustedMask[offsets[index]] != 0);
    return result;
  }

  std::string bytes;
  /// For each byte, 1 if it came from the conversation and otherwise 0.
  std::string untrustedMask;
};

/// The characters of Python's `str.isspace`.
constexpr std::string_view kPythonWhitespace =
    " \t\n\v\f\r\x1c\x1d\x1e\x1f\u0085\u00a0\u1680\u2000\u2001\u2002\u2003"
    "\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u2028\u2029\u202f\u205f\u3000";

/// Removes any of `characters` from one end of `text`.
std::string_view stripLeft(std::string_view text,
                           std::string_view characters = kPythonWhitespace);
std::string_view stripRight(std::string_view text,
                            std::string_view characters = kPythonWhitespace);

Text convertCase(const Text &text, LetterCase letterCase);
Text escapeHtml(const Text &text);
/// Pads to `width` characters. `alignment` is '<', '>' or '^'.
Text padText(const Text &text, int64_t width, char alignment, const Text &fill);

} // namespace rlx::jinja
