// Split-K: if the output tiles do not fill the SMs, up to `split_k` blocks
// partition each tile's K range.
#pragma once

#include "lib/Codegen/GPU/MatMulBlockTile.h"
#include "lib/Target/CUDA/GpuTargetInfo.h"

namespace rlx::cuda {

using namespace codegen;

class SplitK {
public:
  /// Sets the kernel's grid.
  SplitK(Kernel &kernel, graph::GemmConfigAttr config,
         llvm::ArrayRef<EpilogueGroup> groups, const GpuTargetInfo &target);

  /// Returns whether this block runs the tile's epilogue. Its accumulators, in
  /// shared memory, then hold the sum over all splits, added in a fixed order.
  Val reducePartials(const gpu::MatMulBlockTile &blockTile) const;

  /// The tile's coordinates.
  Val row, column;
  /// This block's split. It is idle unless `index` is below `count`.
  Val index = 0, count = 1;

private:
  Kernel &kernel;
  graph::GemmConfigAttr config;
  int maxSplitK;
  /// The maximum number of active blocks in a step that splits K.
  int64_t maxBlockCount;
  /// The size of one block's partial.
  int64_t partialBytes;
  Val tile;
};

} // namespace rlx::cuda
