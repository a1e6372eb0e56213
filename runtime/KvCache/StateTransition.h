#pragma once

#include <cstdint>

namespace rlx {

/// The version of a recurrent state that a run reads, and the one that it
/// writes. `step::kStateVersions` defines versions.
struct StateTransition {
  int32_t source = 0;
  int32_t destination = 0;
};

} // namespace rlx
