#include "runtime/Sampling/RepetitionPenalty.h"

#include "runtime/Support/Error.h"

#include <cmath>
#include <utility>
#include <vector>

namespace rlx {

void checkRepetitionPenalty(float penalty) {
  if (!std::isfinite(penalty) || penalty <= 0)
    fail({.hint = "1 disables it"},
         "repetition_penalty={} is invalid: it must be greater than 0",
         penalty);
}

void applyRepetitionPenalty(std::span<float> logits,
                            std::span<const int32_t> tokens, float penalty) {
  checkRepetitionPenalty(penalty);
  for (const int32_t token : tokens)
    if (token < 0 || std::cmp_greater_equal(token, logits.size()))
      fail("token {} is out of range for {} logits", token, logits.size());
  std::vector<bool> isPenalized(logits.size());
  for (const int32_t token : tokens) {
    float &logit = logits[token];
    if (isPenalized[token] || !std::isfinite(logit))
      continue;
    isPenalized[token] = true;
    logit = clampToFinite(penalizeRepetition(logit, penalty));
  }
}

} // namespace rlx
