// The recurrent schedule of `rlx.gated_delta`, for any GPU. On a GPU, a state
// matrix has a row of key size for each of its head's values.
#pragma once

#include "lib/Codegen/GatedDelta/GatedDelta.h"

namespace rlx::codegen::gpu {

/// The config of the recurrent kernel, with at most `maxWarpCount` warps.
graph::GatedDeltaConfigAttr getRecurrentConfig(graph::GatedDeltaOp op,
                                               int maxWarpCount);
/// With the config of the chunked form, it takes only the runs of one token.
void emitGatedDeltaRecurrent(FusionKernelBuilder &kernels);

/// Normalises, gates and stores a head's outputs. Each lane of a warp passes
/// the four outputs at `getOutputColumn`, and the `gate` there.
void yieldHead(Kernel &kernel, const GatedDeltaLayer &layer, Val token,
               Val head, Val vec4, Val gate);
/// Lanes beyond a narrow head repeat its last four columns.
Val getOutputColumn(const GatedDeltaLayer &layer);

} // namespace rlx::codegen::gpu
