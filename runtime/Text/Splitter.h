#pragma once

#include "runtime/Text/Regex.h"

#include <vector>

namespace rlx {

/// The pre-tokenizer: splits text into the words within which BPE merges.
class Splitter {
public:
  using WordCallback = std::function<void(std::string_view)>;

  /// Each pattern splits the words of the previous one into its matches and the
  /// gaps between them. A match that passes a `(*MARK)` is discarded. Throws
  /// `Error` if a pattern does not compile.
  explicit Splitter(const std::vector<std::string> &patterns);

  /// A pattern that discards the matches of `pattern`, and one that discards
  /// the gaps between them.
  static std::string removeMatches(const std::string &pattern) {
    return "(?:" + pattern + ")(*:removed)";
  }
  static std::string removeGaps(const std::string &pattern) {
    return "(?:" + pattern + ")|(?s:.)(*:removed)";
  }

  /// Each invalid UTF-8 sequence is a word of its own.
  void split(std::string_view text, const WordCallback &onWord) const;

private:
  void applyPattern(size_t index, std::string_view text, RegexMatcher &matcher,
                    const WordCallback &onWord) const;

  std::vector<Regex> regexes;
};

} // namespace rlx
