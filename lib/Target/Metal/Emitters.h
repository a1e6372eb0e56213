// The schedules that Apple's GPUs do not share with NVIDIA's. None has been
// timed: their sizes are fixed, near those of ggml's and MLX's kernels.
#pragma once

#include "lib/Codegen/GPU/Warp.h"

namespace rlx::metal {

using codegen::FusionKernelBuilder;
using codegen::Val;

/// More rows than this fill a SIMD-group matrix, and take the GEMM.
constexpr int64_t kMaxGemvRowCount = 8;

/// The rows of an expert's tile. The accumulators of four matmuls of that many
/// fit in shared memory.
constexpr int kExpertTileM = 16;

/// Both read f32 activations, so nothing is packed.
graph::GemvConfigAttr selectGemvConfig(graph::FusionOp fusion);
graph::GemmConfigAttr selectGemmConfig(graph::FusionOp fusion);
graph::AttentionConfigAttr selectAttentionConfig(graph::PagedAttentionOp op);

void emitGemv(FusionKernelBuilder &kernels);
void emitGemm(FusionKernelBuilder &kernels);
void emitKvStore(FusionKernelBuilder &kernels);
void emitDecodeAttention(FusionKernelBuilder &kernels);
void emitPrefillAttention(FusionKernelBuilder &kernels);

/// The row and column count of a `!kernel.matrix`.
constexpr int kMatrixSize = 8;

inline mlir::Type getMatrixType(mlir::Type element) {
  return codegen::getBuilder().getType<kernel::MatrixType>(
      llvm::cast<mlir::FloatType>(element));
}
inline Val createZeroMatrix() {
  return codegen::make<kernel::MatrixZeroOp>(getMatrixType(codegen::f32()))
      .getResult();
}
inline Val loadMatrix(mlir::Type element, Val address, int stride,
                      bool transposed = false) {
  return codegen::make<kernel::MatrixLoadOp>(getMatrixType(element), address,
                                             stride, transposed)
      .getResult();
}
inline void storeMatrix(Val matrix, Val address, int stride) {
  codegen::make<kernel::MatrixStoreOp>(matrix, address, stride);
}
inline Val multiplyAdd(Val a, Val b, Val c) {
  return codegen::make<kernel::MatrixMultiplyOp>(a, b, c).getResult();
}
inline Val dot4(Val a, Val b) {
  return codegen::make<kernel::Dot4Op>(a, b).getResult();
}

} // namespace rlx::metal
