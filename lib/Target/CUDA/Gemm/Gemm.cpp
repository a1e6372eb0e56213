// The tiled GEMM.
//
// Take 512 tokens and a Q4_K weight of 4096 x 4096. A block of 8 warps computes
// 128 tokens by 128 weight rows, one panel per warp. A warp decodes its weights
// into the f16 A operand, in registers. All warps share the packed activations,
// the B operand, through a pipeline in shared memory. The accumulators then
// pass through the same memory to the epilogue.
//
// With 128 tokens, the 32 tiles would leave most SMs idle. Four blocks then
// split each tile's K range, and the last to finish reduces their partials.
#include "lib/Target/CUDA/Gemm/Gemm.h"

#include "lib/Target/CUDA/Gemm/GemmBlock.h"
#include "lib/Target/CUDA/MatMulCommon.h"
#include "lib/Target/CUDA/WarpSpecialization.h"
#include "runtime/Support/Error.h"

using namespace mlir;

namespace rlx::cuda {

/// A config from `--tune` or from the input IR may not suit its matmul.
static void checkGemmConfig(graph::GemmConfigAttr config,
                            graph::WeightMatMul matmul,
                            const GpuTargetInfo &target) {
  const ActivationLayout layout(matmul.getInput());
  const int stageColumnCount =
      config.getChunksPerStage() * layout.getChunkColumnCount();
  if (config.getTileM() % layout.tileM != 0 ||
      ActivationLayout::kRowPadding % config.getTileM() != 0 ||
      config.getTileK() % stageColumnCount != 0 || config.getStages() < 2)
    fail("this gemm_config needs a tile_m that is a multiple of {} and divides "
         "{}, a tile_k that is a multiple of {}, and at least 2 stages",
         layout.tileM, ActivationLayout::kRowPadding, stageColumnCount);
  if (target.hasWgmma && (config.getWarps() % kWarpsPerWarpgroup != 0 ||
                          config.getWeightStages() < 1))
    fail("a gemm_config for {} needs a multiple of {} warps, and weight_stages",
         target.name, kWarpsPerWarpgroup);
  if (!target.hasWgmma && config.getTileM() > layout.tileM &&
      config.getChunksPerStage() > 1)
    fail("a gemm_config for {} with a tile_m above {} needs chunks_per_stage = "
         "1",
         target.name, layout.tileM);
}

void emitGemm(FusionKernelBuilder &kernels, const GpuTargetInfo &target) {
  SmallVector<EpilogueGroup> groups = getEpilogueGroups(kernels.getFusion());
  graph::WeightMatMul matmul = groups[0].matmuls[0];
  const auto config = kernels.getConfig<graph::GemmConfigAttr>();
  checkGemmConfig(config, matmul, target);
  const TileShape shape{config.getTileM(), config.getTileN() / kPanelRows};
  const int pipelineBytes =
      config.getStages() * getActivationStageBytes(config) +
      config.getWeightStages() *
          getWeightStageBytes(groups, config.getTileN(), config.getTileK());
  kernels.addKernel(
      stringifyRoute(*matmul.getRoute()),
      target.hasWgmma ? WarpSpecialization{config.getWarps()}.getThreadCount()
                      : config.getWarps() * kWarpSize,
      [&](Kernel &kernel) {
        kernel.setMinBlocksPerSm(config.getMinBlocksPerSm());
        Val memory = kernel.allocateShared(
            std::max(pipelineBytes, shape.getSharedBytes(groups)));
        emitMatMulPrologue(kernel, matmul);
        const SplitK split(kernel, config, groups, target);
        emitIf(split.index < split.count, [&] {
          MatMulBlockTile::forEach(
              kernel, groups, shape, split.column, split.row, memory,
              [&](MatMulBlockTile &tile) {
                GemmBlock block(kernel, config, split, tile, memory);
                target.hasWgmma ? emitWgmmaGemm(block) : emitMmaGemm(block);
              });
        });
      });
}

} // namespace rlx::cuda
