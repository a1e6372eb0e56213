// The implicit GEMM: a matmul with an f32 weight that reads its input through a
// strided view, so that a convolution never copies its windows.
//
// Take 3 x 3 windows over a padded image of [58, 58, 64]. A row of 576 values
// is 3 contiguous segments of 192, which are 58 * 64 apart. Six rows at a time
// are multiplied by a whole panel, with their accumulators in registers
// throughout.
#pragma once

#include "lib/Target/CPU/RowKernels.h"

namespace rlx::cpu {

/// A static matrix whose rows are contiguous segments of a dense tensor.
class ImplicitGemmInput {
public:
  /// Returns nothing if the segments are too short, or belong to an encoded
  /// weight.
  static std::optional<ImplicitGemmInput> match(mlir::Value matrix);

  /// The dense tensor, which must be in memory.
  mlir::Value getSource() const { return source; }

  /// Rows that are a page apart map to one set of an 8-way L1 cache.
  static int getTileM(const Isa &isa) {
    return std::min(isa.accumulatorCount, 8);
  }

  /// Stores an accumulator vector for each of `count` rows from `first` on,
  /// which is a multiple of the tile. Meanwhile it prefetches `nextPanel`, and
  /// calls `prefetchRow` with each row's index among those.
  void multiply(codegen::Kernel &kernel, const Isa &isa, Val first, Val count,
                Val panel, Val nextPanel, Val accumulators,
                llvm::function_ref<void(Val)> prefetchRow) const;

private:
  struct Axis {
    int64_t size, stride;
  };
  using Axes = llvm::SmallVector<Axis>;

  static Val getByteOffset(Val index, const Axes &axes);
  void multiplyTile(const Vals &starts, Val panel, Val nextPanel,
                    Val accumulators) const;

  mlir::Value source;
  int64_t offset = 0, rowCount = 0, segmentCount = 1, segmentSize = 1;
  /// Innermost first.
  Axes rowAxes, segmentAxes;
};

} // namespace rlx::cpu
