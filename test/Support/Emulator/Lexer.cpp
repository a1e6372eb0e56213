#include "test/Support/Emulator/Lexer.h"

#include <algorithm>
#include <cctype>

namespace rlx::emulator {
namespace {

size_t getWordLength(std::string_view text) {
  size_t length = 0;
  while (length < text.size()) {
    const auto next = static_cast<unsigned char>(text[length]);
    if (std::isalnum(next) || next == '_' || next == '.' || next == '%' ||
        next == '$')
      ++length;
    else if (text.substr(length).starts_with("::"))
      length += 2;
    else
      break;
  }
  return length;
}

/// The length up to and with `end`, or of all the text if that is missing.
size_t getLengthThrough(std::string_view text, std::string_view end) {
  const size_t at = text.find(end, 1);
  return at == std::string_view::npos ? text.size() : at + end.size();
}

} // namespace

std::vector<Token> tokenize(std::string_view ptx) {
  std::vector<Token> tokens;
  unsigned line = 1;
  while (!ptx.empty()) {
    size_t length = 1;
    if (ptx.starts_with("//")) {
      length = getLengthThrough(ptx, "\n");
    } else if (ptx.starts_with("/*")) {
      length = getLengthThrough(ptx, "*/");
    } else if (!std::isspace(static_cast<unsigned char>(ptx[0]))) {
      length = ptx[0] == '"' ? getLengthThrough(ptx, "\"")
                             : std::max<size_t>(getWordLength(ptx), 1);
      tokens.push_back({ptx.substr(0, length), line});
    }
    line += std::ranges::count(ptx.substr(0, length), '\n');
    ptx.remove_prefix(length);
  }
  return tokens;
}

} // namespace rlx::emulator
