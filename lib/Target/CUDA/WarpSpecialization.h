// Warp specialisation on Hopper: a block's last warpgroup issues TMA copies,
// and gives most of its registers to the others, which multiply.
#pragma once

#include "lib/Codegen/GPU/Warp.h"

namespace rlx::cuda {

using namespace codegen;
using namespace codegen::gpu;

constexpr int kWarpsPerWarpgroup = 4;
constexpr int kWarpgroupSize = kWarpsPerWarpgroup * kWarpSize;

struct WarpSpecialization {
  int getThreadCount() const {
    return consumerWarpCount * kWarpSize + kWarpgroupSize;
  }
  /// The registers of a thread at launch, and those of a consumer later.
  int getLaunchRegisterCount() const;
  int getConsumerRegisterCount() const;

  /// Ends the kernel with the two roles, after a barrier that publishes its
  /// mbarriers. Each gets its warp's index within the role, which ptxas knows
  /// to be uniform. Consumers may use the block's barrier once the producers
  /// have no copy left to issue.
  void emitRoles(Kernel &kernel, llvm::function_ref<void(Val warp)> producer,
                 llvm::function_ref<void(Val warp)> consumer) const;

  int consumerWarpCount;
  int blocksPerSm = 1;
};

/// The synchronisation of a circular buffer that one warp fills with TMA
/// copies. Each stage has a full and an empty mbarrier.
class MbarrierPipeline {
public:
  /// A role's position in the buffer.
  struct Cursor {
    Val stage = 0, phase = 0;
  };

  MbarrierPipeline(Kernel &kernel, int stageCount, int consumerWarpCount);

  Cursor getNext(const Cursor &cursor) const;

  /// The producer waits, issues its copies, and commits their total size.
  void waitUntilEmpty(const Cursor &cursor) const;
  void issueCopy(const Cursor &cursor, Val condition, Val to, Val from,
                 Val bytes) const;
  void commitCopies(const Cursor &cursor, Val bytes) const;

  /// Each consumer warp waits, reads, and releases the stage.
  void waitUntilFull(const Cursor &cursor) const;
  void releaseStage(Val stage, Val condition = {}) const;

private:
  Val getFullBarrier(Val stage) const { return barriers + 16 * stage; }
  Val getEmptyBarrier(Val stage) const { return getFullBarrier(stage) + 8; }

  int stageCount;
  /// Never reused for data: an H100 may write an mbarrier back after its last
  /// use.
  Val barriers;
};

/// Keeps `value` from being computed after this point, or used before it. The
/// operands and results of a `wgmma` need that at its fence and its wait.
inline Val addOptimizationBarrier(Val value) {
  return make<kernel::OptimizationBarrierOp>(value).getResult();
}

} // namespace rlx::cuda
