#pragma once

#include "lib/Codegen/Builder/Kernel.h"
#include "lib/Target/Tuning.h"

namespace rlx::cuda {

/// Selects the chunked form if a step may be long, and else the recurrent one.
graph::GatedDeltaConfigAttr
selectGatedDeltaConfig(graph::GatedDeltaOp op, const codegen::Tuning &tuning);
void emitGatedDeltaChunked(codegen::FusionKernelBuilder &kernels);

} // namespace rlx::cuda
