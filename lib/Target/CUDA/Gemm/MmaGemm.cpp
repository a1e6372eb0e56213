// The main loop of the tiled GEMM on `mma`.
//
// No two warps share a weight, so weights go from global memory straight to
// registers, each of which is reloaded for the next fragment as soon as it is
// decoded. All threads copy the activations to shared memory with `cp.async`,
// and each warp loads its B operands with `ldmatrix`.
#include "lib/Target/CUDA/Gemm/GemmBlock.h"

using namespace mlir;

namespace rlx::cuda {
namespace {

class MmaGemmEmitter {
public:
  explicit MmaGemmEmitter(GemmBlock &block)
      : block(block), config(block.config),
        source(block.getActivationAddress()) {}

  void emit() {
    block.forEachPanel([&](size_t prototype, Val matmulIndex, Val panel) {
      panels.push_back(block.tile.getPanelAddress(matmulIndex, panel));
      fragments.emplace_back(getPanelLayout(block.tile.getMatMul(prototype)),
                             panels.back(), config.getTileK(), block.first,
                             block.fragmentCount);
    });
    waitForInputs();
    for (int kIteration = 0; kIteration < config.getStages() - 1; ++kIteration)
      issueCopy(kIteration);
    block.loadRowScales();

    accumulators.assign(fragments.size(),
                        Vals(config.getTileM() / 8, constant(f32(4), 0)));
    IterArgs iterArgs(accumulators);
    for (WeightFragment &fragment : fragments)
      iterArgs.add(fragment.words);
    emitFor(block.first, block.end, 1, iterArgs,
            [&](Val index) { multiplyFragment(index); });
    Vals joined;
    for (const Vals &vec4s : accumulators)
      joined.push_back(concat(vec4s));
    block.storeAccumulators(joined);
    block.emitEpilogue(/*registerCount=*/128);
  }

private:
  /// The K iteration in which fragment `index` starts. Each fills one stage.
  Val getKIteration(Val index) const {
    return (index - block.first) *
           (block.getChunksPerFragment() / config.getChunksPerStage());
  }
  Val getStageAddress(Val kIteration) const {
    return block.memory +
           kIteration % config.getStages() * getActivationStageBytes(config);
  }

  void issueCopy(Val kIteration) {
    const int tileCount = config.getTileM() / block.layout.tileM,
              bytes = getActivationStageBytes(config) / tileCount;
    emitIf(kIteration < getKIteration(block.end), [&] {
      for (int tile = 0; tile < tileCount; ++tile)
        startCopy(getStageAddress(kIteration) + tile * bytes,
                  source + kIteration * bytes +
                      tile * block.layout.getTileBytes(),
                  bytes, block.kernel.getThreadCount());
    });
    make<kernel::AsyncCopyCommitOp>();
  }

  void multiplyFragment(Val index) {
    for (WeightFragment &fragment : fragments)
      fragment.prepareMmaOperands();
    for (int chunk = 0; chunk < block.getChunksPerFragment(); ++chunk) {
      const int step = chunk * kMmaStepsPerChunk;
      std::vector<Vals> weights;
      for (auto [fragment, panel] : llvm::zip(fragments, panels)) {
        weights.push_back(decodeChunk(fragment, chunk));
        fragment.reload(panel, min(index + 1, block.end - 1), step,
                        step + kMmaStepsPerChunk);
      }
      multiplyChunk(getKIteration(index) + chunk / config.getChunksPerStage(),
                    chunk % config.getChunksPerStage(), weights);
    }
  }

  void multiplyChunk(Val kIteration, int chunk,
                     const std::vector<Vals> &weights) {
    if (chunk == 0) {
      make<kernel::AsyncCopyWaitOp>(config.getStages() - 2);
      emitBlockBarrier();
      issueCopy(kIteration + (config.getStages() - 1));
    }
    const Val lane = Thread().lane, row = lane % 8;
    for (int step = 0; step < kMmaStepsPerChunk; step += 2) {
      Val address = getStageAddress(kIteration) +
                    (row * kChunkRowBytes + 16 * ((2 * step + lane / 8) ^ row));
      for (int group = 0; group < config.getTileM() / 8; ++group) {
        Val b = make<kernel::LdMatrixOp>(
                    i32(4), address + (chunk * config.getTileM() + 8 * group) *
                                          kChunkRowBytes)
                    .getResult();
        for (int half : {0, 1})
          for (auto [a, sums] : llvm::zip(weights, accumulators))
            sums[group] = mma(block.layout.getMmaType(), a[step + half],
                              slice(b, 2 * half, 2), sums[group]);
      }
    }
  }

  GemmBlock &block;
  graph::GemmConfigAttr config;
  Val source;
  /// Indexed by matmul and panel.
  Vals panels;
  std::vector<WeightFragment> fragments;
  std::vector<Vals> accumulators;
};

} // namespace

void emitMmaGemm(GemmBlock &block) { MmaGemmEmitter(block).emit(); }

} // namespace rlx::cuda
