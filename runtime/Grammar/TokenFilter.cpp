#include "runtime/Grammar/TokenFilter.h"

#include "runtime/Grammar/WorkLimit.h"

namespace rlx::grammar {

/// For one token. Only a highly ambiguous grammar comes near it.
constexpr double kMaxMatchSeconds = 0.25;

TokenFilter::TokenFilter(std::shared_ptr<const CompiledGrammar> compiled)
    : grammar(std::move(compiled)), matcher(grammar->masks),
      parser(grammar->parserConfig) {}

void TokenFilter::fillMask(uint32_t *mask) noexcept {
  int64_t wordCount = xgrammar::GetBitmaskSize(
      grammar->masks.GetTokenizerInfo().GetVocabSize());
  DLTensor tensor{.data = mask,
                  .device = {kDLCPU, 0},
                  .ndim = 1,
                  .dtype = xgrammar::GetBitmaskDLType(),
                  .shape = &wordCount};
  try {
    const WorkLimit limit(kMaxMatchSeconds);
    if (!hasFailed)
      matcher.FillNextTokenBitmask(&tensor);
    // Elsewhere the reply would omit a control token whose text was matched.
    for (const int32_t token : grammar->markupTokens)
      if (!parser.isDelimiter(grammar->tokenizer.getPiece(token)))
        mask[token / 32] &= ~(1u << token % 32);
  } catch (const std::exception &) {
    hasFailed = true;
  }
  if (hasFailed)
    std::fill_n(mask, wordCount, 0);
}

void TokenFilter::accept(int32_t token) noexcept {
  // With `ignore_stop_tokens`, the generation continues after one.
  if (hasFailed || grammar->tokenizer.isStop(token))
    return;
  try {
    const WorkLimit limit(kMaxMatchSeconds);
    hasFailed = !matcher.AcceptToken(token);
    server::Message discarded;
    if (!grammar->markupTokens.empty())
      parser.push(grammar->tokenizer.getPiece(token), discarded);
  } catch (const std::exception &) {
    hasFailed = true;
  }
}

} // namespace rlx::grammar
