#pragma once

#include "lib/Target/Backend.h"
#include "lib/Target/CUDA/GpuTargetInfo.h"

namespace rlx::cuda {

codegen::RouteChoice selectMatMulRoute(graph::WeightMatMul matmul,
                                       const GpuTargetInfo &target,
                                       const codegen::Tuning &tuning);

} // namespace rlx::cuda
