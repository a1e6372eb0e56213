// The cost model of the tiled GEMM. The constants are from an H100's times for
// Q4_K, Q8_0 and F16 weights of 1024 to 28672 rows.
#include "lib/Routing/Policy.h"
#include "lib/Target/CUDA/ActivationLayout.h"
#include "lib/Target/CUDA/Gemm/Gemm.h"
#include "lib/Target/CUDA/Gemm/GemmBlock.h"
#include "lib/Target/CUDA/MatMulCommon.h"
#include "lib/Target/CUDA/WarpSpecialization.h"

using namespace mlir;
using namespace rlx::codegen;

namespace rlx::cuda {
namespace {

/// More splits, or fewer columns for each, do not repay the reduction.
constexpr int kMaxSplitK = 8, kMinColumnsPerSplit = 512;

struct BlockTile {
  int getPanelCount() const {
    return warpCount / warpPartitionCount * panelsPerWarp;
  }

  int tileM;
  int warpCount = 8;
  int panelsPerWarp;
  int warpPartitionCount;
  int minBlocksPerSm = 1;
};

struct Pipelines {
  int chunksPerStage, stageCount, weightStageCount = 0;
};

bool hasSubByteWeights(const EpilogueGroup &group) {
  return llvm::any_of(group.matmuls, [](graph::WeightMatMul matmul) {
    const Encoding &encoding = *getPanelLayout(matmul).encoding;
    return !encoding.isFloat() && encoding.codes.getBitCount() < 8;
  });
}

class GemmCostModel {
public:
  GemmCostModel(ArrayRef<EpilogueGroup> groups, const GpuTargetInfo &target,
                const Tuning &tuning)
      : groups(groups), target(target), tuning(tuning),
        matmul(groups[0].matmuls[0]), order(matmul), layout(matmul.getInput()),
        // At least two, so that one is decoded while the other multiplies.
        chunksPerFragment(llvm::any_of(groups, hasSubByteWeights) ? 4 : 2) {
    for (const EpilogueGroup &group : groups)
      matmulCount = std::max<int>(matmulCount, group.matmuls.size());
  }

  graph::GemmConfigAttr selectConfig() const {
    const BlockTile tile =
        target.hasWgmma ? selectWgmmaTile() : selectMmaTile();
    const Pipelines pipelines =
        target.hasWgmma ? selectWgmmaPipelines(tile) : selectMmaPipeline(tile);
    const int rowTileCount = ceilDiv(getTypicalRowCount(), tile.tileM);
    // With `wgmma`, a program's steps have more than half of those rows.
    const int minRowTileCount =
        target.hasWgmma && isStep() ? rowTileCount / 2 + 1 : 1;
    const int splitKBlockCount = rowTileCount * getSplitK(tile, rowTileCount);
    const int splitK =
        std::min(splitKBlockCount, getSplitK(tile, minRowTileCount));
    return graph::GemmConfigAttr::get(
        matmul.getContext(), tile.tileM,
        /*tile_n=*/tile.getPanelCount() * kPanelRows, getTileK(),
        tile.warpCount, pipelines.stageCount, splitK, tile.warpPartitionCount,
        pipelines.chunksPerStage, pipelines.weightStageCount, getMinTileM(tile),
        tile.minBlocksPerSm,
        /*split_k_rows=*/splitK > 1 ? rowTileCount * tile.tileM : 0,
        splitK > 1 ? splitKBlockCount : 0);
  }

private:
  bool isStep() const { return graph::getDynamicDim(order.input).has_value(); }
  int64_t getTypicalRowCount() const {
    return std::min<int64_t>(order.getMaxRowCount(), kTypicalPromptLength);
  }
  int getTileK() const {
    return chunksPerFragment * layout.getChunkColumnCount();
  }

  int getTuned(TuningKey key, int64_t value) const {
    return tuning.get(key, value, getTuningShape(groups));
  }

  int64_t getColumnTileCount(const BlockTile &tile) const {
    return gpu::TileShape{tile.tileM, tile.getPanelCount()}.getBlockCount(
        groups);
  }

  /// The split-K factor that fills the SMs, given the number of tiles along M.
  int getSplitK(const BlockTile &tile, int64_t rowTileCount) const {
    // The factor would depend on the step's rows, and with it the rounding.
    if (order.assignments || getPolicy(matmul).batchInvariant)
      return 1;
    const int64_t blocksPerTile = tile.minBlocksPerSm * target.smCount /
                                  (rowTileCount * getColumnTileCount(tile));
    // Large partials repay more than half the maximum only if SMs would idle.
    const bool halvesLimit =
        target.hasWgmma && tile.tileM >= 64 &&
        rowTileCount * getColumnTileCount(tile) * (kMaxSplitK / 2) >=
            target.smCount;
    return std::clamp<int64_t>(
        std::min(blocksPerTile, order.getK() / kMinColumnsPerSplit), 1,
        getTuned(TuningKey::GemmSplitK,
                 halvesLimit ? kMaxSplitK / 2 : kMaxSplitK));
  }

  /// The time of two typical prompts and one large step.
  double estimateCost(const BlockTile &tile) const {
    auto estimateStep = [&](int64_t rowCount) {
      return estimateTime(
          tile,
          ceilDiv(std::min(rowCount, order.getMaxRowCount()), tile.tileM));
    };
    return 2 * estimateStep(kTypicalPromptLength) +
           estimateStep(kLargeStepTokenCount);
  }

  /// In microseconds. A chunk costs its decoding plus its MMAs.
  double estimateTime(const BlockTile &tile, int64_t rowTileCount) const {
    const int splitK = getSplitK(tile, rowTileCount);
    const int64_t chunkCount =
        ceilDiv(order.getK(), layout.getChunkColumnCount() * splitK);
    const double relativeArea = tile.warpCount / 8.0 * tile.tileM / 128;
    return ceilDiv(rowTileCount * getColumnTileCount(tile), target.smCount) *
               (2 + 2 * relativeArea +
                chunkCount * (0.26 + 0.18 * relativeArea)) +
           (splitK > 1 ? 2 + 3.5 * relativeArea * relativeArea : 0);
  }

  int getPackedTileM() const {
    return order.assignments ? order.assignments->groupSize : layout.tileM;
  }
  bool canGrowTileM() const {
    return !order.assignments && order.getMaxRowCount() > layout.tileM;
  }

  /// Two panels per warp halve the reads of shared memory.
  BlockTile selectMmaTile() const {
    return {.tileM = canGrowTileM()
                         ? getTuned(TuningKey::GemmTileM, getPackedTileM())
                         : getPackedTileM(),
            .warpCount = getTuned(TuningKey::GemmWarps, 8),
            .panelsPerWarp = matmulCount > 1 ? 1 : 2,
            .warpPartitionCount = 1};
  }

  Pipelines selectMmaPipeline(const BlockTile &tile) const {
    // A tile of few rows is bound by instruction issue, of which advancing the
    // pipeline would take a sixth.
    const bool isSmallTile = tile.tileM < 64;
    const int chunkCount = isSmallTile ? chunksPerFragment : 1;
    return {chunkCount,
            std::min(isSmallTile ? 4 : 6,
                     (target.maxSharedBytesPerBlock - 1024) /
                         (chunkCount * tile.tileM * kChunkRowBytes))};
  }

  /// The weights get the shared memory that the activations leave.
  Pipelines selectWgmmaPipelines(const BlockTile &tile) const {
    Pipelines pipelines;
    pipelines.chunksPerStage =
        std::min({getTuned(TuningKey::GemmChunksPerStage, chunksPerFragment),
                  chunksPerFragment, std::max(128 / tile.tileM, 1)});
    pipelines.stageCount =
        getTuned(TuningKey::GemmStages, tile.tileM <= 64 ? 3 : 4);
    const int activationBytes = pipelines.stageCount *
                                pipelines.chunksPerStage * tile.tileM *
                                kChunkRowBytes;
    pipelines.weightStageCount = std::min<int64_t>(
        {getTuned(TuningKey::GemmWeightStages, 4),
         std::max<int64_t>(ceilDiv(order.getK(), getTileK()), 2),
         (getSharedByteLimit(tile) - activationBytes) /
             getWeightStageBytes(groups, tile.getPanelCount() * kPanelRows,
                                 getTileK())});
    return pipelines;
  }

  /// The driver reserves 1 KiB per block, and the mbarriers need less.
  int getSharedByteLimit(const BlockTile &tile) const {
    return (target.maxSharedBytesPerBlock + 1024) / tile.minBlocksPerSm - 2048;
  }

  bool fitsOnSm(const BlockTile &tile) const {
    // Two chunks of A operands for each panel, and what decoding needs.
    const int registerCount =
        matmulCount / tile.warpPartitionCount * (tile.tileM / 2 + 32) + 16;
    const WarpSpecialization roles{tile.warpCount, tile.minBlocksPerSm};
    // ptxas also needs one `wgmma` to fit in the registers at launch.
    return registerCount <= roles.getConsumerRegisterCount() &&
           tile.tileM / 2 + 32 <= roles.getLaunchRegisterCount() &&
           selectWgmmaPipelines(tile).weightStageCount >= 2 &&
           gpu::TileShape{tile.tileM, tile.getPanelCount()}.getSharedBytes(
               groups) <= getSharedByteLimit(tile);
  }

  BlockTile selectWgmmaTile() const {
    // All warps run the same code, so gate and up can go to different warps
    // only if their encodings are equal.
    const bool canPartitionWarps =
        llvm::all_of(groups, [](const EpilogueGroup &group) {
          return group.matmuls.size() == 2 &&
                 getPanelLayout(group.matmuls[0]).encoding ==
                     getPanelLayout(group.matmuls[1]).encoding;
        });
    BlockTile best{.tileM = getPackedTileM(),
                   .panelsPerWarp = 1,
                   .warpPartitionCount = canPartitionWarps ? 2 : 1};
    if (canGrowTileM() && getPolicy(matmul).largeTiles)
      for (int warpCount : {8, 4})
        for (int tileM : {256, 128, 64}) {
          BlockTile candidate = best;
          candidate.warpCount = warpCount;
          candidate.tileM = tileM;
          if (tileM < 2 * getTypicalRowCount() && fitsOnSm(candidate) &&
              estimateCost(candidate) < estimateCost(best))
            best = candidate;
        }
    // A tile of up to 128 rows is bound by decoding, so an SM needs more warps
    // than one such block has. Narrow blocks then divide a small matrix evenly,
    // with less split-K.
    if (order.assignments && best.tileM > 64) {
      best.warpCount = 16;
    } else if (best.tileM > ActivationLayout::kSmallTileM && best.tileM <= 64 &&
               (order.assignments ||
                getColumnTileCount(best) > target.smCount)) {
      best.minBlocksPerSm = 2;
    } else if (best.tileM <= 128 && getTypicalRowCount() <= 256) {
      best.warpCount = 4;
      best.minBlocksPerSm = best.tileM <= 32 ? 4 : best.tileM <= 64 ? 3 : 2;
    }
    best.warpCount = getTuned(TuningKey::GemmWarps, best.warpCount);
    if (canGrowTileM())
      best.tileM = getTuned(TuningKey::GemmTileM, best.tileM);
    best.minBlocksPerSm =
        getTuned(TuningKey::GemmMinBlocksPerSm, best.minBlocksPerSm);
    while (!fitsOnSm(best) && best.minBlocksPerSm > 1)
      --best.minBlocksPerSm;
    while (!fitsOnSm(best) && best.warpCount > kWarpsPerWarpgroup)
      best.warpCount -= kWarpsPerWarpgroup;
    return best;
  }

  /// An expert's tile may have any number of rows.
  int getMinTileM(const BlockTile &tile) const {
    return target.hasWgmma && order.assignments && tile.tileM >= 64
               ? tile.tileM / 4
               : 0;
  }

  ArrayRef<EpilogueGroup> groups;
  const GpuTargetInfo &target;
  const Tuning &tuning;
  mutable graph::WeightMatMul matmul;
  RowOrder order;
  ActivationLayout layout;
  int chunksPerFragment, matmulCount = 0;
};

} // namespace

graph::GemmConfigAttr selectGemmConfig(graph::FusionOp fusion,
                                       const GpuTargetInfo &target,
                                       const Tuning &tuning) {
  return GemmCostModel(getEpilogueGroups(fusion), target, tuning)
      .selectConfig();
}

} // namespace rlx::cuda
