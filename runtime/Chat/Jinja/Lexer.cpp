#include "runtime/Chat/Jinja/Lexer.h"

#include "runtime/Chat/Jinja/Text.h"
#include "runtime/Support/Error.h"

#include <algorithm>
#include <charconv>

namespace rlx::jinja {
namespace {

constexpr size_t kMaxSourceBytes = size_t{1} << 20;
constexpr std::string_view kNumberBytes = "0123456789_";
constexpr std::string_view kNameBytes =
    "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

class Lexer {
public:
  explicit Lexer(std::string_view source) : source(source), rest(source) {}

  std::vector<Token> tokenize() {
    for (readData(findTag()); !rest.empty(); readData(findTag()))
      readTag();
    addToken(Token::End, "the end");
    return std::move(tokens);
  }

private:
  char peek(size_t offset) const {
    return offset < rest.size() ? rest[offset] : '\0';
  }
  bool isDigit(size_t offset) const {
    return peek(offset) >= '0' && peek(offset) <= '9';
  }
  size_t getSignSize(size_t offset) const {
    return peek(offset) == '-' || peek(offset) == '+' ? 1 : 0;
  }
  size_t skipWhitespace(size_t offset) const {
    return rest.size() - stripLeft(rest.substr(offset)).size();
  }

  std::string_view consume(size_t count) {
    const std::string_view consumed = rest.substr(0, count);
    rest.remove_prefix(consumed.size());
    line += std::count(consumed.begin(), consumed.end(), '\n');
    return consumed;
  }

  void addToken(Token::Kind kind, std::string_view text) {
    tokens.push_back({kind, std::string(text), line});
  }

  size_t findTag() const {
    size_t offset = rest.find('{');
    while (offset != kNotFound &&
           !std::string_view("{%#").contains(peek(offset + 1)))
      offset = rest.find('{', offset + 1);
    return offset;
  }

  /// The end of the tag at `offset` if it is exactly {% name %}.
  size_t matchBareTag(size_t offset, std::string_view name) const {
    if (!rest.substr(offset).starts_with("{%"))
      return kNotFound;
    offset = skipWhitespace(offset + 2 + getSignSize(offset + 2));
    if (!rest.substr(offset).starts_with(name))
      return kNotFound;
    offset = skipWhitespace(offset + name.size());
    offset += getSignSize(offset);
    return rest.substr(offset).starts_with("%}") ? offset + 2 : kNotFound;
  }

  /// Reads the text before a tag, less the whitespace that the tag strips.
  void readData(size_t size) {
    const bool startsLine = rest.size() == source.size() ||
                            source[source.size() - rest.size() - 1] == '\n';
    std::string_view data = consume(size);
    if (peek(2) == '-') {
      data = stripRight(data);
    } else if (!rest.empty() && peek(1) != '{' && peek(2) != '+') {
      const size_t lineStart = data.rfind('\n') + 1;
      if ((lineStart > 0 || startsLine) &&
          stripLeft(data.substr(lineStart)).empty())
        data = data.substr(0, lineStart);
    }
    if (!data.empty())
      addToken(Token::Data, data);
  }

  /// Removes the whitespace after a tag whose last byte before its closing
  /// delimiter is `sign`.
  void trimAfterTag(char sign, bool trimsNewline) {
    if (sign == '-')
      consume(skipWhitespace(0));
    else if (sign != '+' && trimsNewline && peek(0) == '\n')
      consume(1);
  }

  void readRawBlock(size_t tagSize) {
    trimAfterTag(consume(tagSize)[tagSize - 3], /*trimsNewline=*/false);
    size_t offset = rest.find("{%");
    while (offset != kNotFound && matchBareTag(offset, "endraw") == kNotFound)
      offset = rest.find("{%", offset + 1);
    if (offset == kNotFound)
      failAtLine(line, "expected endraw");
    readData(offset);
    tagSize = matchBareTag(0, "endraw");
    trimAfterTag(consume(tagSize)[tagSize - 3], /*trimsNewline=*/true);
  }

  void readTag() {
    if (const size_t size = matchBareTag(0, "raw"); size != kNotFound)
      return readRawBlock(size);
    const std::string_view opening = consume(2);
    const bool isComment = opening == "{#";
    const char *closing = isComment ? "#}" : opening == "{{" ? "}}" : "%}";
    consume(getSignSize(0));
    if (!isComment)
      addToken(Token::Symbol, opening);
    for (int braceDepth = 0;
         braceDepth > 0 || !rest.substr(getSignSize(0)).starts_with(closing);) {
      if (rest.empty())
        failAtLine(line, formatText("expected {}", closing));
      if (!consume(isComment ? 1 : skipWhitespace(0)).empty())
        continue;
      braceDepth += peek(0) == '{' ? 1 : peek(0) == '}' ? -1 : 0;
      readToken();
    }
    const char sign = consume(getSignSize(0) + 2)[0];
    if (!isComment)
      addToken(Token::Symbol, closing);
    trimAfterTag(sign, /*trimsNewline=*/opening != "{{");
  }

  size_t getNumberSize() const {
    if (peek(0) == '0' && std::string_view("xXoObB").contains(peek(1)))
      return rest.find_first_not_of(kNameBytes);
    size_t size = std::min(rest.find_first_not_of(kNumberBytes), rest.size());
    // "a.0.1" has two indices.
    if (tokens.back().kind == Token::Symbol && tokens.back().text == ".")
      return size;
    if (peek(size) == '.' && isDigit(size + 1))
      size =
          std::min(rest.find_first_not_of(kNumberBytes, size + 1), rest.size());
    if (const size_t exponent = size + 1 + getSignSize(size + 1);
        (peek(size) | 0x20) == 'e' && isDigit(exponent))
      size = rest.find_first_not_of(kNumberBytes, exponent);
    return size;
  }

  void readToken() {
    if (peek(0) == '"' || peek(0) == '\'')
      return readString();
    if (isDigit(0))
      return addToken(Token::Number, consume(getNumberSize()));
    size_t size = 0;
    while (kNameBytes.contains(peek(size)) ||
           ((peek(size) & 0x80) &&
            ((peek(size) & 0x40) == 0 || skipWhitespace(size) == size)))
      ++size;
    for (const char *pair : {"==", "!=", "<=", ">=", "//", "**"})
      if (rest.starts_with(pair))
        size = 2;
    addToken(Token::Symbol, consume(std::max<size_t>(size, 1)));
  }

  void readString() {
    const std::string_view quote = consume(1);
    std::string text;
    for (std::string_view next; (next = consume(1)) != quote;) {
      if (rest.empty())
        failAtLine(line, "a string literal is unterminated");
      if (next == "\\")
        readEscape(text);
      else
        text += next;
    }
    addToken(Token::String, text);
  }

  std::string decodeEscape(std::string_view text, int base) const {
    const std::string digits(text);
    const char *end = digits.data() + digits.size();
    uint32_t codePoint = 0;
    if (std::from_chars(digits.data(), end, codePoint, base).ptr != end ||
        codePoint > 0x10ffff)
      failAtLine(line, "an escape sequence is not a code point");
    return encodeUtf8(static_cast<int32_t>(codePoint));
  }

  void readEscape(std::string &text) {
    if (const size_t size = std::min<size_t>(
            rest.substr(0, 3).find_first_not_of("01234567"), 3)) {
      text += decodeEscape(consume(size), 8);
      return;
    }
    const char letter = consume(1)[0];
    if (size_t index = std::string_view("abfnrtv\\'\"").find(letter);
        index != kNotFound)
      text += "\a\b\f\n\r\t\v\\'\""[index];
    else if (index = std::string_view("xuU").find(letter); index != kNotFound)
      text += decodeEscape(consume(size_t{2} << index), 16);
    else if (letter == 'N')
      failAtLine(line, "named escape sequences are not supported");
    else if (letter != '\n')
      text += {'\\', letter};
  }

  const std::string_view source;
  std::string_view rest;
  int line = 1;
  std::vector<Token> tokens;
};

} // namespace

void failAtLine(int line, std::string_view message) {
  fail("line {}: {}", line, message);
}

std::vector<Token> tokenizeTemplate(std::string_view source) {
  if (source.size() > kMaxSourceBytes)
    fail("the source has {} bytes, and the maximum is {}", source.size(),
         kMaxSourceBytes);
  std::string normalized;
  for (size_t offset = 0; offset < source.size(); ++offset)
    if (!source.substr(offset).starts_with("\r\n"))
      normalized += source[offset] == '\r' ? '\n' : source[offset];
  if (normalized.ends_with('\n'))
    normalized.pop_back();
  return Lexer(normalized).tokenize();
}

} // namespace rlx::jinja
