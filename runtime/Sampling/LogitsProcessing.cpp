#include "runtime/Sampling/LogitsProcessing.h"

#include "runtime/Sampling/RepetitionPenalty.h"
#include "runtime/Sampling/Sampler.h"

#include <algorithm>
#include <cmath>
#include <ranges>

namespace rlx {
namespace {

using step::Processing;

void applyPenalties(std::span<float> logits, const LogitsProcessing &processing,
                    std::span<const int32_t> history, size_t promptLength) {
  std::vector<int32_t> counts(logits.size());
  LogitsProcessing::countTokens(history, promptLength, counts);
  for (const int32_t token : history) {
    const int32_t count = std::exchange(counts[token], 0);
    if (count == 0)
      continue;
    float &logit = logits[token];
    logit = penalizeRepetition(logit, processing.repetitionPenalty);
    if (const int32_t generatedCount = count / step::kGeneratedCount)
      logit -= processing.presencePenalty +
               processing.frequencyPenalty * float(generatedCount);
  }
}

std::vector<float> adjustLogits(std::span<const float> logits,
                                const LogitsProcessing &processing,
                                std::span<const int32_t> history,
                                size_t promptLength) {
  std::vector<float> adjusted(logits.size());
  processing.writeBiases(adjusted);
  std::ranges::transform(adjusted, logits, adjusted.begin(), std::plus());
  if (processing.describe().flags & Processing::kHasPenalties)
    applyPenalties(adjusted, processing, history, promptLength);
  std::vector<uint32_t> mask(getMaskWordCount(logits.size()));
  processing.writeMask(mask);
  for (size_t token = 0; token < adjusted.size(); ++token)
    adjusted[token] = mask[token / 32] >> token % 32 & 1
                          ? clampToFinite(adjusted[token])
                          : std::numeric_limits<float>::lowest();
  return adjusted;
}

void addLogprobs(SampledToken &result, std::span<const float> logits,
                 size_t topCount) {
  std::vector<int32_t> topTokens(std::max<size_t>(topCount, 1));
  const auto isMoreProbable = [&](int32_t left, int32_t right) {
    return std::pair(logits[left], right) > std::pair(logits[right], left);
  };
  std::ranges::partial_sort_copy(std::views::iota(0, int32_t(logits.size())),
                                 topTokens, isMoreProbable);
  const float maxLogit = logits[topTokens.front()];
  double sum = 0;
  for (const float logit : logits)
    sum += std::exp(logit - maxLogit);
  const auto computeLogprob = [&](int32_t token) {
    return float(logits[token] - maxLogit - std::log(sum));
  };
  result.logprob = computeLogprob(result.token);
  for (const int32_t token : std::span(topTokens).first(topCount))
    result.topLogprobs.push_back({token, computeLogprob(token)});
}

} // namespace

Processing LogitsProcessing::describe() const {
  const bool hasPenalties =
      repetitionPenalty != 1 || frequencyPenalty != 0 || presencePenalty != 0;
  return {(biases.empty() ? 0 : Processing::kHasBiases) |
              (hasPenalties ? Processing::kHasPenalties : 0) |
              (fillMask ? Processing::kHasMask : 0) |
              (topLogprobCount ? Processing::kHasLogprobs : 0),
          repetitionPenalty, frequencyPenalty, presencePenalty,
          topLogprobCount.value_or(0)};
}

void LogitsProcessing::countTokens(std::span<const int32_t> history,
                                   size_t promptLength,
                                   std::span<int32_t> counts) {
  std::ranges::fill(counts, 0);
  for (size_t index = 0; index < history.size(); ++index)
    if (index < promptLength)
      counts[history[index]] = 1;
    else
      counts[history[index]] += step::kGeneratedCount;
}

void LogitsProcessing::writeBiases(std::span<float> row) const {
  std::ranges::fill(row, 0.0F);
  for (const auto &[token, bias] : biases)
    row[token] += bias;
}

void LogitsProcessing::writeMask(std::span<uint32_t> mask) const {
  std::ranges::fill(mask, 0U);
  if (!fillMask || !fillMask(mask))
    std::ranges::fill(mask, ~0U);
}

SampledToken processLogits(std::span<const float> logits,
                           const LogitsProcessing &processing,
                           std::span<const int32_t> history,
                           size_t promptLength,
                           std::optional<int32_t> forcedToken) {
  SampledToken result;
  if (!areAllFinite(logits))
    return result;
  const int32_t position = std::ssize(history) - 1;
  if (forcedToken)
    result.token = *forcedToken;
  else if (processing.describe().flags & ~Processing::kHasLogprobs)
    result.token =
        sampleToken(adjustLogits(logits, processing, history, promptLength),
                    processing.sampling, position);
  else
    result.token = sampleToken(logits, processing.sampling, position);
  if (processing.topLogprobCount)
    addLogprobs(result, logits, *processing.topLogprobCount);
  return result;
}

} // namespace rlx
