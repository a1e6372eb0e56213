#include "runtime/Engine/Speculation.h"

namespace rlx {
namespace {

/// With more, a step has no spare arithmetic, and no sequence is even indexed.
constexpr int32_t kMaxRequestCount = 64;
/// Covers the error of the estimates, and that a GPU cannot run ahead.
constexpr float kMinSpeedup = 1.1F;

/// The weight bytes that a decode step of `rowCount` rows reads.
double getWeightTraffic(const Device &device, Sizes sizes, int32_t rowCount) {
  using fb::Symbol;
  for (const Symbol symbol : {Symbol::Tokens, Symbol::Outputs, Symbol::Spans,
                              Symbol::Runs, Symbol::DecodeRows})
    sizes[symbol] = rowCount;
  const fb::PlanT &plan = device.getPlan();
  const fb::ProgramT *program = chooseProgram(plan, sizes);
  double bytes = 1;
  if (!program)
    return bytes;
  for (const auto &dispatch : program->dispatches)
    for (const auto &argument : dispatch->arguments) {
      if (argument->scalar ||
          plan.buffers[argument->buffer]->kind != fb::BufferKind::Weight)
        continue;
      const int64_t storedBytes =
          getStoredBytes(*device.getArtifact().findWeight(
              plan.buffers[argument->buffer]->name));
      bytes +=
          argument->used_bytes
              ? std::min(storedBytes, evaluate(*argument->used_bytes, sizes))
              : storedBytes;
    }
  return bytes;
}

struct DraftLength {
  int32_t count = 0;
  float expectedTokenCount = 1;
};

/// The best length if all `requestCount` requests were like this one.
DraftLength selectDraftLength(const NgramDrafter &drafter, StepCostModel costs,
                              int32_t requestCount) {
  auto getRate = [&](DraftLength length) {
    return length.expectedTokenCount /
           costs.getCost(requestCount * (1 + length.count));
  };
  DraftLength best, candidate;
  for (float probability = 1; candidate.count < kMaxDraftCount;) {
    probability *= drafter.getAcceptanceRate(candidate.count++);
    candidate.expectedTokenCount += probability;
    if (getRate(candidate) > getRate(best))
      best = candidate;
  }
  return best;
}

} // namespace

StepCostModel estimateStepCost(const Device &device, const Sizes &limits) {
  constexpr int32_t kRowCount = 4;
  const double growth = getWeightTraffic(device, limits, kRowCount) /
                        getWeightTraffic(device, limits, 1);
  return {device.getLimits().multiRowCost,
          std::max<float>(device.getLimits().rowCost,
                          (growth - 1) / (kRowCount - 1))};
}

bool proposeDrafts(std::span<Request *const> requests,
                   std::optional<StepCostModel> costs) {
  const int32_t requestCount = requests.size();
  int32_t rowCount = 0;
  float expectedTokenCount = 0;
  for (Request *request : requests) {
    std::optional<NgramDrafter> &drafter = request->drafter;
    DraftLength length;
    if (drafter && (!costs || requestCount <= kMaxRequestCount)) {
      drafter->update(request->tokens, request->promptLength);
      if (drafter->hasMatch())
        length = costs ? selectDraftLength(*drafter, *costs, requestCount)
                       : DraftLength{kMaxDraftCount};
    }
    request->draftTokens.clear();
    if (length.count > 0)
      request->draftTokens = drafter->propose(request->tokens, length.count);
    rowCount += 1 + length.count;
    expectedTokenCount += length.expectedTokenCount;
  }
  if (rowCount > requestCount &&
      (!costs ||
       expectedTokenCount / costs->getCost(rowCount) >=
           kMinSpeedup * float(requestCount) / costs->getCost(requestCount)))
    return true;
  for (Request *request : requests)
    request->draftTokens.clear();
  return false;
}

} // namespace rlx
