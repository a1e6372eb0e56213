#pragma once

#include <string_view>
#include <vector>

namespace rlx::emulator {

/// A word (name, opcode, directive or number), a string or one other character.
struct Token {
  std::string_view text;
  unsigned line;
};

/// The tokens point into `ptx`. Comments are dropped.
std::vector<Token> tokenize(std::string_view ptx);

} // namespace rlx::emulator
