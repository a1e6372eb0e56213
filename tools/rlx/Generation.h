#pragma once

#include "tools/rlx/Session.h"

namespace rlx::tool {

/// One request to a session's engine, which the calling thread steps.
class Generation {
public:
  /// `sampling` overrides the artifact's values in `request`.
  Generation(const Session &session, rlx_request request,
             const SamplingOptions &sampling);

  uint64_t getSeed() const { return seed; }
  /// Runs one step, and returns the new events. There may be none.
  std::span<const rlx_event> advance();
  /// Whether `advance` has returned the last event.
  bool hasEnded() const { return isEnded; }
  const rlx_generation *get() const { return handle.get(); }

private:
  Handle<rlx_generation> handle{nullptr, rlx_generation_free};
  uint64_t seed;
  bool isEnded = false;
};

} // namespace rlx::tool
