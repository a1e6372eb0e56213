// What the GEMV and the GEMM share.
#pragma once

#include "lib/Codegen/GPU/MatMulBlockTile.h"

namespace rlx::cuda {

/// With `wgmma`, the unbounded program's tiles are also fitted to a step of
/// this many tokens, as a server's are.
constexpr int kLargeStepTokenCount = 2048;

/// The start of a matmul's kernel. One that needs its expert waits before it
/// lets the next dispatch launch, so that a reducing matmul after it can read
/// the assignments before its own wait.
void emitMatMulPrologue(codegen::Kernel &kernel, graph::WeightMatMul matmul);

/// The shape by which `--tune` selects a fusion: all its weights' rows, by K.
std::string getTuningShape(llvm::ArrayRef<codegen::EpilogueGroup> groups);

} // namespace rlx::cuda
