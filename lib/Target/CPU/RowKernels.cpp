// The row buffer, and the loop and norm kernels.
#include "lib/Target/CPU/RowKernels.h"

#include "lib/Target/CPU/Emitters.h"

using namespace rlx::codegen;

namespace rlx::cpu {

RowBuffer::RowBuffer(Kernel &kernel, int64_t size, int64_t padding)
    : size(size), paddedSize(roundUp(size, padding)), kernel(kernel),
      memory(kernel.allocateShared(4 * paddedSize)) {}

Val RowBuffer::fill(mlir::Value tensor, Val row, Val firstColumn) const {
  graph::InverseRmsOp norm = findDeferredScale(tensor);
  int width = getVectorWidth(size, kLanes);
  Val sumOfSquares = constant(f32(width), 0);
  emitFor(0, size, width, {sumOfSquares}, [&](Val column) {
    Elemental elemental(kernel);
    Index index{row, firstColumn + column, width};
    if (norm) {
      Val input = elemental.compute(norm.getInput(), index);
      sumOfSquares = fma(input, input, sumOfSquares);
    }
    store(elemental.compute(getUnscaled(tensor), index), memory + 4 * column);
  });
  if (paddedSize > size)
    store(constant(f32(paddedSize - size), 0), memory + 4 * size, 4);
  return norm ? computeInverseRms(norm, reduce(sumOfSquares, add)) : Val(1.0);
}

Val RowBuffer::loadValues(Val column, int width) const {
  return load(f32(width), memory + 4 * column);
}

void emitNormStatistics(Kernel &kernel, Val row, Val firstColumn,
                        int64_t size) {
  const int width = getVectorWidth(size, kLanes);
  codegen::emitNormStatistics(kernel, [&](llvm::function_ref<Val(Index)> term) {
    Val sum = constant(f32(width), 0);
    emitFor(0, size, width, {sum}, [&](Val column) {
      sum += term({row, firstColumn + column, width});
    });
    return reduce(sum, add);
  });
}

void yieldRow(Kernel &kernel, mlir::ValueRange results, Val row,
              Val firstColumn, int64_t size) {
  const int width = getVectorWidth(size, kLanes);
  if (!results.empty())
    emitFor(0, size, width, {}, [&](Val column) {
      Elemental elemental(kernel);
      for (mlir::Value result : results)
        elemental.yield(result, {row, firstColumn + column, width});
    });
}

namespace {

constexpr int64_t kBlockColumns = 4096;
/// Enough inner slices to divide among threads.
constexpr int64_t kMinSliceCount = 64;

/// Vectorises along the last dimension. If the width does not divide it, the
/// last vector overlaps the previous one.
void emitStaticLoop(FusionKernelBuilder &kernels, mlir::Value result) {
  const int64_t elementCount = graph::getStaticElementCount(result.getType());
  const int64_t innerSize =
      elementCount > 1 ? graph::getShape(result).back() : 1;
  const int alignedWidth = getLoopVectorWidth(result, kLanes);
  const int unalignedWidth = getUnalignedWidth(innerSize, kLanes);
  const bool isUnaligned =
      unalignedWidth >
      std::max(alignedWidth, getVectorWidth(innerSize, kLanes));
  const int width = isUnaligned ? unalignedWidth : alignedWidth;
  // An inner loop along it hoists the other coordinates' arithmetic.
  const bool isNested = (isUnaligned || innerSize % width == 0) &&
                        innerSize <= kBlockColumns &&
                        elementCount / innerSize >= kMinSliceCount;
  const int64_t sliceSize =
      isUnaligned || isNested ? innerSize : getRowSize(result);
  const int64_t vectorsPerSlice = ceilDiv(sliceSize, width);
  const int64_t innerCount = isNested ? vectorsPerSlice : 1;
  const int64_t itemCount =
      elementCount / sliceSize * vectorsPerSlice / innerCount;
  const int64_t itemsPerBlock =
      ceilDiv(kBlockColumns, innerCount * width * estimateLoopWork(result));
  kernels.addKernel("loop", 1, [&](Kernel &kernel) {
    kernel.setGrid(ceilDiv(itemCount, itemsPerBlock));
    Val first = kernel.getBlockId(0) * itemsPerBlock;
    emitFor(first, first + min(itemCount - first, itemsPerBlock), 1, {},
            [&](Val item) {
              emitRepeat(innerCount, [&](Val innerIndex) {
                const int64_t slicesPerRow = getRowSize(result) / sliceSize;
                Val sliceIndex = isNested ? item : item / vectorsPerSlice;
                Val column =
                    (isNested ? innerIndex : item % vectorsPerSlice) * width;
                column =
                    sliceIndex % slicesPerRow * sliceSize +
                    (isUnaligned ? min(column, sliceSize - width) : column);
                Elemental(kernel).yield(result, {sliceIndex / slicesPerRow,
                                                 column, width, isUnaligned});
              });
            });
  });
}

} // namespace

void emitLoop(FusionKernelBuilder &kernels) {
  mlir::ValueRange results = kernels.getYieldedValues();
  if (!graph::getDynamicDim(results.front())) {
    for (mlir::Value result : results)
      emitStaticLoop(kernels, result);
    return;
  }
  llvm::SmallVector<int64_t> blockCounts;
  for (mlir::Value result : results)
    blockCounts.push_back(ceilDiv(getRowSize(result), kBlockColumns));
  kernels.addKernel("loop", 1, [&](Kernel &kernel) {
    kernel.setGrid(llvm::sum_of(blockCounts), getRowExtent(results.front()));
    Val row = kernel.getBlockId(1);
    emitRangeSwitch(
        kernel.getBlockId(0), blockCounts, [&](size_t sliceIndex, Val block) {
          mlir::Value result = results[sliceIndex];
          int width = getLoopVectorWidth(result, kLanes);
          Val first = block * kBlockColumns;
          emitFor(first, min(first + kBlockColumns, getRowSize(result)), width,
                  {}, [&](Val column) {
                    Elemental(kernel).yield(result, {row, column, width});
                  });
        });
  });
}

void emitNorm(FusionKernelBuilder &kernels) {
  mlir::Value norm = kernels.getFirstOp<graph::Norm>();
  int64_t size = graph::getShape(norm).back();
  kernels.addKernel("norm", 1, [&](Kernel &kernel) {
    kernel.setGrid(getRowSize(norm) / size, getRowExtent(norm));
    Val row = kernel.getBlockId(1), first = kernel.getBlockId(0) * size;
    emitNormStatistics(kernel, row, first, size);
    yieldRow(kernel, kernels.getYieldedValues(), row, first, size);
  });
}

} // namespace rlx::cpu
