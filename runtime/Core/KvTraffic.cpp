#include "runtime/Core/KvTraffic.h"

#include "runtime/Format/Step.h"

#include <algorithm>

namespace rlx {

Sizes getKvTrafficSizes(const fb::PlanT &plan, const fb::DispatchT &dispatch,
                        Sizes sizes, std::span<const StepSequence> sequences) {
  const bool isForOutputs = usesBuffer(plan, dispatch, step::kOutputRows);
  int64_t &fullPositionCount = sizes[fb::Symbol::Pages] = 0;
  int64_t &windowPositionCount = sizes[fb::Symbol::WindowPages] = 0;
  for (const StepSequence &sequence : sequences)
    if (const int64_t queryCount =
            isForOutputs ? sequence.outputCount : sequence.tokenCount) {
      const int64_t end = sequence.firstPosition + sequence.tokenCount;
      fullPositionCount += end;
      windowPositionCount += std::min(end, queryCount - 1 + plan.window);
    }
  return sizes;
}

} // namespace rlx
