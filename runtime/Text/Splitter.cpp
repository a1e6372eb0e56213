#include "runtime/Text/Splitter.h"

namespace rlx {

Splitter::Splitter(const std::vector<std::string> &patterns)
    : regexes(patterns.begin(), patterns.end()) {}

void Splitter::applyPattern(size_t index, std::string_view text,
                            RegexMatcher &matcher,
                            const WordCallback &onWord) const {
  if (text.empty())
    return;
  if (index == regexes.size())
    return onWord(text);
  const auto splitRange = [&](size_t begin, size_t end) {
    applyPattern(index + 1, text.substr(begin, end - begin), matcher, onWord);
  };
  size_t offset = 0;
  for (RegexMatcher::Match match{};
       matcher.find(regexes[index], text, offset, match); offset = match.end) {
    splitRange(offset, match.begin);
    if (!match.isMarked)
      splitRange(match.begin, match.end);
  }
  splitRange(offset, text.size());
}

void Splitter::split(std::string_view text, const WordCallback &onWord) const {
  RegexMatcher matcher(text.size());
  forEachUtf8Segment(text, [&](std::string_view segment, bool isValid) {
    if (isValid)
      applyPattern(0, segment, matcher, onWord);
    else
      onWord(segment);
  });
}

} // namespace rlx
