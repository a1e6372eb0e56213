// How a sequence's logits become its next token, and the host's implementation
// of that. Step.h defines the result, which a plan that samples also computes.
#pragma once

#include "runtime/Format/Step.h"

#include <functional>
#include <optional>
#include <span>
#include <vector>

namespace rlx {

using step::TokenScore;

struct LogitsProcessing {
  /// As a step's input, without `forcedToken`.
  step::Processing describe() const;
  /// Writes a row of `token_counts`. The first `promptLength` of `history` are
  /// the prompt.
  static void countTokens(std::span<const int32_t> history, size_t promptLength,
                          std::span<int32_t> counts);
  /// Writes a row of `logit_biases`.
  void writeBiases(std::span<float> row) const;
  /// Writes a row of `token_masks`.
  void writeMask(std::span<uint32_t> mask) const;

  step::Sampling sampling{};
  std::vector<TokenScore> biases;
  float repetitionPenalty = 1;
  float frequencyPenalty = 0;
  float presencePenalty = 0;
  /// Sets the zeroed bits of the tokens that may be next, or returns false to
  /// allow all. May be null.
  std::function<bool(std::span<uint32_t> mask)> fillMask;
  /// If set, log-probabilities are reported, with this many alternatives.
  std::optional<int32_t> topLogprobCount;
};

/// The result of one output of a step.
struct SampledToken {
  /// `step::kNonFinite` if the logits are not finite.
  int32_t token = step::kNonFinite;
  float logprob = 0;
  std::vector<TokenScore> topLogprobs;
};

constexpr size_t getMaskWordCount(size_t vocabularySize) {
  return (vocabularySize + 31) / 32;
}

/// Samples the token after `history` from `logits`, unless it is `forcedToken`.
SampledToken processLogits(std::span<const float> logits,
                           const LogitsProcessing &processing,
                           std::span<const int32_t> history,
                           size_t promptLength,
                           std::optional<int32_t> forcedToken = {});

} // namespace rlx
