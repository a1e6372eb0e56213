#pragma once

#include "lib/Codegen/Builder/Kernel.h"
#include "lib/Target/CUDA/GpuTargetInfo.h"
#include "lib/Target/Tuning.h"

namespace rlx::cuda {

graph::GemmConfigAttr selectGemmConfig(graph::FusionOp fusion,
                                       const GpuTargetInfo &target,
                                       const codegen::Tuning &tuning);
void emitGemm(codegen::FusionKernelBuilder &kernels,
              const GpuTargetInfo &target);

} // namespace rlx::cuda
