#pragma once

#include "lib/Codegen/Builder/Kernel.h"
#include "lib/Target/CUDA/GpuTargetInfo.h"
#include "lib/Target/Tuning.h"

namespace rlx::cuda {

graph::GemvConfigAttr selectGemvConfig(graph::FusionOp fusion,
                                       const GpuTargetInfo &target,
                                       const codegen::Tuning &tuning);
void emitGemv(codegen::FusionKernelBuilder &kernels);

/// The fragments along K of one expert's matrix.
int64_t getFragmentsPerRow(graph::WeightMatMul matmul);
/// The number of experts whose fragments one block reduces over.
int getReducedExpertCount(graph::WeightMatMul matmul);

} // namespace rlx::cuda
