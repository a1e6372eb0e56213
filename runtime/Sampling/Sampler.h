#pragma once

#include "runtime/Format/Step.h"

#include <span>

namespace rlx {

bool areAllFinite(std::span<const float> logits);

/// Samples a token as Step.h defines it, or returns `step::kNonFinite`.
/// `position` is that of the token that produced the logits.
int32_t sampleToken(std::span<const float> logits,
                    const step::Sampling &sampling, int32_t position);

} // namespace rlx
