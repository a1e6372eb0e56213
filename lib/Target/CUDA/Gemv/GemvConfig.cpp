// The cost model of the GEMV and the small-M GEMM. The constants are from
// sweeps of whole decode steps on an H100, over hidden sizes of 1024 to 6144
// and 2 to 16 bits per weight.
#include "lib/Target/CUDA/Gemv/Gemv.h"
#include "lib/Target/CUDA/Gemv/WarpGemv.h"
#include "lib/Target/CUDA/MatMulCommon.h"

using namespace mlir;
using namespace rlx::codegen;
using namespace rlx::codegen::gpu;

using namespace rlx::codegen;
using namespace rlx::codegen::gpu;

namespace rlx::cuda {
namespace {

/// Registers of weights in flight. More would lower occupancy and gain nothing.
constexpr int kGemvWeightRegisters = 24, kSmallGemmWeightRegisters = 48;
/// From this many panels per SM on, blocks of `kDefaultWarpCount` saturate
/// memory in several waves, and no search is needed.
constexpr int kSaturatingPanelCount = 6, kDefaultWarpCount = 8;
/// The same for kernels with low register use: this many blocks of four warps
/// are resident on an SM at once.
constexpr int kLowRegisterPanelCount = 7;
/// A larger prefetch delays the following attention by more than it saves.
constexpr int kPrefetchMiB = 4;

/// The parameters of `#rlx.gemv_config` that the search varies.
struct Candidate {
  int warpCount, stageCount, kIterationCount, nIterationCount = 1;
};

class GemvCostModel {
public:
  GemvCostModel(ArrayRef<EpilogueGroup> groups, const GpuTargetInfo &target,
                const Tuning &tuning)
      : groups(groups), target(target), tuning(tuning),
        matmul(groups.front().matmuls.front()), tile(getWarpTile(matmul)),
        fragmentCount(getFragmentsPerRow(matmul) *
                      getReducedExpertCount(matmul)) {
    for (const EpilogueGroup &group : groups) {
      int groupRegisterCount = 0;
      for (graph::WeightMatMul member : group.matmuls)
        groupRegisterCount += estimateFragmentRegisters(
            *getPanelLayout(member).encoding, tile.tileK);
      registerCount = std::max(registerCount, groupRegisterCount);
      matmulCount = std::max<int>(matmulCount, group.matmuls.size());
    }
    // Decoding low-bit weights costs less than quantising the activations, so
    // two panels share that work.
    const double blocksPerSm = getBlocksPerSm(1);
    const bool pairsPanels =
        isSingleRow() && 2 * registerCount <= kGemvWeightRegisters &&
        fragmentCount <= 16 && blocksPerSm > 1.5 && blocksPerSm < 4;
    panelCount = getTuned(TuningKey::GemvPanels, TuningKey::SmallGemmPanels,
                          pairsPanels ? 2 : 1);
    registerCount *= panelCount;
    const int registerBudget = getTuned(
        TuningKey::GemvRegisters, TuningKey::SmallGemmRegisters,
        isSingleRow() ? kGemvWeightRegisters : kSmallGemmWeightRegisters);
    maxStageCount = std::max(1, registerBudget / registerCount);
  }

  graph::GemvConfigAttr selectConfig() const {
    const bool hasFewBlocks =
        getBlocksPerSm(panelCount) <
        (hasLowRegisterUse() ? kLowRegisterPanelCount : kSaturatingPanelCount);
    const Candidate fastest = isSingleRow() && hasFewBlocks
                                  ? findFastestCandidate()
                                  : createCandidate(kDefaultWarpCount);
    Candidate best = createCandidate(getTuned(
        TuningKey::GemvWarps, TuningKey::SmallGemmWarps, fastest.warpCount));
    if (best.kIterationCount == 1)
      best.nIterationCount =
          getTuned(TuningKey::GemvNIterations, TuningKey::SmallGemmNIterations,
                   fastest.nIterationCount);
    const int minBlocksPerSm =
        getTuned(TuningKey::GemvMinBlocksPerSm,
                 TuningKey::SmallGemmMinBlocksPerSm, getMinBlocksPerSm(best));
    const int64_t prefetchMiB =
        isSingleRow() ? tuning.get(TuningKey::GemvPrefetchMiB, kPrefetchMiB,
                                   getTuningShape(groups))
                      : 0;
    const bool prefetches =
        !matmul->getParentOfType<graph::FusionOp>().getPrefetch().empty();
    return graph::GemvConfigAttr::get(
        matmul.getContext(), tile.tileM, tile.tileK, best.warpCount,
        best.stageCount, panelCount, best.kIterationCount, best.nIterationCount,
        prefetches ? prefetchMiB << 20 : 0, minBlocksPerSm);
  }

private:
  bool isSingleRow() const { return tile.tileM == 1; }
  bool hasOneFragmentInFlight() const {
    return matmulCount * panelCount * maxStageCount == 1;
  }
  /// Gate and up with so few bits that registers hardly limit occupancy.
  bool hasLowRegisterUse() const {
    return matmulCount > 1 && maxStageCount == 1 && registerCount <= 18;
  }

  int getTuned(TuningKey gemvKey, TuningKey smallGemmKey, int64_t value) const {
    return tuning.get(isSingleRow() ? gemvKey : smallGemmKey, value,
                      getTuningShape(groups));
  }

  /// One token's blocks per SM, if a block has `blockPanelCount` panels.
  double getBlocksPerSm(int blockPanelCount) const {
    const int expertCount = matmul.getAssignments() && !matmul.reducesExperts()
                                ? Assignments(matmul.getAssignments()).topK
                                : 1;
    return double(TileShape{1, blockPanelCount}.getBlockCount(groups) *
                  expertCount) /
           target.smCount;
  }

  /// The occupancy that follows from the 64 to 128 registers that ptxas uses.
  /// It uses more if gate and up are reloaded in a loop over K.
  int getWarpsPerSm(const Candidate &candidate) const {
    if (matmulCount == 1)
      return registerCount > 40 ? 16 : panelCount > 1 ? 24 : 32;
    if (candidate.kIterationCount == 1)
      return registerCount > 48 ? 16 : registerCount > 40 ? 20 : 24;
    return registerCount > 40    ? 16
           : registerCount > 24  ? 20
           : hasLowRegisterUse() ? 28
                                 : 24;
  }

  /// Divides K evenly among at most `maxWarpCount` warps.
  Candidate createCandidate(int maxWarpCount) const {
    const int kIterationCount =
        ceilDiv(fragmentCount, maxWarpCount * maxStageCount);
    const int warpCount =
        ceilDiv(fragmentCount, kIterationCount * maxStageCount);
    const int stageCount = ceilDiv(fragmentCount, kIterationCount * warpCount);
    return {warpCount, stageCount, kIterationCount};
  }

  /// The time in memory latencies. Starting a block costs half of one, and a
  /// partly filled last wave is faster than a full one.
  double estimateTime(const Candidate &candidate) const {
    const int residentBlockCount =
        getWarpsPerSm(candidate) / candidate.warpCount;
    const double waveCount =
        std::max(1.0, getBlocksPerSm(panelCount * candidate.nIterationCount) /
                          residentBlockCount);
    return (waveCount + std::ceil(waveCount)) / 2 *
           (candidate.kIterationCount * candidate.nIterationCount + 0.5);
  }

  Candidate findFastestCandidate() const {
    // A block that fills an SM keeps the next kernel from loading its weights
    // early, which pays only for wide encodings.
    const int maxWarpCount = hasOneFragmentInFlight() && registerCount > 32
                                 ? getWarpsPerSm(createCandidate(1))
                                 : 16;
    // On a tie the smaller block wins, since it can be scheduled sooner. But
    // gate and up of wide encodings loop faster over N than over K.
    auto getCost = [&](const Candidate &candidate) {
      return std::pair(estimateTime(candidate),
                       matmulCount > 1 && !hasLowRegisterUse() &&
                           candidate.kIterationCount > 1);
    };
    std::optional<Candidate> best;
    for (int warpCount = 1; warpCount <= maxWarpCount; ++warpCount)
      for (Candidate candidate = createCandidate(warpCount);
           candidate.nIterationCount <=
           (candidate.kIterationCount > 1 ? 1 : kSaturatingPanelCount);
           ++candidate.nIterationCount)
        if (!best || getCost(candidate) < getCost(*best))
          best = candidate;
    return *best;
  }

  /// For some kernels ptxas takes a few registers too many for all blocks to be
  /// resident at once, and a limit costs few spills or none.
  int getMinBlocksPerSm(const Candidate &candidate) const {
    const int blocksPerSm =
        std::ceil(getBlocksPerSm(panelCount * candidate.nIterationCount));
    const int warpsPerSm = blocksPerSm * candidate.warpCount;
    const bool needsRegisterLimit =
        matmul.getRoute() == graph::Route::CudaSmallGemm
            ? candidate.kIterationCount == 1 && warpsPerSm <= 24
            : isSingleRow() && hasOneFragmentInFlight() && warpsPerSm > 24 &&
                  warpsPerSm <= (blocksPerSm == 2 ? 32 : 28) &&
                  candidate.kIterationCount * candidate.nIterationCount > 1;
    return needsRegisterLimit && registerCount <= 32 ? blocksPerSm : 0;
  }

  ArrayRef<EpilogueGroup> groups;
  const GpuTargetInfo &target;
  const Tuning &tuning;
  mutable graph::WeightMatMul matmul;
  WarpTile tile;
  int64_t fragmentCount;
  /// Per warp.
  int matmulCount = 0, panelCount = 1, maxStageCount = 1;
  /// The registers of one stage.
  int registerCount = 0;
};

} // namespace

int64_t getFragmentsPerRow(graph::WeightMatMul matmul) {
  return ceilDiv(getPanelLayout(matmul).columns, getWarpTile(matmul).tileK);
}

int getReducedExpertCount(graph::WeightMatMul matmul) {
  return matmul.reducesExperts() ? Assignments(matmul.getAssignments()).topK
                                 : 1;
}

graph::GemvConfigAttr selectGemvConfig(graph::FusionOp fusion,
                                       const GpuTargetInfo &target,
                                       const Tuning &tuning) {
  return GemvCostModel(getEpilogueGroups(fusion), target, tuning)
      .selectConfig();
}

} // namespace rlx::cuda
