#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>

namespace rlx {

inline float penalizeRepetition(float logit, float penalty) {
  return logit > 0 ? logit / penalty : logit * penalty;
}

/// An overflow would be reported as a non-finite output of the model.
inline float clampToFinite(float logit) {
  constexpr float kMax = std::numeric_limits<float>::max();
  return std::clamp(logit, -kMax, kMax);
}

/// Throws unless `penalty` is finite and greater than 0.
void checkRepetitionPenalty(float penalty);

/// transformers' `repetition_penalty`: for each distinct id in `tokens`,
/// divides its logit by `penalty` if positive and multiplies it otherwise.
void applyRepetitionPenalty(std::span<float> logits,
                            std::span<const int32_t> tokens, float penalty);

} // namespace rlx
