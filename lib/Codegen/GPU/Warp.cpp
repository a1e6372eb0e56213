#include "lib/Codegen/GPU/Warp.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace rlx::codegen::gpu {
namespace {

constexpr int kCacheLineBytes = 128;
constexpr int kMaxReductionCount = 4;

/// Unlike `concat`, returns a vector even for one word.
Val toWordVector(ArrayRef<Val> parts) {
  Val joined = concat(parts);
  return bitcast(joined, VectorType::get({joined.getWidth()}, i32()));
}

} // namespace

Thread::Thread()
    : id(make<kernel::ThreadIdOp>().getResult()), warp(id / kWarpSize),
      lane(id % kWarpSize), groupId(lane / 4), indexInGroup(id % 4) {}

void emitKernelPrologue(Kernel &kernel) {
  make<kernel::LaunchDependentsOp>();
  // The matrices evict norm weights and biases from L2 at each step.
  for (Value argument : kernel.fusion.getBody()->getArguments()) {
    graph::WeightOp weight = graph::findWeight(argument);
    if (!weight || weight.getType().getRank() != 1)
      continue;
    int64_t bytes = getStoredBytes(weight);
    emitIf(equal(kernel.getBlockId(0) | kernel.getBlockId(1), 0), [&] {
      for (int first = 0; first < bytes;
           first += kernel.getThreadCount() * kCacheLineBytes)
        make<kernel::PrefetchOp>(
            kernel.getOperand(argument) +
            min(first + Thread().id * kCacheLineBytes, bytes - 1));
    });
  }
}

void startCopy(Val to, Val from, int bytes, int threadCount) {
  const Val thread = Thread().id;
  to += 16 * thread;
  from += 16 * thread;
  for (int first = 0; first < bytes; first += 16 * threadCount) {
    auto copyChunk = [&] {
      make<kernel::AsyncCopyOp>(to + first, from + first);
    };
    const int remaining = (bytes - first) / 16;
    remaining < threadCount ? emitIf(thread < remaining, copyChunk)
                            : copyChunk();
  }
}

Val shuffle(Val value, Val lane) {
  return make<kernel::ShuffleOp>(kernel::Shuffle::Index, value, lane)
      .getResult();
}

Val ballot(Val condition) {
  return make<kernel::BallotOp>(condition).getResult();
}

Val permute(Val low, Val high, Val selector) {
  return make<kernel::PermuteOp>(low, high, selector).getResult();
}

Val mma(kernel::MmaType kind, ArrayRef<Val> a, ArrayRef<Val> b, Val c) {
  Val aWords = toWordVector(a);
  return make<kernel::MmaOp>(kind, aWords, toWordVector(b), c).getResult();
}

Val packHalves(Val low, Val high, Type halfType) {
  return bitcast(convert(concat({low, high}), halfType), i32());
}

Val reduceLanes(Val value, Combine combine, int laneCount) {
  for (int distance = 1; distance < laneCount; distance *= 2)
    value = combine(value, make<kernel::ShuffleOp>(kernel::Shuffle::Xor, value,
                                                   Val(distance))
                               .getResult());
  return value;
}

BlockReducer::BlockReducer(Kernel &kernel)
    : warpCount(kernel.getThreadCount() / kWarpSize),
      memory(kernel.allocateShared(4 * kMaxReductionCount * warpCount)) {
  assert(llvm::isPowerOf2_32(warpCount));
}

void BlockReducer::reduce(
    std::initializer_list<std::pair<Val *, Combine>> reductions) const {
  assert(reductions.size() <= kMaxReductionCount);
  Thread thread;
  for (auto [value, combine] : reductions)
    *value = reduceLanes(*value, combine);
  emitBlockBarrier();
  emitIf(equal(thread.lane, 0), [&] {
    for (auto [index, reduction] : llvm::enumerate(reductions))
      store(*reduction.first, memory + 4 * thread.warp + 4 * warpCount * index);
  });
  emitBlockBarrier();
  for (auto [index, reduction] : llvm::enumerate(reductions))
    *reduction.first = reduceLanes(
        load(reduction.first->getType(),
             memory + 4 * (thread.lane % warpCount) + 4 * warpCount * index),
        reduction.second, warpCount);
}

} // namespace rlx::codegen::gpu
