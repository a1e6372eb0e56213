// The GEMV and the small-M GEMM, which are bound by memory bandwidth.
//
// Take one row and a Q4_K weight of 4096 x 4096. A block has one panel of 16
// weight rows, and its 8 warps split K: each takes two of the 16 fragments of
// 256 columns. A warp loads both into registers while the previous kernel is
// still running, waits for that kernel, loads the matching activations and
// multiplies. The warps' accumulators are reduced in shared memory, where 16
// threads apply any deferred scale and the epilogue.
//
// A fragment's registers are reloaded as soon as they are used: with later
// columns if K is long (`k_iterations`), or else with the next panel
// (`n_iterations`), for which the warp reuses its activations.
//
// A reducing grouped matmul treats its experts' matrices as one long K range.
#include "lib/Target/CUDA/Gemv/Gemv.h"

#include "lib/Codegen/GPU/RowKernels.h"
#include "lib/Target/CUDA/ActivationLayout.h"
#include "lib/Target/CUDA/Gemv/WarpGemv.h"
#include "lib/Target/CUDA/MatMulCommon.h"
#include "runtime/Support/Error.h"

using namespace mlir;
using namespace rlx::codegen;
using namespace rlx::codegen::gpu;

namespace rlx::cuda {
namespace {

/// At most this fraction of a weight is prefetched: a smaller model's attention
/// leaves less idle bandwidth.
constexpr int kPrefetchDivisor = 10;

/// Each warp prefetches its part of the start of the fusion's `prefetch`
/// weights.
void prefetchLaterWeights(Kernel &kernel, int64_t totalBytes,
                          int64_t blockCount) {
  const OperandRange weights = kernel.fusion.getPrefetch();
  const int warpCount = kernel.getThreadCount() / kWarpSize;
  for (auto [index, weight] : llvm::enumerate(weights)) {
    const int64_t weightBytes = std::min<int64_t>(
        totalBytes / std::ssize(weights),
        getStoredBytes(graph::findWeight(weight)) / kPrefetchDivisor);
    const int64_t warpBytes = weightBytes / (blockCount * warpCount) & -128;
    Thread thread;
    if (warpBytes > 0)
      make<kernel::BulkPrefetchOp>(
          equal(thread.lane, 0),
          kernel.getPrefetchOperand(index) +
              (kernel.getBlockId(0) * warpCount + thread.warp) * warpBytes,
          Val(warpBytes));
  }
}

/// A config that the input IR gives may not suit its matmul.
void checkConfig(graph::GemvConfigAttr config, graph::WeightMatMul matmul) {
  const WarpTile tile = getWarpTile(matmul);
  const int64_t fragmentCount =
      getFragmentsPerRow(matmul) * getReducedExpertCount(matmul);
  if (config.getTileM() != tile.tileM || config.getTileK() != tile.tileK ||
      config.getKIterations() * config.getStages() * config.getSplitK() <
          fragmentCount)
    fail("this gemv_config needs tile_m = {}, tile_k = {} and k_iterations * "
         "stages * split_k >= {}",
         tile.tileM, tile.tileK, fragmentCount);
}

/// If the input is packed, has the tile's epilogue apply its rows' scales.
void applyPackedRowScales(Kernel &kernel, MatMulBlockTile &tile) {
  const Value input = tile.getMatMul().getInput();
  if (graph::getPackedLayout<graph::MmaLayoutAttr>(input))
    tile.loadRowScale = [&kernel, &tile, input](Val rowInTile) {
      return load(
          f32(), ActivationLayout(input).getScaleAddress(
                     kernel.getOperand(input), tile.rows.firstRow + rowInTile));
    };
}

class GemvEmitter {
public:
  GemvEmitter(Kernel &kernel, graph::GemvConfigAttr config,
              MatMulBlockTile &block, int64_t blockCount)
      : kernel(kernel), blockCount(blockCount), config(config), block(block),
        fragments(config.getStages()),
        warpGemv(WarpGemv::create(kernel, block.getMatMul(), block.rows)) {}

  void emit() {
    for (int stage = 0; stage < config.getStages(); ++stage) {
      FragmentIndex source = getFragmentIndex(0, stage);
      Val expert = getExpert(source);
      for (size_t slot = 0; slot < getSlotCount(); ++slot)
        fragments[stage].emplace_back(
            getPanelLayout(block.getMatMul(getMatMulIndex(slot))),
            block.getPanelAddress(getMatMulIndex(slot), getPanelIndex(slot, 0),
                                  expert),
            config.getTileK(), source.fragment, getFragmentLimit());
    }
    waitForInputs();
    block.preloadEpilogue();
    emitRowPrologue();
    if (config.getKIterations() > 1)
      emitKLoop();
    else
      emitNLoop();
    prefetchLaterWeights(kernel, config.getPrefetchBytes(), blockCount);
    for (size_t row = 0; row < warpGemv->sumsOfSquares.size(); ++row) {
      Val sumOfSquares = reduceLanes(warpGemv->sumsOfSquares[row], add);
      emitIf(equal(thread.lane, 0), [&] {
        store(sumOfSquares, block.getSumOfSquaresAddress(thread.warp, row));
      });
    }
    emitBlockBarrier();
    block.emitEpilogue();
  }

private:
  /// Only a single-row kernel has norm statistics to compute, or prologue
  /// results.
  void emitRowPrologue() {
    Value input = block.getMatMul().getInput();
    const int64_t size = graph::getShape(input).back();
    Index first{0, 0, getVectorWidth(size, 4)};
    emitNormStatistics(kernel, first, size);
    yieldRow(kernel, getPrologueResults(kernel.fusion), first, size,
             kernel.getBlockId(0), blockCount);
  }

  /// `accumulators`, and the fragments of each stage, are indexed by matmul
  /// and then by panel.
  size_t getSlotCount() const {
    return block.getMatMulCount() * config.getPanels();
  }
  size_t getMatMulIndex(size_t slot) const { return slot / config.getPanels(); }
  Val getPanelIndex(size_t slot, Val nIteration) const {
    return nIteration * config.getPanels() + slot % config.getPanels();
  }

  struct FragmentIndex {
    Val fragment, assignment;
  };

  /// Indices past the last expert's fragments continue its row, where the
  /// activations are zero.
  FragmentIndex getFragmentIndex(Val kIteration, int stage) const {
    Val index = (kIteration * config.getStages() + stage) * config.getSplitK() +
                thread.warp;
    int64_t rowLength = getFragmentsPerRow(block.getMatMul());
    int expertCount = getReducedExpertCount(block.getMatMul());
    Val assignment =
        expertCount > 1 ? min(index / rowLength, expertCount - 1) : 0;
    return {index - assignment * rowLength, assignment};
  }

  int64_t getFragmentLimit() const {
    return config.getKIterations() * config.getStages() * config.getSplitK() -
           (getReducedExpertCount(block.getMatMul()) - 1) *
               getFragmentsPerRow(block.getMatMul());
  }

  Val getExpert(const FragmentIndex &source) const {
    return block.rows.order.isReduced
               ? block.rows.loadReducedExpert(source.assignment)
               : block.rows.expert;
  }

  std::vector<Vals> loadStageActivations(Val kIteration) {
    std::vector<Vals> x(config.getStages());
    for (int stage = 0; stage < config.getStages(); ++stage) {
      FragmentIndex source = getFragmentIndex(kIteration, stage);
      x[stage] = warpGemv->loadActivations(source.fragment, source.assignment);
    }
    // Without this barrier ptxas spreads the loads out, and their latencies add
    // up.
    emitWarpBarrier();
    for (Vals &values : x)
      values = warpGemv->prepareActivations(values);
    return x;
  }

  /// Multiplies the fragments in flight and, if `hasNext`, loads those of
  /// iteration (`kIteration`, `nIteration`).
  void multiply(const std::vector<Vals> &x, Val hasNext, Val kIteration,
                Val nIteration) {
    // With one row the fragments share no loads, so each is reloaded before
    // the next is used.
    const size_t batchSize = config.getTileM() == 1 ? 1 : getSlotCount();
    for (int stage = 0; stage < config.getStages(); ++stage)
      for (size_t first = 0; first < getSlotCount(); first += batchSize) {
        auto batch = MutableArrayRef(fragments[stage]).slice(first, batchSize);
        warpGemv->multiply(
            x[stage], batch,
            MutableArrayRef(accumulators).slice(first, batchSize));
        if (hasNext)
          emitIf(hasNext, getFragmentWords(batch), [&] {
            FragmentIndex source = getFragmentIndex(kIteration, stage);
            Val expert = getExpert(source);
            for (size_t slot = first; slot < first + batchSize; ++slot)
              fragments[stage][slot].reload(
                  block.getPanelAddress(getMatMulIndex(slot),
                                        getPanelIndex(slot, nIteration),
                                        expert),
                  source.fragment);
          });
      }
  }

  void emitKLoop() {
    clearAccumulators();
    emitFor(0, config.getKIterations(), 1,
            withFragmentWords({accumulators, warpGemv->sumsOfSquares}),
            [&](Val kIteration) {
              multiply(loadStageActivations(kIteration),
                       kIteration + 1 < config.getKIterations(), kIteration + 1,
                       0);
            });
    storeAccumulators(0);
  }

  void emitNLoop() {
    std::vector<Vals> x = loadStageActivations(0);
    auto emitNIteration = [&](Val nIteration) {
      clearAccumulators();
      multiply(x,
               config.getNIterations() > 1
                   ? nIteration + 1 < config.getNIterations()
                   : Val(),
               0, nIteration + 1);
      storeAccumulators(nIteration);
    };
    if (config.getNIterations() == 1)
      return emitNIteration(0);
    emitFor(0, config.getNIterations(), 1, withFragmentWords({}),
            emitNIteration);
  }

  void clearAccumulators() {
    accumulators.assign(getSlotCount(), warpGemv->createAccumulators());
  }

  static IterArgs getFragmentWords(MutableArrayRef<WeightFragment> batch) {
    IterArgs iterArgs;
    for (WeightFragment &fragment : batch)
      iterArgs.add(fragment.words);
    return iterArgs;
  }

  IterArgs withFragmentWords(IterArgs iterArgs) {
    for (int stage = 0; stage < config.getStages(); ++stage)
      llvm::append_range(iterArgs, getFragmentWords(fragments[stage]));
    return iterArgs;
  }

  void storeAccumulators(Val nIteration) {
    for (size_t slot = 0; slot < getSlotCount(); ++slot)
      warpGemv->storeAccumulators(accumulators[slot], [&](Val row, Val pair) {
        store(pair, block.getAccumulatorAddress(
                        thread.warp, row, getMatMulIndex(slot),
                        getPanelIndex(slot, nIteration) * kPanelRows +
                            2 * thread.groupId));
      });
  }

  Kernel &kernel;
  int64_t blockCount;
  graph::GemvConfigAttr config;
  MatMulBlockTile &block;
  Thread thread;
  std::vector<std::vector<WeightFragment>> fragments;
  std::unique_ptr<WarpGemv> warpGemv;
  std::vector<Vals> accumulators;
};

} // namespace

void emitGemv(FusionKernelBuilder &kernels) {
  SmallVector<EpilogueGroup> groups = getEpilogueGroups(kernels.getFusion());
  graph::WeightMatMul first = groups.front().matmuls.front();
  const auto config = kernels.getConfig<graph::GemvConfigAttr>();
  checkConfig(config, first);
  const TileShape shape{config.getTileM(),
                        config.getPanels() * config.getNIterations(),
                        config.getSplitK()};
  kernels.addKernel(
      stringifyRoute(*first.getRoute()), config.getSplitK() * kWarpSize,
      [&](Kernel &kernel) {
        kernel.setGrid(shape.getBlockCount(groups),
                       RowOrder(first).getTileCount(shape.tileM));
        kernel.setMinBlocksPerSm(config.getMinBlocksPerSm());
        emitMatMulPrologue(kernel, first);
        MatMulBlockTile::forEach(
            kernel, groups, shape, kernel.getBlockId(0), kernel.getBlockId(1),
            kernel.allocateShared(shape.getSharedBytes(groups)),
            [&](MatMulBlockTile &block) {
              applyPackedRowScales(kernel, block);
              GemvEmitter(kernel, config, block, shape.getBlockCount(groups))
                  .emit();
            });
      });
}

} // namespace rlx::cuda
