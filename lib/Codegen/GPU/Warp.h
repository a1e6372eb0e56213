// The GPU ops as expressions, and the prologue and reductions that kernels
// share.
#pragma once

#include "lib/Codegen/Builder/Kernel.h"

namespace rlx::codegen::gpu {

constexpr int kWarpSize = 32;

/// A thread's coordinates. In MMA fragment layouts, lane 4g + t has `groupId` g
/// and `indexInGroup` t.
struct Thread {
  Thread();
  Val id, warp, lane, groupId, indexInGroup;
};

inline void emitBlockBarrier() { make<kernel::BarrierOp>(); }
inline void emitWarpBarrier() { make<kernel::WarpBarrierOp>(); }

/// The start of every kernel: lets the next dispatch launch, and prefetches the
/// fusion's small weights while this one waits for its inputs.
void emitKernelPrologue(Kernel &kernel);
/// Must precede any store, and any load of data that this step computes.
inline void waitForInputs() { make<kernel::GridDependencyWaitOp>(); }

/// The block's threads start a cooperative copy to shared memory, 16 bytes each
/// at a time.
void startCopy(Val to, Val from, int bytes, int threadCount);

Val shuffle(Val value, Val lane);
Val ballot(Val condition);
Val permute(Val low, Val high, Val selector);
Val mma(kernel::MmaType kind, llvm::ArrayRef<Val> a, llvm::ArrayRef<Val> b,
        Val c);
/// Converts two floats to `halfType`, in one word.
Val packHalves(Val low, Val high, mlir::Type halfType);

using Combine = llvm::function_ref<Val(Val, Val)>;
/// All-reduces within each group of `laneCount` adjacent lanes.
Val reduceLanes(Val value, Combine combine, int laneCount = kWarpSize);

/// All-reduces over the block.
class BlockReducer {
public:
  explicit BlockReducer(Kernel &kernel);
  /// Several reductions in one call share their barriers.
  void
  reduce(std::initializer_list<std::pair<Val *, Combine>> reductions) const;

private:
  int warpCount;
  Val memory;
};

} // namespace rlx::codegen::gpu
