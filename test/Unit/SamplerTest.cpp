#include "runtime/Sampling/Sampler.h"

#include <catch2/catch.hpp>
#include <random>

using namespace rlx;

namespace {

/// A direct implementation of Step.h's definition.
int32_t sampleReference(const std::vector<float> &logits,
                        const step::Sampling &sampling, int32_t position) {
  std::vector<float> candidates = logits;
  std::ranges::sort(candidates, std::greater());
  const float maxLogit = candidates[0];
  if (sampling.topK > 0 && sampling.topK < std::ssize(candidates))
    std::erase_if(candidates, [threshold = candidates[sampling.topK - 1]](
                                  float logit) { return logit < threshold; });
  double total = 0;
  for (float logit : candidates)
    total += std::exp(logit - maxLogit);
  double cumulativeMass = 0;
  float threshold = maxLogit;
  for (float logit : candidates) {
    if ((sampling.topP < 1 && cumulativeMass >= sampling.topP * total) ||
        (sampling.minP > 0 && logit < maxLogit + std::log(sampling.minP)))
      break;
    threshold = logit;
    cumulativeMass += std::exp(logit - maxLogit);
  }
  std::vector<double> scores;
  for (uint32_t token = 0; token < logits.size(); ++token) {
    double uniform =
        (step::getRandomBits<uint32_t>(sampling.seedLow, sampling.seedHigh,
                                       position, token) +
         0.5) /
        (1 << 23);
    scores.push_back(logits[token] < threshold
                         ? -INFINITY
                         : logits[token] / sampling.temperature -
                               std::log(-std::log(uniform)));
  }
  return std::ranges::max_element(scores) - scores.begin();
}

} // namespace

TEST_CASE("the sampler follows its definition") {
  std::mt19937 random(1);
  auto chooseRandom = [&](auto... values) {
    return std::array{values...}[random() % sizeof...(values)];
  };
  for (uint32_t trial = 0; trial < 2000; ++trial) {
    std::vector<float> logits(chooseRandom(1, 5, 300));
    std::normal_distribution<float> normal(chooseRandom(-50.F, 0.F),
                                           chooseRandom(.1F, 3.F, 30.F));
    const bool hasTies = chooseRandom(false, true);
    for (float &logit : logits)
      logit = hasTies ? std::round(normal(random)) : normal(random);
    const step::Sampling sampling{chooseRandom(0.3F, 1.F, 5.F),
                                  chooseRandom(0, 1, 40, 1000),
                                  chooseRandom(0.F, .51F, .951F, 1.F),
                                  chooseRandom(0.F, .05F, 1.F),
                                  trial,
                                  7};
    CAPTURE(trial);
    REQUIRE(sampleToken(logits, sampling, trial) ==
            sampleReference(logits, sampling, trial));
  }
}

TEST_CASE("samples follow the softmax, across positions and across seeds") {
  const std::vector<float> logits = {0, 1, 2, -1};
  constexpr int kSampleCount = 40000;
  const bool variesSeed = GENERATE(false, true);
  std::array<int, 4> counts{};
  for (uint32_t index = 0; index < kSampleCount; ++index)
    ++counts[sampleToken(logits, {2, 0, 1, 0, variesSeed ? index : 0},
                         variesSeed ? 0 : index)];
  double total = 0;
  for (float logit : logits)
    total += std::exp(logit / 2);
  for (size_t token = 0; token < counts.size(); ++token)
    CHECK(counts[token] / double{kSampleCount} ==
          Approx(std::exp(logits[token] / 2) / total).margin(0.008));
}

TEST_CASE("greedy sampling breaks ties by the lowest id") {
  const float temperature = GENERATE(0.F, 1e-45F);
  CHECK(sampleToken(std::vector<float>{-3, -1, -1}, {temperature, 0, 1}, 0) ==
        1);
  CHECK(sampleToken(std::vector<float>{-3, 0, 0}, {0, 0, 1}, 0) == 1);
}

TEST_CASE("a non-finite logit gives kNonFinite") {
  const float nonFinite = GENERATE(NAN, INFINITY, -INFINITY);
  CHECK(sampleToken(std::vector<float>{1, nonFinite}, {0, 0, 1}, 0) ==
        step::kNonFinite);
}
