// Values that are the same at every step move to `prepare`, which stores those
// that `main` uses.
#include "lib/Graph/Builder.h"
#include "lib/Transforms/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace rlx::graph;

namespace rlx::transforms {
namespace {

using OpSet = llvm::DenseSet<Operation *>;

/// Whether `op` transposes float weights that are then broadcast, or multiplied
/// by several rows in each batch. These are the filters of a grouped
/// convolution: few values, which are read very often.
bool reordersFilters(Operation *op) {
  WeightOp weight = findWeight(getViewSource(op->getOperand(0)));
  return isa<TransposeOp>(op) && weight && weight.getEncoding().isFloat() &&
         llvm::all_of(op->getUsers(), [&](Operation *user) {
           if (auto matmul = dyn_cast<MatMulOp>(user))
             return matmul.getRhs() == op->getResult(0) &&
                    getShape(matmul).size() == 3 && getShape(matmul)[1] > 1;
           return isa<BinaryOp>(user) &&
                  getStaticElementCount(user->getResult(0).getType()) >
                      getStaticElementCount(op->getResult(0).getType());
         });
}

/// Whether hoisting would only store a copy of something, or a larger one.
bool isCheaperToRecompute(Operation *op) {
  if (op->getNumOperands() == 0 || isa<ReshapeOp>(op) || isWideningCast(op))
    return true;
  return isView(op) && !reordersFilters(op) &&
         (findWeight(getViewSource(op->getOperand(0))) ||
          getStaticElementCount(op->getResult(0).getType()) >
              getStaticElementCount(op->getOperand(0).getType()));
}

OpSet findStepDependentOps(Block &main) {
  OpSet dependent;
  for (Operation &op : main.without_terminator())
    if (isa<InputOp, StateOp>(op) || !isPure(&op) ||
        llvm::any_of(op.getOperands(), [&](Value operand) {
          return dependent.contains(operand.getDefiningOp());
        }))
      dependent.insert(&op);
  return dependent;
}

} // namespace

LogicalResult hoistInvariants(Block &main, WeightPassContext &context) {
  OpSet inMain = findStepDependentOps(main), boundary, inPrepare;
  for (Operation &op : llvm::reverse(main)) {
    auto isUsedBy = [&](const OpSet &ops) {
      return llvm::any_of(op.getUsers(),
                          [&](Operation *user) { return ops.contains(user); });
    };
    if (!inMain.contains(&op) && isUsedBy(inMain))
      (isCheaperToRecompute(&op) ? inMain : boundary).insert(&op);
    if (boundary.contains(&op) || isUsedBy(inPrepare))
      inPrepare.insert(&op);
  }
  if (boundary.empty())
    return success();

  OpBuilder builder(main.getParentOp());
  Location location = main.getParentOp()->getLoc();
  auto prepare = func::FuncOp::create(builder, location, kPrepare,
                                      builder.getFunctionType({}, {}));
  builder.setInsertionPointToEnd(prepare.addEntryBlock());
  IRMapping copies;
  SmallVector<GlobalStoreOp> stores;
  SmallVector<Value> originals;
  for (Operation &op : main) {
    if (!inPrepare.contains(&op))
      continue;
    Value copy = builder.clone(op, copies)->getResult(0);
    if (!boundary.contains(&op))
      continue;
    stores.push_back(GlobalStoreOp::create(
        builder, op.getLoc(), "hoisted." + std::to_string(stores.size()),
        copy));
    originals.push_back(op.getResult(0));
  }
  func::ReturnOp::create(builder, location);
  for (auto [store, value] : llvm::zip(stores, originals)) {
    builder.setInsertionPointAfterValue(value);
    value.replaceAllUsesWith(GlobalLoadOp::create(
        builder, value.getLoc(), value.getType(), store.getName()));
  }
  eraseDeadOps(main);
  context.stats.hoisted += stores.size();
  return success();
}

} // namespace rlx::transforms
