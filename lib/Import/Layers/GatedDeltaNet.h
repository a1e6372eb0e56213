#pragma once

#include "lib/Import/Layers/Decoder.h"

namespace rlx::graph {

/// One layer's Gated DeltaNet linear attention, including its projections.
Tensor applyGatedDeltaNet(Decoder &decoder, int64_t layer, Tensor x);

} // namespace rlx::graph
