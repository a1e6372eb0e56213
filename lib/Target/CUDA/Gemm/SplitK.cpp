#include "lib/Target/CUDA/Gemm/SplitK.h"

#include "lib/Target/CUDA/SplitSemaphore.h"

using namespace rlx::codegen;
using namespace rlx::codegen::gpu;

namespace rlx::cuda {

SplitK::SplitK(Kernel &kernel, graph::GemmConfigAttr config,
               llvm::ArrayRef<EpilogueGroup> groups,
               const GpuTargetInfo &target)
    : kernel(kernel), config(config), maxSplitK(config.getSplitK()) {
  const RowOrder order(groups[0].matmuls[0]);
  const TileShape shape{config.getTileM(), config.getTileN() / kPanelRows};
  const int64_t columnTileCount = shape.getBlockCount(groups);
  partialBytes = roundUp(shape.getSharedBytes(groups), 128);
  // Blocks that read the same weights are adjacent, so that the weights leave
  // DRAM once. An expert's tiles are adjacent already, and the unused ones come
  // last.
  const int rowAxis = order.assignments ? 1 : 0;
  const Extent rowTiles = order.getTileCount(config.getTileM());
  std::array<Extent, 2> grid{columnTileCount, columnTileCount};
  grid[rowAxis] = maxSplitK > 1 ? order.getTileCount(config.getSplitKRows()) *
                                      config.getSplitKBlocks()
                                : rowTiles;
  kernel.setGrid(grid[0], grid[1]);
  row = kernel.getBlockId(rowAxis);
  column = kernel.getBlockId(1 - rowAxis);
  const int64_t blocksPerColumn = std::min<int64_t>(
      config.getSplitKBlocks(), std::max(config.getMinBlocksPerSm(), 1) *
                                    target.smCount / columnTileCount);
  maxBlockCount = blocksPerColumn * columnTileCount;
  if (maxSplitK == 1)
    return;
  Val rowTileCount = order.getMaxRowCount() <= config.getTileM()
                         ? 1
                         : kernel.getSize(rowTiles);
  index = row / rowTileCount;
  count = max(min(blocksPerColumn / rowTileCount, maxSplitK), 1);
  row = row % rowTileCount;
  tile = column * rowTileCount + row;
}

Val SplitK::reducePartials(const MatMulBlockTile &blockTile) const {
  Val isLast = constant(getIntType(1), 1);
  if (maxSplitK == 1)
    return isLast;
  const int threadCount = kernel.getThreadCount(),
            vectorsPerRow = blockTile.getMatMulCount() * config.getTileN() / 4;
  const Val vectorCount = blockTile.rows.rowCount * vectorsPerRow;
  auto getSharedAddress = [&](Val vector) {
    return blockTile.getAccumulatorAddress(0, vector / vectorsPerRow, 0,
                                           vector % vectorsPerRow * 4);
  };
  // Visits a thread's vectors, `batchSize` at a time: it loads all, and then
  // stores those that exist.
  auto transferVectors =
      [&](int batchSize, llvm::function_ref<Vals(Val)> loadParts,
          llvm::function_ref<void(Val, const Vals &)> storeParts) {
        batchSize = std::clamp<int>(
            ceilDiv(config.getTileM() * vectorsPerRow, threadCount), 1,
            batchSize);
        emitFor(Thread().id, vectorCount, batchSize * threadCount, {},
                [&](Val first) {
                  std::vector<Vals> parts(batchSize);
                  for (auto [offset, part] : llvm::enumerate(parts))
                    part = loadParts(
                        min(first + offset * threadCount, vectorCount - 1));
                  for (auto [offset, part] : llvm::enumerate(parts)) {
                    Val vector = first + offset * threadCount;
                    emitIf(vector < vectorCount,
                           [&] { storeParts(vector, part); });
                  }
                });
      };
  emitIf(count > 1, {isLast}, [&] {
    Val partials = kernel.getScratch("shares", maxBlockCount * partialBytes) +
                   tile * count * partialBytes;
    auto getPartialAddress = [&](Val split, Val vector) {
      return partials + (split * partialBytes + 16 * vector);
    };
    transferVectors(
        4,
        [&](Val vector) {
          return Vals{load(f32(4), getSharedAddress(vector))};
        },
        [&](Val vector, const Vals &parts) {
          store(parts[0], getPartialAddress(index, vector));
        });
    Val counters = kernel.getState(
        "matmul.arrivals." + std::to_string(maxBlockCount), 4 * maxBlockCount);
    isLast = isLastToArrive(kernel, counters + 4 * tile, count);
    emitIf(isLast, [&] {
      constexpr int kLoadsInFlight = 16;
      transferVectors(
          std::max(kLoadsInFlight / maxSplitK, 1),
          [&](Val vector) {
            Vals parts;
            for (int split = 0; split < maxSplitK; ++split)
              parts.push_back(
                  load(f32(4), getPartialAddress(min(split, count - 1), vector),
                       0, kernel::Access::Coherent));
            return parts;
          },
          [&](Val vector, const Vals &parts) {
            Val sum = parts[0];
            for (int split = 1; split < maxSplitK; ++split)
              sum += select(split < count, parts[split], 0.0);
            store(sum, getSharedAddress(vector));
          });
      emitBlockBarrier();
    });
  });
  return isLast;
}

} // namespace rlx::cuda
