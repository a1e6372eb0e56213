#include "tools/rlx/Generation.h"

namespace rlx::tool {

Generation::Generation(const Session &session, rlx_request request,
                       const SamplingOptions &sampling) {
  const rlx_sampling resolved = session.resolveSampling(sampling);
  seed = resolved.seed;
  request.size = sizeof request;
  request.sampling = &resolved;
  // In a request, 0 would select the default.
  if (sampling.repetitionPenalty)
    check(rlx_apply_repetition_penalty(nullptr, 0, nullptr, 0,
                                       request.repetition_penalty =
                                           *sampling.repetitionPenalty));
  handle = createHandle(rlx_engine_submit, rlx_generation_free,
                        session.engine(), &request, 1);
}

std::span<const rlx_event> Generation::advance() {
  rlx_generation *generation = handle.get();
  check(rlx_generation_wait(&generation, 1, /*timeout=*/0));
  const rlx_event *events = nullptr;
  size_t count = 0;
  check(rlx_generation_read(generation, &events, &count));
  isEnded = count > 0 && (events[count - 1].kind == RLX_EVENT_LAST_TOKEN ||
                          events[count - 1].kind == RLX_EVENT_STOP_TOKEN);
  return {events, count};
}

} // namespace rlx::tool
