// The kernels of `rlx.moe_topk` and `rlx.moe_sort_tokens`, for every target.
#pragma once

#include "lib/Codegen/Builder/Kernel.h"

namespace rlx::codegen {

/// The collective operations of a block's threads. This base class is a block
/// of one thread, as on a CPU.
class BlockCollectives {
public:
  struct LaneCounts {
    /// The number of lower lanes, and of all lanes, whose condition holds.
    Val lower, total;
  };

  virtual ~BlockCollectives() = default;

  /// The threads in a warp, and the preferred width of a thread's i32 loads.
  virtual int getLaneCount() const { return 1; }
  virtual int getLoadWidth() const { return 16; }
  /// Emits the kernel's prologue, and returns the thread index.
  virtual Val emitPrologue(Kernel &) const { return 0; }
  virtual void emitBarrier() const {}
  /// These two reduce over a warp.
  virtual Val reduceSum(Val value) const { return value; }
  virtual LaneCounts countLanes(Val condition) const {
    return {0, select(condition, 1, 0)};
  }
};

void emitMoeTopK(FusionKernelBuilder &kernels,
                 const BlockCollectives &collectives);
void emitMoeSortTokens(FusionKernelBuilder &kernels,
                       const BlockCollectives &collectives);

} // namespace rlx::codegen
