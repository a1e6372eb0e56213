#pragma once

#include "runtime/Chat/OutputParsers/MessageJson.h"
#include "runtime/Support/Strings.h"

#include <ranges>

namespace rlx::server {

/// The tags of a `ToolCallFormat`'s markup, which newlines separate.
inline auto splitTags(std::string_view markup) {
  return markup | std::views::split('\n') | std::views::transform([](auto tag) {
           return trimTrailingWhitespace(std::string_view(tag));
         }) |
         std::views::filter([](std::string_view tag) { return !tag.empty(); });
}

/// Reads generated text from left to right. Throws `Error` if an expected part
/// is missing.
class Cursor {
public:
  explicit Cursor(std::string_view text) : rest(text) {}

  std::string_view getRemainder() const { return rest; }
  bool isAt(std::string_view literal) const {
    return trimLeadingWhitespace(rest).starts_with(literal);
  }
  /// Also skips the whitespace before it.
  bool skip(std::string_view literal) {
    const bool isFound = isAt(literal);
    if (isFound)
      rest = trimLeadingWhitespace(rest).substr(literal.size());
    return isFound;
  }
  /// Skips those tags of `markup` that are present. Returns whether any is.
  bool skipTags(std::string_view markup) {
    bool isFound = false;
    for (const std::string_view tag : splitTags(markup))
      isFound |= skip(tag);
    return isFound;
  }
  void expect(std::string_view markup) {
    for (const std::string_view tag : splitTags(markup))
      if (!skip(tag))
        fail("expected {}", tag);
  }
  std::string_view read(size_t size) {
    if (size > rest.size())
      fail("the text ends early");
    return std::exchange(rest, rest.substr(size)).substr(0, size);
  }
  /// The text before the next `literal`, which is consumed too.
  std::string_view readThrough(std::string_view literal) {
    const std::string_view text = read(rest.find(literal));
    rest.remove_prefix(literal.size());
    return text;
  }
  /// The text before the next of `delimiters`, without surrounding whitespace.
  std::string_view readUntilDelimiter(std::string_view delimiters) {
    rest = trimLeadingWhitespace(rest);
    return trimTrailingWhitespace(read(rest.find_first_of(delimiters)));
  }
  /// An object, a list or a string. Strings may contain any tag, and unescaped
  /// control characters.
  Json readJson() {
    size_t end = 0;
    std::string json;
    rest = trimLeadingWhitespace(rest);
    for (int depth = 0; end < rest.size() && (end == 0 || depth > 0); ++end) {
      const size_t start = end;
      const char byte = rest[end];
      if (byte == '"')
        end = findJsonStringEnd(rest, end);
      depth += (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
      for (const char character : rest.substr(start, end + 1 - start))
        if (byte == '"' && uint8_t(character) < ' ' && json.back() != '\\')
          json += formatText("\\u{:04x}", int(character));
        else
          json += character;
    }
    read(end);
    return parseJson(json, "a call");
  }

private:
  std::string_view rest;
};

} // namespace rlx::server
