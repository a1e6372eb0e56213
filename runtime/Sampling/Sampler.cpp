#include "runtime/Sampling/Sampler.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <queue>
#include <vector>

namespace rlx {
namespace {

using Logits = std::span<const float>;

constexpr float kLowest = std::numeric_limits<float>::lowest();
constexpr int kRandomBitCount = 23;

/// Maps a float's bits to integers of the same order, and back. Unlike a loop
/// over floats, one over these vectorises without fast maths.
int32_t toOrderedBits(int32_t bits) {
  return bits ^ ((bits >> 31) & 0x7fffffff);
}

float findMaxLogit(Logits logits) {
  int32_t best = std::numeric_limits<int32_t>::min();
  for (float logit : logits)
    best = std::max(best, toOrderedBits(std::bit_cast<int32_t>(logit)));
  return std::bit_cast<float>(toOrderedBits(best));
}

// Each filter retains the logits at or above a threshold.

float findTopKThreshold(Logits logits, int32_t k) {
  if (k <= 0 || static_cast<size_t>(k) >= logits.size())
    return kLowest;
  std::priority_queue<float, std::vector<float>, std::greater<>> topLogits(
      logits.begin(), logits.begin() + k);
  float threshold = topLogits.top();
  for (float logit : logits.subspan(k)) {
    if (logit <= threshold)
      continue;
    topLogits.pop();
    topLogits.push(logit);
    threshold = topLogits.top();
  }
  return threshold;
}

float findTopPThreshold(Logits logits, float maxLogit, float threshold,
                        float p) {
  // A histogram of probability mass by distance from `maxLogit` locates the
  // threshold's bin, so that only that bin is sorted.
  constexpr int kBinCount = 512;
  constexpr float kBinsPerUnit = 16;
  auto getBin = [&](float logit) {
    return static_cast<int>(
        std::min<float>((maxLogit - logit) * kBinsPerUnit, kBinCount - 1));
  };
  std::array<double, kBinCount> masses{};
  for (float logit : logits)
    if (logit >= threshold)
      masses[getBin(logit)] += std::exp(logit - maxLogit);
  double targetMass = 0;
  for (double mass : masses)
    targetMass += mass;
  targetMass *= p;

  int bin = 0;
  double cumulativeMass = 0;
  for (; bin + 1 < kBinCount && cumulativeMass + masses[bin] < targetMass;
       ++bin)
    cumulativeMass += masses[bin];
  std::vector<float> binLogits;
  for (float logit : logits)
    if (logit >= threshold && getBin(logit) == bin)
      binLogits.push_back(logit);
  std::ranges::sort(binLogits, std::greater());
  for (float logit : binLogits) {
    cumulativeMass += std::exp(logit - maxLogit);
    if (cumulativeMass >= targetMass)
      return logit;
  }
  return binLogits.empty() ? threshold : binLogits.back();
}

float computeGumbelNoise(uint32_t bits) {
  return -std::log(
      -std::log((static_cast<float>(bits) + 0.5F) / (1 << kRandomBitCount)));
}

/// An upper bound on the Gumbel noise, from a table, so that few tokens need
/// the logarithms.
float getGumbelUpperBound(uint32_t bits) {
  constexpr int kShift = kRandomBitCount - 8;
  static const auto bounds = [] {
    std::array<float, 256> table{};
    for (uint32_t top = 0; top < table.size(); ++top)
      table[top] = computeGumbelNoise(((top + 1) << kShift) - 1) + 1e-3F;
    return table;
  }();
  return bounds[bits >> kShift];
}

} // namespace

bool areAllFinite(Logits logits) {
  constexpr int32_t kExponent = 0x7f800000;
  int32_t maxLogit = 0;
  for (float logit : logits)
    maxLogit = std::max(maxLogit, std::bit_cast<int32_t>(logit) & kExponent);
  return maxLogit != kExponent;
}

int32_t sampleToken(Logits logits, const step::Sampling &sampling,
                    int32_t position) {
  if (!areAllFinite(logits))
    return step::kNonFinite;
  const float maxLogit = findMaxLogit(logits);
  // A temperature so low that the quotient overflows is greedy too.
  if (!std::isfinite(maxLogit / sampling.temperature))
    return std::ranges::find(logits, maxLogit) - logits.begin();

  float threshold = findTopKThreshold(logits, sampling.topK);
  if (sampling.topP < 1)
    threshold = findTopPThreshold(logits, maxLogit, threshold, sampling.topP);
  if (sampling.minP > 0)
    threshold = std::max(threshold, maxLogit + std::log(sampling.minP));

  int32_t best = 0;
  float bestScore = -std::numeric_limits<float>::infinity();
  for (uint32_t token = 0; token < logits.size(); ++token) {
    if (logits[token] < threshold)
      continue;
    float scaled = logits[token] / sampling.temperature;
    auto bits = step::getRandomBits<uint32_t>(
        sampling.seedLow, sampling.seedHigh, position, token);
    if (scaled + getGumbelUpperBound(bits) < bestScore)
      continue;
    if (float score = scaled + computeGumbelNoise(bits); score > bestScore) {
      bestScore = score;
      best = token;
    }
  }
  return best;
}

} // namespace rlx
