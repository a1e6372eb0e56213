#include "lib/Codegen/GPU/RowKernels.h"

#include "lib/Codegen/GPU/Warp.h"

using namespace mlir;

namespace rlx::codegen::gpu {
namespace {

constexpr int kLoopThreads = 128;
constexpr int kMaxUnrollFactor = 8;

} // namespace

int getRowThreadCount(int64_t rowSize) {
  return std::clamp<int>(llvm::PowerOf2Ceil(rowSize / 16), 64, 1024);
}

void emitNormStatistics(Kernel &kernel, Index first, int64_t size) {
  const int width = first.width,
            warpCount = kernel.getThreadCount() / kWarpSize;
  const int64_t stepCount = ceilDiv(size, kernel.getThreadCount() * width);
  codegen::emitNormStatistics(kernel, [&](function_ref<Val(Index)> term) {
    Thread thread;
    Val sum = 0.0;
    auto addStep = [&](Val step) {
      Val offset = (step * kernel.getThreadCount() + thread.id) * width;
      sum +=
          select(offset < size,
                 reduce(term({first.row,
                              first.column + min(offset, size - width), width}),
                        add),
                 0.0);
    };
    // Unrolled, the loads' latencies overlap.
    for (int step = 0; stepCount <= kMaxUnrollFactor && step < stepCount;
         ++step)
      addStep(step);
    if (stepCount > kMaxUnrollFactor)
      emitFor(0, stepCount, 1, {sum}, addStep);
    sum = reduceLanes(sum, add);
    Val warpSums = kernel.allocateShared(4 * warpCount);
    emitIf(equal(thread.lane, 0),
           [&] { store(sum, warpSums + 4 * thread.warp); });
    emitBlockBarrier();
    const int laneCount = llvm::PowerOf2Ceil(warpCount);
    Val warp = thread.lane % laneCount;
    return reduceLanes(
        select(warp < warpCount,
               load(f32(), warpSums + 4 * min(warp, warpCount - 1)), 0.0),
        add, laneCount);
  });
}

void yieldRow(Kernel &kernel, ValueRange results, Index first, int64_t size,
              Val block, int64_t blockCount) {
  if (results.empty())
    return;
  const int64_t step = kernel.getThreadCount() * first.width;
  emitFor(block * step + Thread().id * first.width, size, blockCount * step, {},
          [&](Val offset) {
            Elemental elemental(kernel);
            for (Value result : results)
              elemental.yield(result,
                              {first.row, first.column + offset, first.width});
          });
}

void emitLoop(FusionKernelBuilder &kernels) {
  kernels.addKernel("loop", kLoopThreads, [&](Kernel &kernel) {
    ValueRange results = kernels.getYieldedValues();
    auto getWidth = [](Value result) { return getLoopVectorWidth(result, 4); };
    auto isDynamic = [](Value result) {
      return !getRowExtent(result).factors.empty();
    };
    // Rows are on grid axis x, the only one that may exceed 65535.
    auto getItemCount = [&](Value result) {
      return graph::getStaticElementCount(result.getType()) / getWidth(result);
    };
    auto blockCounts = llvm::map_to_vector(results, [&](Value result) {
      return ceilDiv(getItemCount(result), kLoopThreads);
    });
    const bool hasDynamicRows = isDynamic(results[0]);
    if (hasDynamicRows)
      kernel.setGrid(getRowExtent(results[0]), llvm::sum_of(blockCounts));
    else
      kernel.setGrid(llvm::sum_of(blockCounts));
    emitKernelPrologue(kernel);
    waitForInputs();
    emitRangeSwitch(
        kernel.getBlockId(hasDynamicRows), blockCounts,
        [&](size_t resultIndex, Val block) {
          Value result = results[resultIndex];
          Val item = block * kLoopThreads + Thread().id;
          emitIf(item < getItemCount(result), [&] {
            int width = getWidth(result);
            int64_t itemsPerRow = getRowSize(result) / width;
            Elemental(kernel).yield(
                result, isDynamic(result)
                            ? Index{kernel.getBlockId(0), item * width, width}
                            : Index{item / itemsPerRow,
                                    item % itemsPerRow * width, width});
          });
        });
  });
}

void emitNorm(FusionKernelBuilder &kernels, int maxThreadCount) {
  Value norm = kernels.getFirstOp<graph::Norm>();
  int64_t size = graph::getShape(norm).back();
  int width = getVectorWidth(size, 4);
  int threadCount = std::min(getRowThreadCount(size), maxThreadCount);
  kernels.addKernel("norm", threadCount, [&](Kernel &kernel) {
    kernel.setGrid(getRowExtent(norm), getRowSize(norm) / size);
    emitKernelPrologue(kernel);
    waitForInputs();
    Index first{kernel.getBlockId(0), kernel.getBlockId(1) * size, width};
    emitNormStatistics(kernel, first, size);
    yieldRow(kernel, kernels.getYieldedValues(), first, size);
  });
}

} // namespace rlx::codegen::gpu
