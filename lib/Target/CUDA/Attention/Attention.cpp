// The kernels of one attention fusion. They write disjoint rows, and the
// runtime skips those that a step has no rows for.
#include "lib/Target/CUDA/Attention/Attention.h"

#include "runtime/Format/Step.h"

using namespace rlx::codegen;

namespace rlx::cuda {

TokenRanges::Range TokenRanges::loadRange(Kernel &kernel, Val index) const {
  if (!isTiles)
    return {index, 1};
  Val tile = load(i32(2), kernel.getStepBuffer(step::kTiles) + 8 * index);
  return {tile[0], tile[1]};
}

void emitAttention(FusionKernelBuilder &kernels) {
  const auto config = llvm::dyn_cast_or_null<graph::MixedAttentionConfigAttr>(
      kernels.getFusion().getConfigAttr());
  if (!config)
    return emitDecodeAttention(kernels,
                               kernels.getConfig<graph::AttentionConfigAttr>(),
                               StepRows::All);
  // The `mma` kernel has the queries of one span, and no `wgmma` has so few.
  const auto emitPrefill = config.getPrefill().getTileM() > step::kSpanTokens
                               ? emitWgmmaPrefillAttention
                               : emitMmaPrefillAttention;
  if (!kernels.getFusion().getOps<graph::KvStoreOp>().empty())
    emitKvStore(kernels, config.getDecode() ? StepRows::Tiles : StepRows::All);
  emitPrefill(kernels, config.getPrefill(), TokenRanges(StepRows::Tiles));
  if (config.getDecode())
    emitDecodeAttention(kernels, config.getDecode(), StepRows::DecodeRows);
  else
    emitPrefill(kernels, config.getPrefill(),
                TokenRanges(StepRows::DecodeRows));
}

} // namespace rlx::cuda
