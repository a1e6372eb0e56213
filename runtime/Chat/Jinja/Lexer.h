#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rlx::jinja {

struct Token {
  /// A symbol is a name, an operator or a tag's delimiter.
  enum Kind : uint8_t { Data, Symbol, String, Number, End };
  Kind kind;
  std::string text;
  int line;
};

/// Applies whitespace control, with `trim_blocks` and `lstrip_blocks` on.
std::vector<Token> tokenizeTemplate(std::string_view source);

[[noreturn]] void failAtLine(int line, std::string_view message);

} // namespace rlx::jinja
