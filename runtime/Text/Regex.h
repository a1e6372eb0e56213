#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct pcre2_real_code_8;
struct pcre2_real_match_context_8;
struct pcre2_real_match_data_8;

namespace rlx {

/// A PCRE2 pattern over UTF-8, with the `\s` of the engines that train
/// tokenizers. Any number of threads may share one.
class Regex {
public:
  /// Throws `Error` if `pattern` does not compile.
  explicit Regex(std::string_view pattern);

  /// Replaces every match with the literal `replacement`.
  std::string replace(std::string_view text,
                      std::string_view replacement) const;

private:
  friend class RegexMatcher;
  std::shared_ptr<pcre2_real_code_8> code;
};

/// One thread's buffers and step limit for searching a text.
class RegexMatcher {
public:
  struct Match {
    size_t begin;
    size_t end;
    /// Whether the matching path passed a `(*MARK)`.
    bool isMarked;
  };

  explicit RegexMatcher(size_t textSize);

  /// Finds the first match from `offset` that is not empty at `offset`. `text`
  /// is valid UTF-8. Throws `Error` at the step limit.
  bool find(const Regex &regex, std::string_view text, size_t offset,
            Match &match);

private:
  std::shared_ptr<pcre2_real_match_data_8> data;
  std::shared_ptr<pcre2_real_match_context_8> context;
};

/// Calls `visit(segment, isValid)` for each maximal run of valid UTF-8 and each
/// invalid sequence.
void forEachUtf8Segment(
    std::string_view text,
    const std::function<void(std::string_view, bool)> &visit);

} // namespace rlx
