#include "lib/Target/CUDA/Attention/SplitKv.h"

#include "lib/Codegen/GPU/KvHead.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace rlx::codegen;
using namespace rlx::codegen::gpu;

namespace rlx::cuda {
namespace {

/// An inclusive prefix sum over the first `laneCount` lanes.
Val scanLanes(Val value, int laneCount) {
  const Val lane = Thread().lane;
  for (int distance = 1; distance < laneCount; distance *= 2)
    value += select(lane >= distance, shuffle(value, lane - distance), 0);
  return value;
}

Extent getDecodeRowExtent(graph::PagedAttentionOp op, StepRows rows,
                          int divisor = 1) {
  return rows == StepRows::All ? getRowExtent(op, divisor)
                               : Extent(Symbol::DecodeRows, divisor);
}

} // namespace

Extent SplitKv::getBlockCount(graph::PagedAttentionOp op,
                              graph::AttentionConfigAttr config,
                              StepRows rows) {
  const int64_t maxRowCount = getMaxRowCount(op),
                minTotal = std::min<int64_t>(maxRowCount, kRowsPerPool);
  const int total = config.getMaxTotalSplits();
  if (total ? total < minTotal : maxRowCount > 1 && config.getSplitKv() > 1)
    fail("this attention_config needs max_total_splits >= {}", minTotal);
  return total ? getDecodeRowExtent(op, rows, kRowsPerPool) * total
               : getDecodeRowExtent(op, rows) * config.getSplitKv();
}

CachedKeys::CachedKeys(graph::PagedAttentionOp op, Val position)
    : KeyRange{AttentionVariant(op).getFirstKey(position),
               op.getCache().getDefiningOp<graph::KvStoreOp>() ? position
                                                               : position + 1},
      firstTile(begin ? begin / KvLayout::kTileKeyCount : 0),
      endTile((end + (KvLayout::kTileKeyCount - 1)) / KvLayout::kTileKeyCount) {
}

SplitKv::SplitKv(Kernel &kernel, graph::PagedAttentionOp op,
                 graph::AttentionConfigAttr config, StepRows rows, Val block) {
  auto getKeyTileCount = [&](Val queryRow) {
    CachedKeys keys(op, loadPosition(kernel, getToken(kernel, op, queryRow)));
    return keys.endTile - keys.firstTile;
  };
  auto getUsefulSplitCount = [&](Val tileCount) {
    return min(max((tileCount + (config.getTilesPerSplit() - 1)) /
                       config.getTilesPerSplit(),
                   1),
               config.getSplitKv());
  };
  const int64_t maxRowCount = getMaxRowCount(op);
  if (!config.getMaxTotalSplits()) {
    row = maxRowCount == 1 ? 0 : block;
    index = maxRowCount == 1 ? block : 0;
    count = config.getSplitKv() == 1
                ? 1
                : getUsefulSplitCount(getKeyTileCount(row));
    return;
  }

  // Each row's first block is scheduled early, since the others may be idle.
  const Val rowCount = kernel.getSize(getDecodeRowExtent(op, rows)),
            poolSize = config.getMaxTotalSplits() - min(rowCount, kRowsPerPool),
            poolIndex = block - rowCount, lane = Thread().lane;
  row = min(block, rowCount - 1);
  index = select(poolIndex < 0, 0, 1);
  count = 1;
  auto forEachRowGroup =
      [&](const IterArgs &iterArgs,
          function_ref<void(Val first, Val tileCount)> body) {
        auto visit = [&](Val first) {
          body(first,
               select(first + lane < rowCount,
                      getKeyTileCount(min(first + lane, rowCount - 1)), 0));
        };
        maxRowCount <= kWarpSize
            ? visit(0)
            : emitFor(0, rowCount, kWarpSize, iterArgs, visit);
      };
  // The rows divide the pool in proportion to their keys. A lane has one row.
  auto dividePool = [&] {
    Val totalTileCount = 0, usedCount = 0;
    forEachRowGroup({totalTileCount},
                    [&](Val, Val tileCount) { totalTileCount += tileCount; });
    totalTileCount = max(reduceLanes(totalTileCount, add), 1);
    forEachRowGroup(
        {row, index, count, firstPartial, usedCount},
        [&](Val first, Val tileCount) {
          const Val extra = min(getUsefulSplitCount(tileCount) - 1,
                                poolSize * tileCount / totalTileCount);
          const Val end =
              usedCount +
              scanLanes(extra, std::min<int64_t>(maxRowCount, kWarpSize));
          const Val owners =
              ballot((first + lane < rowCount) &
                     select(poolIndex < 0, equal(first + lane, block),
                            (end - extra <= poolIndex) & (poolIndex < end)));
          const Val owner =
              make<math::CountTrailingZerosOp>(owners).getResult();
          const Val start = shuffle(end - extra, owner),
                    isElsewhere = equal(owners, 0);
          row = select(isElsewhere, row, first + owner);
          index = select(isElsewhere | (poolIndex < 0), index,
                         poolIndex - start + 1);
          count = select(isElsewhere, count, shuffle(extra, owner) + 1);
          // A row with n > 0 further blocks has at most 2n partials.
          firstPartial = select(isElsewhere, firstPartial, 2 * start);
          usedCount = shuffle(end, kWarpSize - 1);
        });
  };
  if (maxRowCount <= kWarpSize) {
    dividePool();
    return;
  }
  // A short row, or a block beyond the pool, need not read every position.
  emitIf(select(poolIndex < 0, getUsefulSplitCount(getKeyTileCount(row)) > 1,
                poolIndex < poolSize),
         {row, index, count, firstPartial}, dividePool);
}

} // namespace rlx::cuda
