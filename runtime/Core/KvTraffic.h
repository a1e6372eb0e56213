// How much of the KV cache a step's attention reads, for profiles.
#pragma once

#include "runtime/Format/PlanRules.h"

#include <algorithm>
#include <span>

namespace rlx {

/// A sequence's tokens in a step. The last `outputCount` of them need logits.
struct StepSequence {
  int64_t firstPosition, tokenCount, outputCount;
};

/// The sizes with which to evaluate a dispatch's `used_bytes`. There, Pages
/// counts the positions that the step's queries attend to, and WindowPages
/// those within the plan's window.
Sizes getKvTrafficSizes(const fb::PlanT &plan, const fb::DispatchT &dispatch,
                        Sizes sizes, std::span<const StepSequence> sequences);

inline bool usesBuffer(const fb::PlanT &plan, const fb::DispatchT &dispatch,
                       std::string_view name) {
  return std::ranges::any_of(dispatch.arguments, [&](const auto &argument) {
    return !argument->scalar && plan.buffers[argument->buffer]->name == name;
  });
}

} // namespace rlx
