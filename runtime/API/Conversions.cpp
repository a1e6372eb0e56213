#include "runtime/API/Conversions.h"

#include <cmath>
#include <cstdlib>

namespace rlx {

using api::toC;

rlx_graph_gauge toGraphGauge(const GraphStatistics &statistics) {
  return {statistics.liveCount,      statistics.failedCount,
          statistics.abandonedCount, statistics.ineligibleCount,
          statistics.totalCount,     statistics.captureCount,
          statistics.failureCount,   toC(statistics.lastError)};
}

ExecutorOptions toExecutorOptions(const rlx_context_options &values) {
  const char *hasGuardBytes = std::getenv("RLX_GUARDS");
  ExecutorOptions options{
      .hasGuardBytes = hasGuardBytes && std::string_view(hasGuardBytes) == "1"};
  if (values.profile)
    options.profile = [values](const DispatchProfile &time) {
      rlx_dispatch dispatch{
          toC(time.program.name),   toC(time.kernel.name),
          toC(time.dispatch.label), time.index,
          time.interval.start,      time.interval.end - time.interval.start,
          time.weightBytes,         {time.grid[0], time.grid[1], time.grid[2]},
          time.kernel.threads,      time.kernel.shared_bytes,
          time.usedBytes,           time.stateBytes};
      values.profile(values.user, &dispatch);
    };
  return options;
}

step::Sampling toSampling(const rlx_sampling &values) {
  auto isFraction = [](float value) { return value >= 0 && value <= 1; };
  if (!std::isfinite(values.temperature) || values.temperature < 0 ||
      values.top_k < 0 || !isFraction(values.top_p) ||
      !isFraction(values.min_p))
    fail("temperature and top-k must be 0 or more, and top-p and min-p from 0 "
         "to 1");
  return {values.temperature,
          values.top_k,
          values.top_p,
          values.min_p,
          static_cast<uint32_t>(values.seed),
          static_cast<uint32_t>(values.seed >> 32)};
}

} // namespace rlx
