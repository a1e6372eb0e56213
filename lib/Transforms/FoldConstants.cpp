// A value that depends only on weights becomes a weight, unless it is larger
// than they are: that is left to hoisting. Views are not folded, since they
// cost nothing and keep a weight under its own name.
#include "lib/Graph/Builder.h"
#include "lib/Transforms/Passes.h"
#include "lib/Transforms/Simplify.h"

#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;
using namespace rlx::graph;

namespace rlx::transforms {
namespace {

/// A value this small is always worth storing.
constexpr int64_t kSmallElementCount = 1024;

struct ConstantInfo {
  /// The total size of the weights that it depends on, and the first named one.
  int64_t sourceElementCount = 0;
  StringAttr name;
  bool isUsed = false;
};

llvm::DenseMap<Operation *, ConstantInfo>
findConstants(Block &block, const WeightStore &weights) {
  llvm::DenseMap<Operation *, ConstantInfo> constants;
  for (Operation &op : block) {
    if (!canEvaluate(&op, weights) ||
        !llvm::all_of(op.getOperands(), [&](Value operand) {
          return constants.contains(operand.getDefiningOp());
        }))
      continue;
    ConstantInfo info;
    if (auto weight = dyn_cast<WeightOp>(op))
      info = {getStaticElementCount(weight.getType()),
              weight.getAnonymous() ? nullptr : weight.getNameAttr()};
    for (Value operand : op.getOperands()) {
      const ConstantInfo &other = constants[operand.getDefiningOp()];
      info.sourceElementCount = std::min<int64_t>(
          info.sourceElementCount + other.sourceElementCount, INT32_MAX);
      info.name = info.name ? info.name : other.name;
    }
    constants[&op] = info;
  }
  return constants;
}

int64_t foldToWeights(Block &block, WeightStore &weights) {
  auto constants = findConstants(block, weights);
  SmallVector<Operation *> roots;
  for (Operation &op : llvm::reverse(block)) {
    auto found = constants.find(&op);
    if (found != constants.end() && !found->second.isUsed)
      continue;
    if (found != constants.end() && op.getNumOperands() > 0 && !isView(&op) &&
        !isWideningCast(&op) &&
        getStaticElementCount(op.getResult(0).getType()) <=
            std::max(found->second.sourceElementCount, kSmallElementCount)) {
      roots.push_back(&op);
      continue;
    }
    for (Value operand : op.getOperands())
      if (auto other = constants.find(operand.getDefiningOp());
          other != constants.end())
        other->second.isUsed = true;
  }

  graph::Builder builder(block.getParent()->getContext(), weights);
  for (Operation *op : llvm::reverse(roots)) {
    Value value = op->getResult(0);
    StringAttr name = constants[op].name;
    builder.setInsertionPoint(op);
    builder.setLoc(op->getLoc());
    value.replaceAllUsesWith(builder.createLiteral(
        name ? name.str() + ".folded" : "folded", getShape(value),
        getElementTypeOrSelf(value), *evaluate(value, weights)));
  }
  return roots.size();
}

/// Only anonymous weights are merged: a named one keeps its entry in the weight
/// table.
void mergeEqualWeights(Block &block, const WeightStore &weights) {
  llvm::DenseMap<std::tuple<Type, Attribute, StringRef>, Value> first;
  for (WeightOp weight : block.getOps<WeightOp>()) {
    auto found = weights.find(weight.getName());
    if (!weight.getAnonymous() || found == weights.end() ||
        found->second.derive)
      continue;
    std::span<const std::byte> bytes = found->second.bytes;
    StringRef text(reinterpret_cast<const char *>(bytes.data()), bytes.size());
    auto [entry, isNew] = first.try_emplace(
        {weight.getType(), weight.getEncodingAttr(), text}, weight);
    if (!isNew)
      weight.replaceAllUsesWith(entry->second);
  }
}

/// Applies the dialect's folds and canonicalisation patterns.
LogicalResult canonicalize(Block &block) {
  MLIRContext *context = block.getParent()->getContext();
  RewritePatternSet patterns(context);
  for (RegisteredOperationName op : context->getRegisteredOperationsByDialect(
           RlxDialect::getDialectNamespace()))
    op.getCanonicalizationPatterns(patterns, context);
  return applyPatternsGreedily(
      *block.getParent(), std::move(patterns),
      GreedyRewriteConfig()
          .setUseTopDownTraversal()
          .setRegionSimplificationLevel(GreedySimplifyRegionLevel::Disabled));
}

} // namespace

bool isWideningCast(Operation *op) {
  auto getBitWidth = [](Value value) {
    return getElementTypeOrSelf(value).getIntOrFloatBitWidth();
  };
  auto cast = dyn_cast<CastOp>(op);
  return cast && getBitWidth(cast) > getBitWidth(cast.getInput()) &&
         getViewSource(cast.getInput()).getDefiningOp()->hasTrait<Source>();
}

LogicalResult foldConstants(Block &main, WeightPassContext &context) {
  eraseDeadOps(main);
  context.folded += foldToWeights(main, context.weights);
  simplify(main, context.weights, /*skipsZeros=*/false);
  if (failed(canonicalize(main)))
    return main.getParentOp()->emitError("canonicalisation did not converge");
  mergeEqualWeights(main, context.weights);
  IRRewriter rewriter(main.getParent()->getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, main.getParentOp());
  eraseDeadOps(main);
  return success();
}

} // namespace rlx::transforms
