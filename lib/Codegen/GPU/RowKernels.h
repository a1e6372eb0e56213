// The loop and norm kernels, and the passes over a row that other kernels
// share.
#pragma once

#include "lib/Codegen/Elemental/Norms.h"

namespace rlx::codegen::gpu {

/// A block size that gives each thread about 16 values of a row.
int getRowThreadCount(int64_t rowSize);

/// The block computes the statistics of the fusion's norms over the `size`
/// values from `first` on.
void emitNormStatistics(Kernel &kernel, Index first, int64_t size);
/// As one of `blockCount` blocks, stores its part of those values of each
/// result.
void yieldRow(Kernel &kernel, mlir::ValueRange results, Index first,
              int64_t size, Val block = 0, int64_t blockCount = 1);

void emitLoop(FusionKernelBuilder &kernels);
void emitNorm(FusionKernelBuilder &kernels, int maxThreadCount = 1024);

} // namespace rlx::codegen::gpu
