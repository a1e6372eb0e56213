#pragma once

#include "runtime/Grammar/Compiler.h"

#include <xgrammar/matcher.h>

namespace rlx::grammar {

/// The state of one generation.
class TokenFilter {
public:
  explicit TokenFilter(std::shared_ptr<const CompiledGrammar> grammar);

  /// As `rlx_token_filter` describes. After a failure, it allows no token.
  void fillMask(uint32_t *mask) noexcept;
  void accept(int32_t token) noexcept;

private:
  std::shared_ptr<const CompiledGrammar> grammar;
  xgrammar::GrammarMatcher matcher;
  server::MessageParser parser;
  bool hasFailed = false;
};

} // namespace rlx::grammar
