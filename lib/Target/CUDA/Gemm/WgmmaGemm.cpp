// The main loop of the tiled GEMM on `wgmma`, with warp specialisation.
//
// One producer warp copies the weights to shared memory as they are stored, and
// fills its pipeline while the previous kernel still runs. Another copies the
// packed activations. A consumer warp decodes a chunk of its panel into
// registers while the tensor cores multiply the chunk before.
#include "lib/Target/CUDA/Gemm/GemmBlock.h"
#include "lib/Target/CUDA/WarpSpecialization.h"

using namespace mlir;

namespace rlx::cuda {
namespace {

class WgmmaGemmEmitter {
public:
  explicit WgmmaGemmEmitter(GemmBlock &block)
      : block(block), config(block.config),
        weights(block.memory +
                config.getStages() * getActivationStageBytes(config)),
        activationPipeline(block.kernel, config.getStages(), config.getWarps()),
        weightPipeline(block.kernel, config.getWeightStages(),
                       config.getWarps()) {}

  void emit() {
    const WarpSpecialization roles{config.getWarps(),
                                   std::max(config.getMinBlocksPerSm(), 1)};
    roles.emitRoles(
        block.kernel,
        [&](Val warp) {
          emitIf(equal(warp, 0), [&] { copyWeights(); });
          emitIf(equal(warp, 1), [&] { copyActivations(); });
        },
        [&](Val) {
          waitForInputs();
          block.loadRowScales();
          multiplyUsedRows(config.getMinTileM() ? config.getMinTileM()
                                                : config.getTileM());
          block.emitEpilogue(roles.getConsumerRegisterCount());
        });
  }

private:
  using Cursor = MbarrierPipeline::Cursor;

  int getPanelCount() const { return config.getTileN() / kPanelRows; }
  PanelLayout getLayout(size_t matmul) const {
    return getPanelLayout(block.tile.getMatMul(matmul));
  }
  int getFragmentBytes(size_t matmul) const {
    return kPanelRows *
           getLayout(matmul).encoding->getRowBytes(config.getTileK());
  }
  /// A stage holds the panels of each matmul in turn.
  int getMatMulOffset(size_t matmul) const {
    return matmul == 0 ? 0
                       : getMatMulOffset(matmul - 1) +
                             getPanelCount() * getFragmentBytes(matmul - 1);
  }
  Val getWeightStage(const Cursor &cursor) const {
    return weights +
           cursor.stage * getMatMulOffset(block.tile.getMatMulCount());
  }
  Val getActivationStage(const Cursor &cursor) const {
    return block.memory + cursor.stage * getActivationStageBytes(config);
  }

  /// A lane has one panel of each matmul.
  void copyWeights() {
    Vals panels;
    for (size_t matmul = 0; matmul < block.tile.getMatMulCount(); ++matmul)
      panels.push_back(block.tile.getPanelAddress(matmul, thread.lane));
    Cursor cursor;
    emitFor(block.first, block.end, 1, {cursor.stage, cursor.phase},
            [&](Val index) {
              weightPipeline.waitUntilEmpty(cursor);
              Val totalBytes = 0;
              for (auto [matmul, panel] : llvm::enumerate(panels)) {
                const int fragmentBytes = getFragmentBytes(matmul);
                Val offset = index * fragmentBytes;
                Val bytes = min(getLayout(matmul).getPanelBytes() - offset,
                                fragmentBytes);
                weightPipeline.issueCopy(
                    cursor, thread.lane < getPanelCount(),
                    getWeightStage(cursor) +
                        (thread.lane * fragmentBytes + getMatMulOffset(matmul)),
                    panel + offset, bytes);
                totalBytes += bytes * getPanelCount();
              }
              weightPipeline.commitCopies(cursor, totalBytes);
              cursor = weightPipeline.getNext(cursor);
            });
  }

  /// A lane has one chunk of one packed tile, or all chunks if the block has
  /// only one such tile. Those past the last row are not copied.
  void copyActivations() {
    const ActivationLayout &layout = block.layout;
    const int tileCount = config.getTileM() / layout.tileM,
              sourceBytes = config.getChunksPerStage() * layout.getChunkBytes();
    const int copiesPerTile = tileCount > 1 ? config.getChunksPerStage() : 1,
              bytes = sourceBytes / copiesPerTile;
    Val usedTileCount =
        tileCount > 1
            ? (block.tile.rows.rowCount + (layout.tileM - 1)) / layout.tileM
            : 1;
    Val tile = thread.lane % tileCount, chunk = thread.lane / tileCount;
    Val source = block.getActivationAddress() +
                 (extendToI64(tile) * layout.getTileBytes() + chunk * bytes);
    waitForInputs();
    Cursor cursor;
    emitFor(0,
            (block.end - block.first) *
                (block.getChunksPerFragment() / config.getChunksPerStage()),
            1, {cursor.stage, cursor.phase}, [&](Val kIteration) {
              activationPipeline.waitUntilEmpty(cursor);
              activationPipeline.issueCopy(
                  cursor, (tile < usedTileCount) & (chunk < copiesPerTile),
                  getActivationStage(cursor) + thread.lane * bytes,
                  source + kIteration * sourceBytes, bytes);
              activationPipeline.commitCopies(cursor,
                                              usedTileCount * sourceBytes);
              cursor = activationPipeline.getNext(cursor);
            });
  }

  /// A `wgmma`'s N is a constant, so each row count has a loop of its own.
  void multiplyUsedRows(int rowCount) {
    if (rowCount >= config.getTileM())
      return multiplyRows(config.getTileM());
    emitIf(
        block.tile.rows.rowCount <= rowCount, {},
        [&] { multiplyRows(rowCount); },
        [&] {
          multiplyUsedRows(rowCount + roundUp(config.getTileM() / 4, 8));
        });
  }

  void multiplyRows(int rowCount) {
    accumulators.clear();
    block.forEachPanel([&](size_t, Val, Val) {
      accumulators.push_back(constant(f32(rowCount / 2), 0));
    });
    weightCursor = activationCursor = Cursor();
    previousStage = -1;
    emitFor(block.first, block.end, 1,
            {accumulators, weightCursor.stage, weightCursor.phase,
             activationCursor.stage, activationCursor.phase, previousStage},
            [&](Val index) { multiplyFragment(index); });
    make<kernel::WgmmaWaitOp>(0);
    for (Val &sums : accumulators)
      sums = addOptimizationBarrier(sums);
    block.storeAccumulators(accumulators);
  }

  void multiplyFragment(Val index) {
    // Only a partial last fragment needs its index, to stay within the panel.
    const bool isWhole = getLayout(0).columns % config.getTileK() == 0;
    const Val fragmentIndex = isWhole ? 0 : index;
    weightPipeline.waitUntilFull(weightCursor);
    Vals panels;
    std::vector<WeightFragment> fragments;
    block.forEachPanel([&](size_t prototype, Val matmulIndex, Val panel) {
      Val slot = (matmulIndex - prototype) * getPanelCount() + panel;
      panels.push_back(getWeightStage(weightCursor) +
                       ((slot - fragmentIndex) * getFragmentBytes(prototype) +
                        getMatMulOffset(prototype)));
      fragments.emplace_back(getLayout(prototype), panels.back(),
                             config.getTileK(), fragmentIndex,
                             block.fragmentCount);
      fragments.back().prepareMmaOperands();
    });
    const int chunkCount = block.getChunksPerFragment();
    for (int chunk = 0; chunk < chunkCount; ++chunk) {
      // Words are loaded a chunk ahead, and the constructor's loads of them are
      // dead code.
      for (auto [fragment, panel] : llvm::zip(fragments, panels))
        fragment.loadForSteps(panel, fragmentIndex,
                              (chunk + 1) * kMmaStepsPerChunk,
                              (chunk + 2) * kMmaStepsPerChunk);
      std::vector<Vals> operands;
      for (WeightFragment &fragment : fragments) {
        operands.push_back(decodeChunk(fragment, chunk));
        // 16-bit floats need no decoding, so ptxas would reload the very
        // registers that a `wgmma` still reads.
        const bool isUndecoded = fragment.encoding.isFloat() &&
                                 fragment.encoding.element != Element::F32;
        for (Val &words : operands.back())
          words = addOptimizationBarrier(
              isUndecoded ? words ^ createOpaqueZero() : words);
      }
      if (chunk == chunkCount - 1) {
        emitWarpBarrier();
        weightPipeline.releaseStage(weightCursor.stage);
        weightCursor = weightPipeline.getNext(weightCursor);
      }
      multiplyChunk(chunk, operands);
    }
  }

  void multiplyChunk(int chunk, const std::vector<Vals> &operands) {
    const int chunkInStage = chunk % config.getChunksPerStage();
    // Without a wait before every chunk, ptxas serialises the `wgmma` ops.
    activationPipeline.waitUntilFull(activationCursor);
    for (Val &sums : accumulators)
      sums = addOptimizationBarrier(sums);
    make<kernel::WgmmaFenceOp>();
    Val stage = getActivationStage(activationCursor);
    for (int step = 0; step < kMmaStepsPerChunk; ++step)
      for (auto [words, sums] : llvm::zip(operands, accumulators))
        sums = make<kernel::WgmmaOp>(
                   block.layout.getMmaType(), words[step],
                   stage + (chunkInStage * config.getTileM() * kChunkRowBytes +
                            32 * step),
                   sums)
                   .getResult();
    make<kernel::WgmmaCommitOp>();
    make<kernel::WgmmaWaitOp>(1);
    if (chunkInStage == 0)
      activationPipeline.releaseStage(previousStage,
                                      chunk == 0 ? previousStage >= 0 : Val());
    if (chunkInStage == config.getChunksPerStage() - 1) {
      previousStage = activationCursor.stage;
      activationCursor = activationPipeline.getNext(activationCursor);
    }
  }

  GemmBlock &block;
  graph::GemmConfigAttr config;
  Thread thread;
  Val weights;
  MbarrierPipeline activationPipeline, weightPipeline;

  // The state of a consumer.
  Cursor weightCursor, activationCursor;
  /// The stage of activations that the `wgmma` ops in flight may still read.
  Val previousStage;
  Vals accumulators;
};

} // namespace

void emitWgmmaGemm(GemmBlock &block) { WgmmaGemmEmitter(block).emit(); }

} // namespace rlx::cuda
