#include "lib/Transforms/UsedBytes.h"

#include "lib/Codegen/Attention/KvCodec.h"
#include "lib/Codegen/GatedDelta/GatedDelta.h"
#include "lib/Codegen/Matmul/RowTile.h"

using namespace mlir;
using namespace rlx::graph;
using rlx::plan::Extent;
using rlx::plan::Symbol;

namespace rlx::transforms {
namespace {

std::optional<Extent> getUsedElementCount(Value tensor);

/// Nothing if it may read all elements.
std::optional<Extent> getReadElementCount(OpOperand &use) {
  Operation *user = use.getOwner();
  if (isa<ReshapeOp, TransposeOp, CastOp>(user))
    return getUsedElementCount(user->getResult(0));
  if (auto view = dyn_cast<ViewOp>(user)) {
    if (std::optional<Extent> part = getUsedElementCount(view))
      return part;
    int64_t distinct = 1;
    for (auto [size, stride] : llvm::zip(getShape(view), view.getStrides()))
      distinct *= stride == 0 ? 1 : size;
    return distinct;
  }
  if (auto gather = dyn_cast<GatherOp>(user);
      gather && &use == &gather.getTableMutable())
    return codegen::getRowExtent(gather) * codegen::getRowSize(gather);
  if (auto matmul = dyn_cast<WeightMatMul>(user);
      matmul && matmul.getAssignments() && use.get() == matmul.getWeight()) {
    codegen::Assignments assignments(matmul.getAssignments());
    return codegen::getRowExtent(matmul) *
           (getStaticElementCount(use.get().getType()) /
            assignments.expertCount * assignments.topK);
  }
  return std::nullopt;
}

std::optional<Extent> getUsedElementCount(Value tensor) {
  Extent total = 0;
  for (OpOperand &use : tensor.getUses()) {
    std::optional<Extent> part = getReadElementCount(use);
    // An extent cannot hold a sum of different sizes.
    if (!part || (total.scale > 0 && total.factors != part->factors))
      return std::nullopt;
    total.scale += part->scale;
    total.factors = part->factors;
  }
  return total;
}

/// runtime/Core/KvTraffic.h says how a profile evaluates the page symbols.
Extent getKvCacheBytes(FusionOp fusion, KvCacheType cache) {
  const int64_t bytesPerPosition = cache.getHeadCount() *
                                   (cache.getKeySize() + cache.getValueSize()) *
                                   codegen::KvCodec(cache).getElementBytes();
  auto readers = fusion.getOps<PagedAttentionOp>();
  return bytesPerPosition * Extent(readers.empty() ? Symbol::Tokens
                                   : (*readers.begin()).getWindow() > 0
                                       ? Symbol::WindowPages
                                       : Symbol::Pages);
}

} // namespace

std::optional<Extent> getUsedBytes(BlockArgument argument, int kernelCount) {
  auto fusion = cast<FusionOp>(argument.getOwner()->getParentOp());
  if (auto cache = dyn_cast<KvCacheType>(argument.getType()))
    return getKvCacheBytes(fusion, cache);
  if (auto state = dyn_cast<DeltaStateType>(argument.getType())) {
    // Only the schedule knows how several kernels divide the state.
    if (kernelCount > 1)
      return std::nullopt;
    // One version is read, and another written.
    return 2 * codegen::GatedDeltaLayout(state).getVersionBytes() *
           Extent(Symbol::Runs);
  }
  Operation *source =
      fusion->getOperand(argument.getArgNumber()).getDefiningOp();
  if (!isa<WeightOp, ParamOp, GlobalLoadOp>(source))
    return std::nullopt;
  std::optional<Extent> used = getUsedElementCount(argument);
  if (auto weight = dyn_cast<WeightOp>(source)) {
    if (used)
      used->scale = weight.getEncoding().getRowBytes(used->scale);
    return used;
  }
  return used ? *used * codegen::getByteSize(getElementTypeOrSelf(argument))
              : codegen::getDenseBytes(argument);
}

} // namespace rlx::transforms
