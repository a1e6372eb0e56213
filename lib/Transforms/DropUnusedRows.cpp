// After the last layer has mixed its tokens, only the rows whose logits are
// requested matter. Moving their gather up saves a prompt most of one layer.
#include "lib/Routing/Policy.h"
#include "lib/Transforms/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace rlx::graph;

namespace rlx::transforms {
namespace {

bool hasTokenRows(Value value) {
  return isa<RankedTensorType>(value.getType()) &&
         getDynamicDim(value) == Dim::Tokens;
}

bool isRowWiseOverTokens(Operation *op) {
  return op->hasTrait<RowWise>() && hasTokenRows(op->getResult(0));
}

void hoistGather(GatherOp gather) {
  llvm::SetVector<Operation *> moved;
  for (Operation &op : llvm::reverse(*gather->getBlock()))
    if (isRowWiseOverTokens(&op) && !op.use_empty() &&
        llvm::all_of(op.getUsers(), [&](Operation *user) {
          return user == gather || moved.contains(user);
        }))
      moved.insert(&op);
  // No kernel gathers rows of expert assignments.
  auto needsGatheredAssignments = [&](Value operand) {
    return isa<AssignmentType>(getElementTypeOrSelf(operand)) &&
           !moved.contains(operand.getDefiningOp());
  };
  if (llvm::none_of(moved, llvm::IsaPred<WeightMatMul>) ||
      llvm::any_of(moved, [&](Operation *op) {
        return llvm::any_of(op->getOperands(), needsGatheredAssignments);
      }))
    return;

  OpBuilder builder(gather);
  IRMapping gathered;
  for (Operation *op : llvm::reverse(moved)) {
    for (Value operand : op->getOperands())
      if (hasTokenRows(operand) && !gathered.contains(operand))
        gathered.map(operand, GatherOp::create(builder, gather.getLoc(),
                                               operand, gather.getIndices())
                                  .getResult());
    Value result = builder.clone(*op, gathered)->getResult(0);
    result.setType(getDynamicTensorType(Dim::Outputs,
                                        getShape(result).drop_front(),
                                        getElementTypeOrSelf(result)));
  }
  gather.replaceAllUsesWith(gathered.lookup(gather.getTable()));
}

} // namespace

LogicalResult dropUnusedRows(ModuleOp module) {
  // It would move the last attention to another kernel in some steps.
  if (getPolicy(module).batchInvariant)
    return success();
  for (auto function : module.getOps<func::FuncOp>()) {
    for (GatherOp gather : llvm::to_vector(function.getOps<GatherOp>()))
      if (getDynamicDim(gather.getType()) == Dim::Outputs &&
          hasTokenRows(gather.getTable()) &&
          codegen::getMaxRowCount(gather) <
              codegen::getMaxRowCount(gather.getTable()))
        hoistGather(gather);
    eraseDeadOps(function.front());
  }
  return success();
}

} // namespace rlx::transforms
