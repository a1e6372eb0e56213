// The storage of activations with an `#rlx.block_layout`.
//
//   bits   a row holds
//   32     f32 values, padded to whole blocks of the weight
//   16     int16 values with one scale for the row
//   8      int8 values with a scale, and sums of the values, for each block
//
// AVX2 multiplies bytes only into 16-bit sums, which 8-bit weights would
// overflow, so there they are multiplied by int16. That has one scale for a
// whole row and still rounds less than int8 blocks, and needs less work per
// block. An input with outliers takes int16 or f32 on every instruction set.
#pragma once

#include "dialects/Plan/Plan.h"
#include "dialects/Rlx/Rlx.h"
#include "lib/Target/CPU/Isa.h"

namespace rlx::cpu {

/// A block holds its values and then, for int8, an f32 scale and a binary tree
/// of i16 sums: entry 1 covers the whole block, entries 2 and 3 its halves, and
/// so on. int16 stores each four values in the order 0, 2, 1, 3, in which
/// shifts extract the bytes of a word.
struct ActivationFormat {
  static constexpr int kMinSumLength = 16;

  int valueBytes;
  int blockSize;

  bool isFloat() const { return valueBytes == 4; }
  bool hasRowScale() const { return valueBytes == 2; }
  bool hasBlockScale() const { return valueBytes == 1; }
  int getMaxValue() const { return hasRowScale() ? 16383 : 127; }

  int getScaleOffset() const { return valueBytes * blockSize; }
  int getSumOffset(int entry) const { return getScaleOffset() + 4 + 2 * entry; }
  int getBlockBytes() const {
    return hasBlockScale() ? getSumOffset(2 * blockSize / kMinSumLength)
                           : getScaleOffset();
  }
};

graph::BlockLayoutAttr selectInputLayout(graph::WeightMatMul matmul,
                                         const Isa &isa);

/// The format of a packed tensor; f32 for any other.
ActivationFormat getInputFormat(mlir::Value input);

/// A packed matrix. A row holds its blocks, and then an f32 scale for int16.
struct PackedMatrix {
  explicit PackedMatrix(mlir::Value input);

  int64_t getRowScaleOffset() const {
    return blockCount * format.getBlockBytes();
  }
  int64_t getRowBytes() const;

  ActivationFormat format;
  int64_t blockCount;
};

/// A GEMM processes at least this many rows at a time.
inline int getMinTileM(const Isa &isa) { return isa.accumulatorCount / 3; }
/// The packed row count. The last row is repeated to fill a tile.
plan::Extent getPackedRowCount(graph::PackActivationsOp pack, const Isa &isa);

} // namespace rlx::cpu
