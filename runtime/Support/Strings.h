#pragma once

#include <string>
#include <string_view>

namespace rlx::server {

constexpr std::string_view kWhitespace = " \t\r\n";

inline std::string_view trimLeadingWhitespace(std::string_view text) {
  return text.substr(
      std::min(text.find_first_not_of(kWhitespace), text.size()));
}

inline std::string_view trimTrailingWhitespace(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kWhitespace) + 1);
}

/// Where `marker` may be starting at the end of `text`, else that end.
inline size_t findPartialMatch(std::string_view text, std::string_view marker) {
  size_t at = text.size() - std::min(text.size(), marker.size());
  while (!marker.starts_with(text.substr(at)))
    ++at;
  return at;
}

inline std::string takeFront(std::string &text, size_t size) {
  std::string front = text.substr(0, size);
  text.erase(0, size);
  return front;
}

} // namespace rlx::server
