#include "lib/Graph/Builder.h"
#include "lib/Transforms/Fusion/FusionPlan.h"
#include "lib/Transforms/Passes.h"

using namespace mlir;
using namespace rlx::graph;

namespace rlx::transforms {

/// A sink names the memory of a fusion's result, whatever its shape. So each
/// needs a value that is computed, and that no other sink has.
static void giveSinksDistinctValues(Block &block) {
  llvm::DenseSet<Value> stored;
  for (Operation &op : block) {
    if (!op.hasTrait<Sink>())
      continue;
    Value value = op.getOperand(0);
    if (!getDynamicDim(value))
      value = getReshapeSource(value);
    OpBuilder builder(&op);
    if (value.getDefiningOp()->hasTrait<Source>() ||
        !stored.insert(value).second)
      value = ReshapeOp::create(builder, op.getLoc(), value.getType(), value);
    op.setOperand(0, value);
  }
}

LogicalResult fuseOps(ModuleOp module, const Backend &backend) {
  for (auto function : module.getOps<func::FuncOp>()) {
    Block &block = function.front();
    eraseDeadOps(block);
    for (Operation &op : block.without_terminator())
      if (!op.hasTrait<Source>() && !op.hasTrait<Sink>() &&
          !op.hasTrait<Elemental>() && !isa<FusionRoot>(op))
        return op.emitOpError(
            "cannot be fused: it is neither elemental nor a fusion root");
    giveSinksDistinctValues(block);
    eraseDeadOps(block);
    FusionPlan plan = analyzeFusions(block, backend);
    outlineFusions(block, plan);
  }
  return success();
}

} // namespace rlx::transforms
