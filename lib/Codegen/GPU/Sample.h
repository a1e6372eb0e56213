#pragma once

#include "lib/Codegen/Builder/Kernel.h"

namespace rlx::codegen::gpu {

void emitSample(FusionKernelBuilder &kernels, int threadCount = 512);

} // namespace rlx::codegen::gpu
