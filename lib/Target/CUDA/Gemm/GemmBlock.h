// One block's work in the tiled GEMM, apart from its main loop.
#pragma once

#include "lib/Codegen/GPU/MatMulBlockTile.h"
#include "lib/Codegen/GPU/WeightFragment.h"
#include "lib/Target/CUDA/ActivationLayout.h"
#include "lib/Target/CUDA/Gemm/SplitK.h"

namespace rlx::cuda {

using namespace codegen::gpu;

/// A chunk is this many bytes of each of the block's rows of activations.
constexpr int kChunkRowBytes = 128;
constexpr int kMmaStepsPerChunk = 4;

inline int getActivationStageBytes(graph::GemmConfigAttr config) {
  return config.getChunksPerStage() * config.getTileM() * kChunkRowBytes;
}
/// The bytes of one fragment of each of a block's `tileN` rows of weights.
int getWeightStageBytes(llvm::ArrayRef<EpilogueGroup> groups, int tileN,
                        int tileK);

/// The A operand of each step of one of a fragment's chunks.
Vals decodeChunk(WeightFragment &fragment, int chunk);

class GemmBlock {
public:
  GemmBlock(Kernel &kernel, graph::GemmConfigAttr config, const SplitK &split,
            MatMulBlockTile &tile, Val memory);

  /// Visits this warp's panels. Matmul `prototype` has the same encoding as the
  /// one that `matmulIndex` selects at run time.
  void forEachPanel(
      llvm::function_ref<void(size_t prototype, Val matmulIndex, Val panel)>
          body) const;
  int getChunksPerFragment() const {
    return config.getTileK() / layout.getChunkColumnCount();
  }
  /// The first chunk that the block reads, in its first packed tile.
  Val getActivationAddress() const;

  /// Starts loading the rows' scales, after the grid dependency wait.
  void loadRowScales();
  /// Waits until no warp reads the pipeline's memory, and stores the
  /// accumulators there. Those of a panel are a vector, four for every 8 rows.
  void storeAccumulators(const Vals &accumulators) const;
  /// Reduces the splits, and runs the epilogue. `registerCount` is a thread's.
  void emitEpilogue(int registerCount);

  Kernel &kernel;
  const graph::GemmConfigAttr config;
  MatMulBlockTile &tile;
  const ActivationLayout layout;
  const Val memory;
  /// The fragments of a panel, and the range of them in this block's split.
  const int64_t fragmentCount;
  const Val first, end;

private:
  const SplitK &split;
  Vals rowScales;
};

void emitMmaGemm(GemmBlock &block);
void emitWgmmaGemm(GemmBlock &block);

} // namespace rlx::cuda
