#include "runtime/Grammar/CharacterSet.h"

#include "runtime/Support/Error.h"
#include "runtime/Support/Utf8.h"

#include <algorithm>

namespace rlx::grammar {

CharacterSet::CharacterSet(std::vector<Range> unsorted) {
  std::ranges::sort(unsorted, {}, &Range::first);
  for (const Range &range : unsorted)
    if (!ranges.empty() && range.first <= ranges.back().last + 1)
      ranges.back().last = std::max(ranges.back().last, range.last);
    else
      ranges.push_back(range);
}

CharacterSet::CharacterSet(std::u32string_view members) {
  std::vector<Range> unsorted;
  for (const char32_t member : members)
    unsorted.push_back({member, member});
  *this = CharacterSet(std::move(unsorted));
}

CharacterSet CharacterSet::getAll() {
  return CharacterSet(std::vector<Range>{{0, 0xd7ff}, {0xe000, kMaxCodePoint}});
}

CharacterSet CharacterSet::operator~() const {
  CharacterSet complement;
  char32_t next = 0;
  for (const Range &range : ranges) {
    if (range.first > next)
      complement.ranges.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  if (next <= kMaxCodePoint)
    complement.ranges.push_back({next, kMaxCodePoint});
  return complement;
}

CharacterSet CharacterSet::operator|(const CharacterSet &other) const {
  std::vector<Range> both = ranges;
  both.append_range(other.ranges);
  return CharacterSet(std::move(both));
}

bool CharacterSet::contains(char32_t codePoint) const {
  return std::ranges::any_of(ranges, [&](const Range &range) {
    return range.first <= codePoint && codePoint <= range.last;
  });
}

std::u32string decodeUtf8(std::string_view text) {
  std::u32string codePoints;
  while (!text.empty()) {
    const auto [size, status] = utf8::first(text);
    if (status != utf8::Status::Valid)
      fail("it is not valid UTF-8");
    char32_t codePoint = uint8_t(text[0]) & (0xff >> size);
    for (const char byte : text.substr(1, size - 1))
      codePoint = codePoint << 6 | (byte & 0x3f);
    codePoints += codePoint;
    text.remove_prefix(size);
  }
  return codePoints;
}

} // namespace rlx::grammar
