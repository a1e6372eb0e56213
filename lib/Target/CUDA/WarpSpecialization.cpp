#include "lib/Target/CUDA/WarpSpecialization.h"

namespace rlx::cuda {

constexpr int kProducerRegisterCount = 32;

int WarpSpecialization::getLaunchRegisterCount() const {
  // Registers are allocated in multiples of 8.
  constexpr int kRegistersPerSm = 65536;
  return kRegistersPerSm / blocksPerSm / getThreadCount() & -8;
}

int WarpSpecialization::getConsumerRegisterCount() const {
  constexpr int kMaxRegisterCount = 248;
  return std::min((getLaunchRegisterCount() * getThreadCount() -
                   kProducerRegisterCount * kWarpgroupSize) /
                          (consumerWarpCount * kWarpSize) &
                      -8,
                  kMaxRegisterCount);
}

void WarpSpecialization::emitRoles(
    Kernel &kernel, llvm::function_ref<void(Val)> producer,
    llvm::function_ref<void(Val)> consumer) const {
  kernel.setMinBlocksPerSm(blocksPerSm);
  kernel.setProducerThreadCount(kWarpgroupSize);
  make<kernel::FenceProxyAsyncOp>();
  emitBlockBarrier();
  // A block of two warpgroups that has an SM to itself lacks no registers.
  const bool movesRegisters = getThreadCount() * blocksPerSm > 256;
  Val warp = shuffle(Thread().warp, 0);
  emitIf(
      warp < consumerWarpCount, {},
      [&] {
        if (movesRegisters)
          make<kernel::SetMaxRegistersOp>(getConsumerRegisterCount(),
                                          /*increase=*/true);
        consumer(warp);
      },
      [&] {
        if (movesRegisters)
          make<kernel::SetMaxRegistersOp>(kProducerRegisterCount,
                                          /*increase=*/false);
        producer(warp - consumerWarpCount);
      });
}

MbarrierPipeline::MbarrierPipeline(Kernel &kernel, int stageCount,
                                   int consumerWarpCount)
    : stageCount(stageCount), barriers(kernel.allocateShared(16 * stageCount)) {
  const Val stage = Thread().id;
  emitIf(stage < stageCount, [&] {
    make<kernel::MbarrierInitOp>(getFullBarrier(stage), Val(1));
    make<kernel::MbarrierInitOp>(getEmptyBarrier(stage),
                                 Val(consumerWarpCount));
  });
}

MbarrierPipeline::Cursor MbarrierPipeline::getNext(const Cursor &cursor) const {
  Val wraps = equal(cursor.stage, stageCount - 1);
  return {select(wraps, 0, cursor.stage + 1),
          select(wraps, cursor.phase ^ 1, cursor.phase)};
}

void MbarrierPipeline::waitUntilEmpty(const Cursor &cursor) const {
  make<kernel::MbarrierWaitOp>(getEmptyBarrier(cursor.stage), cursor.phase ^ 1);
}

void MbarrierPipeline::issueCopy(const Cursor &cursor, Val condition, Val to,
                                 Val from, Val bytes) const {
  make<kernel::BulkCopyOp>(condition, to, from, bytes,
                           getFullBarrier(cursor.stage));
}

void MbarrierPipeline::commitCopies(const Cursor &cursor, Val bytes) const {
  // No lane may lag a phase behind, and each one's stores must precede this.
  emitWarpBarrier();
  make<kernel::MbarrierArriveOp>(equal(Thread().lane, 0),
                                 getFullBarrier(cursor.stage), bytes);
}

void MbarrierPipeline::waitUntilFull(const Cursor &cursor) const {
  make<kernel::MbarrierWaitOp>(getFullBarrier(cursor.stage), cursor.phase);
}

void MbarrierPipeline::releaseStage(Val stage, Val condition) const {
  Val isLeader = equal(Thread().lane, 0);
  make<kernel::MbarrierArriveOp>(condition ? isLeader & condition : isLeader,
                                 getEmptyBarrier(stage), mlir::Value());
}

} // namespace rlx::cuda
