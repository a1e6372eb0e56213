#include "lib/Routing/Policy.h"
#include "lib/Target/CUDA/Attention/Attention.h"
#include "lib/Target/CUDA/Attention/SplitKv.h"
#include "lib/Target/CUDA/Attention/WarpAttention.h"
#include "lib/Target/CUDA/Attention/WgmmaPrefillAttention.h"

using rlx::graph::AttentionConfigAttr;
using rlx::graph::AttentionPhase;

using namespace rlx::codegen;
using namespace rlx::codegen::gpu;

namespace rlx::cuda {
namespace {

AttentionConfigAttr selectDecodeConfig(graph::PagedAttentionOp op,
                                       const GpuTargetInfo &target,
                                       const Tuning &tuning) {
  // The N of an MMA.
  constexpr int kMaxQueryCount = 8;
  const KvLayout layout(op.getCache().getType());
  const int64_t tokenCount = getMaxRowCount(op);
  auto getTuned = [&](TuningKey key, int64_t value) {
    return tuning.get(key, value, std::to_string(tokenCount));
  };

  const int gqaGroupSize = getGqaGroupSize(op);
  const int maxQueryCount = std::min(
      getTuned(TuningKey::AttentionQueries, kMaxQueryCount), kMaxQueryCount);
  const int queryCount =
      ceilDiv(gqaGroupSize, ceilDiv(gqaGroupSize, maxQueryCount));
  const int warpsPerHead = getWarpsPerHead(layout);
  // Many rows fill the GPU with small blocks, whose starts and ends overlap.
  // The new key and the new value each need a warp.
  const bool hasManyRows = tokenCount > kMaxDecodeTokenCount;
  const int minWarpCount = std::max(
      2, getTuned(TuningKey::AttentionWarps,
                  hasManyRows || (tokenCount > 1 && warpsPerHead == 1) ||
                          layout.paddedSize / warpsPerHead > 256
                      ? 4
                      : 8));
  const int warpSetCount = ceilDiv(minWarpCount, warpsPerHead),
            warpCount = warpSetCount * warpsPerHead;

  const int64_t blocksPerToken =
      layout.headCount * ceilDiv(gqaGroupSize, queryCount);
  int64_t splitKv = target.smCount / blocksPerToken;
  int maxTotalSplitCount = 0;
  if (tokenCount > 1) {
    const int64_t rowCount =
        std::min<int64_t>(tokenCount, SplitKv::kRowsPerPool);
    const int64_t blockCount =
        getTuned(TuningKey::AttentionTotalSplits,
                 (hasManyRows ? 4 : 2) * target.smCount) /
        blocksPerToken;
    maxTotalSplitCount = hasManyRows ? rowCount + blockCount
                                     : std::max(blockCount, 2 * rowCount);
    splitKv = std::min(maxTotalSplitCount / 2, 16);
  }
  return AttentionConfigAttr::get(
      op.getContext(), AttentionPhase::Decode, queryCount,
      KvLayout::kTileKeyCount, warpCount, /*stages=*/1,
      getTuned(TuningKey::AttentionSplitKv,
               std::clamp<int64_t>(splitKv, 1, 32)),
      getTuned(TuningKey::AttentionTilesPerSplit,
               hasManyRows ? 32 : std::min(16, 4 * warpSetCount)),
      maxTotalSplitCount);
}

/// As many query heads as fit in four warps; or in eight, if four hold only
/// one.
int getHeadsPerBlock(int gqaGroupSize, int warpsPerHead) {
  for (int maxWarpCount : {4, 8})
    for (int headCount = maxWarpCount / warpsPerHead; headCount > 1;
         --headCount)
      if (gqaGroupSize % headCount == 0)
        return headCount;
  return 1;
}

AttentionConfigAttr selectMmaPrefillConfig(graph::PagedAttentionOp op) {
  const KvLayout layout(op.getCache().getType());
  const int warpsPerHead = getWarpsPerHead(layout);
  return AttentionConfigAttr::get(
      op.getContext(), AttentionPhase::Prefill, step::kSpanTokens,
      KvLayout::kTileKeyCount,
      getHeadsPerBlock(getGqaGroupSize(op), warpsPerHead) * warpsPerHead,
      /*stages=*/layout.getTileBytes() > 16384 ? 2 : 3,
      /*split_kv=*/1, /*tiles_per_split=*/1, /*max_total_splits=*/0);
}

/// The keys of an iteration are as many as two stages leave shared memory for.
AttentionConfigAttr selectWgmmaPrefillConfig(graph::PagedAttentionOp op,
                                             const Tuning &tuning) {
  const KvLayout layout(op.getCache().getType());
  const int warpCount = tuning.get(TuningKey::AttentionPrefillWarps, 8);
  return AttentionConfigAttr::get(
      op.getContext(), AttentionPhase::Prefill,
      /*tile_m=*/16 * warpCount / getValueSliceCount(layout),
      /*tile_n=*/
      tuning.get(TuningKey::AttentionPrefillKeys, layout.paddedSize <= 160 ? 128
                                                  : layout.paddedSize <= 256
                                                      ? 64
                                                      : 32),
      warpCount, tuning.get(TuningKey::AttentionPrefillStages, 2),
      /*split_kv=*/1, /*tiles_per_split=*/1, /*max_total_splits=*/0);
}

} // namespace

mlir::Attribute selectAttentionConfig(graph::PagedAttentionOp op,
                                      const GpuTargetInfo &target,
                                      const Tuning &tuning) {
  if (getMaxRowCount(op) <= kMaxDecodeTokenCount || hasOutputRows(op))
    return selectDecodeConfig(op, target, tuning);
  const KvLayout layout(op.getCache().getType());
  const int sliceCount = getValueSliceCount(layout);
  const bool usesWgmma = target.hasWgmma && sliceCount <= 2 &&
                         layout.paddedSize % (32 * sliceCount) == 0;
  // The decode kernel adds in another order.
  return graph::MixedAttentionConfigAttr::get(
      op.getContext(),
      usesWgmma ? selectWgmmaPrefillConfig(op, tuning)
                : selectMmaPrefillConfig(op),
      getPolicy(op).batchInvariant ? nullptr
                                   : selectDecodeConfig(op, target, tuning));
}

} // namespace rlx::cuda
