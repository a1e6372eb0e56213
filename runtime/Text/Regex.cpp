#include "runtime/Text/Regex.h"

#include "runtime/Support/Error.h"
#include "runtime/Support/Utf8.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>

namespace rlx {
namespace {

/// Real patterns take a few steps per byte. The limit stops backtracking ones.
constexpr uint64_t kMaxStepsPerByte = 64;
constexpr uint64_t kBaseStepCount = 1'000'000;

std::string describePcre2Error(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char *>(message.data());
}

/// PCRE2's \s matches U+180E, which is not Unicode whitespace.
std::string replaceWhitespaceClasses(std::string_view pattern) {
  std::string result;
  while (!pattern.empty()) {
    std::string_view atom = pattern.substr(0, pattern[0] == '\\' ? 2 : 1);
    pattern.remove_prefix(atom.size());
    result += atom == "\\s"   ? "\\p{White_Space}"
              : atom == "\\S" ? "\\P{White_Space}"
                              : atom;
  }
  return result;
}

} // namespace

Regex::Regex(std::string_view pattern) {
  const std::string source = replaceWhitespaceClasses(pattern);
  int error = 0;
  PCRE2_SIZE offset = 0;
  code.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()),
                           source.size(),
                           PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C,
                           &error, &offset, nullptr),
             pcre2_code_free);
  if (!code)
    fail("a pre-tokenizer pattern is not a regular expression: {}",
         describePcre2Error(error));
  // Where executable memory is forbidden, PCRE2 interprets the pattern.
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
}

std::string Regex::replace(std::string_view text,
                           std::string_view replacement) const {
  RegexMatcher matcher(text.size());
  std::string result;
  forEachUtf8Segment(text, [&](std::string_view segment, bool isValid) {
    size_t offset = 0;
    for (RegexMatcher::Match match{};
         isValid && matcher.find(*this, segment, offset, match);
         offset = match.end)
      result.append(segment, offset, match.begin - offset).append(replacement);
    result.append(segment, offset);
  });
  return result;
}

RegexMatcher::RegexMatcher(size_t textSize)
    : data(pcre2_match_data_create(1, nullptr), pcre2_match_data_free),
      context(pcre2_match_context_create(nullptr), pcre2_match_context_free) {
  pcre2_set_match_limit(
      context.get(),
      std::min<uint64_t>(kBaseStepCount + kMaxStepsPerByte * textSize,
                         UINT32_MAX));
}

bool RegexMatcher::find(const Regex &regex, std::string_view text,
                        size_t offset, Match &match) {
  if (offset == text.size())
    return false;
  const auto search = [&](uint32_t options) {
    return pcre2_match(regex.code.get(),
                       reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                       offset,
                       PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY_ATSTART | options,
                       data.get(), context.get());
  };
  int status = search(0);
  // The interpreter keeps its backtracking state on the heap.
  if (status == PCRE2_ERROR_JIT_STACKLIMIT)
    status = search(PCRE2_NO_JIT);
  if (status == PCRE2_ERROR_NOMATCH)
    return false;
  if (status < 0)
    fail("a pre-tokenizer pattern failed on this text: {}",
         describePcre2Error(status));
  const PCRE2_SIZE *range = pcre2_get_ovector_pointer(data.get());
  match = {range[0], range[1], pcre2_get_mark(data.get()) != nullptr};
  return true;
}

void forEachUtf8Segment(
    std::string_view text,
    const std::function<void(std::string_view, bool)> &visit) {
  while (!text.empty()) {
    const size_t validSize = utf8::getValidPrefixLength(text);
    const size_t size = validSize > 0 ? validSize : utf8::first(text).size;
    visit(text.substr(0, size), validSize > 0);
    text.remove_prefix(size);
  }
}

} // namespace rlx
