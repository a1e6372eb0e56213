#pragma once

#include "lib/Target/CUDA/GpuTargetInfo.h"

#include "mlir/IR/BuiltinOps.h"

namespace rlx::cuda {

/// `kernels` is the result of `convert-kernel-to-nvvm`.
std::string generatePtx(mlir::ModuleOp kernels, const GpuTargetInfo &gpu);

/// Runs the program `ptxas`, and returns the cubin. Throws `Error`.
std::string assemblePtx(const std::string &ptxas, const std::string &ptx,
                        const GpuTargetInfo &gpu);

} // namespace rlx::cuda
