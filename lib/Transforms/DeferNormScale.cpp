#include "lib/Transforms/Fusion/FusionHeuristics.h"
#include "lib/Transforms/Passes.h"

using namespace mlir;
using namespace rlx::graph;

namespace rlx::transforms {

/// Inserts an `rlx.deferred_scale` before each op that applies it, following
/// `unscaled` through the reshapes and ropes in between.
static void insertDeferredScales(Value unscaled, Value scale) {
  auto appliesScale = [](OpOperand &use) {
    return use.getOwner()->hasTrait<AppliesDeferredScale>();
  };
  for (OpOperand &use : unscaled.getUses())
    if (!appliesScale(use))
      insertDeferredScales(use.getOwner()->getResult(0), scale);
  if (llvm::none_of(unscaled.getUses(), appliesScale))
    return;
  OpBuilder builder(unscaled.getContext());
  builder.setInsertionPointAfterValue(unscaled);
  unscaled.replaceUsesWithIf(
      DeferredScaleOp::create(builder, unscaled.getLoc(), unscaled, scale),
      appliesScale);
}

LogicalResult deferNormScale(ModuleOp module) {
  module.walk([](FusionOp fusion) {
    for (RmsNormOp norm : llvm::to_vector(fusion.getOps<RmsNormOp>())) {
      if (!canDeferScale(norm, [](Operation *) { return true; }))
        continue;
      ImplicitLocOpBuilder builder(norm.getLoc(), norm);
      Value scale =
          InverseRmsOp::create(builder, norm.getInput(), norm.getEpsAttr());
      Value unscaled = BinaryOp::create(builder, Binary::Mul, norm.getInput(),
                                        norm.getGamma());
      norm.replaceAllUsesWith(unscaled);
      norm.erase();
      insertDeferredScales(unscaled, scale);
    }
  });
  return success();
}

} // namespace rlx::transforms
