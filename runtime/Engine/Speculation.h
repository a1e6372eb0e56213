// Decides how many drafts each request verifies. The decision depends only on
// the requests' tokens, and on no clock, so that a run can be repeated exactly.
#pragma once

#include "runtime/Core/Device.h"
#include "runtime/Engine/Request.h"
#include "runtime/Format/PlanRules.h"

namespace rlx {

/// The time of a decode step, relative to that of one row.
struct StepCostModel {
  float getCost(int32_t rowCount) const {
    return rowCount > 1 ? 1 + multiRowCost + rowCost * float(rowCount - 1) : 1;
  }

  float multiRowCost;
  float rowCost;
};

/// The back end's figures, unless each row reads more weights than that, as
/// with experts. `limits` are an engine's.
StepCostModel estimateStepCost(const Device &device, const Sizes &limits);

/// Sets the `draftTokens` of `requests`, which are all that decode, and returns
/// whether any has some. Without `costs`, every match gets the most drafts.
bool proposeDrafts(std::span<Request *const> requests,
                   std::optional<StepCostModel> costs);

} // namespace rlx
