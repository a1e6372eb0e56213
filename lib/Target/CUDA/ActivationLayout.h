// The storage of activations with an `#rlx.mma_layout`.
//
// Each row is scaled by a power of two that puts its largest value near 2^14,
// so that f16 holds any range, and is padded with zeros to a multiple of 256. A
// tile holds the f32 scale of each of its rows, and then chunks, each of which
// has a few consecutive columns of every row.
//
//   tile_m     columns per chunk   read by
//   8          32                  one 16-byte load per lane
//   16 to 64   64; 32 of tf32      a swizzled copy to shared memory
#pragma once

#include "lib/Codegen/Matmul/RowTile.h"

namespace rlx::cuda {

using codegen::Val;

constexpr int kPackedColumnMultiple = 256;

class ActivationLayout {
public:
  static constexpr int kFragmentTileM = 8, kSmallTileM = 16, kLargeTileM = 64;
  /// No GEMM reads past the next multiple of this many rows.
  static constexpr int kRowPadding = 256;

  /// The layout of a tensor of `!rlx.packed`.
  explicit ActivationLayout(mlir::Value packed);

  kernel::MmaType getMmaType() const;
  int getChunkColumnCount() const {
    return (isSwizzled() ? 128 : 64) / getElementBytes();
  }
  int getChunkBytes() const {
    return getElementBytes() * tileM * getChunkColumnCount();
  }
  int64_t getTileBytes() const;
  plan::Extent getBytes(const codegen::RowOrder &order) const;

  Val getScaleAddress(Val buffer, Val row) const;
  /// The address of the word that starts with `column`.
  Val getWordAddress(Val buffer, Val row, Val column) const;
  /// Stores the four values from `column` on.
  void storeVec4(Val values, Val buffer, Val row, Val column) const;

  const int tileM;

private:
  bool isSwizzled() const { return tileM != kFragmentTileM; }
  int getElementBytes() const {
    return element == graph::Precision::TF32 ? 4 : 2;
  }

  graph::Precision element;
  /// A lane's two words of 16 values hold values 4t, 4t + 2, 4t + 1 and 4t + 3,
  /// as a word of quantised weights decodes, instead of 2t, 2t + 1, 2t + 8 and
  /// 2t + 9.
  bool isInterleaved;
  int64_t columnCount;
};

/// Adjusts an f32's bits so that dropping the last 13 rounds to nearest.
Val roundToTf32(Val bits);

void emitPackActivations(codegen::FusionKernelBuilder &kernels);

} // namespace rlx::cuda
