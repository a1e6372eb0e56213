// Folds and canonicalisation patterns. Folding that reads weights is the pass
// `fold-constants`.
#include "dialects/Rlx/Rlx.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;

namespace rlx::graph {

OpFoldResult CastOp::fold(FoldAdaptor) {
  return getInput().getType() == getType() ? getInput() : OpFoldResult();
}

OpFoldResult ReshapeOp::fold(FoldAdaptor) {
  if (getInput().getType() == getType())
    return getInput();
  auto producer = getInput().getDefiningOp<ReshapeOp>();
  if (!producer)
    return {};
  getInputMutable().assign(producer.getInput());
  return getResult();
}

OpFoldResult TransposeOp::fold(FoldAdaptor) {
  return isIdentityPermutation(getPerm()) ? getInput() : OpFoldResult();
}

/// Composes two transposes.
LogicalResult TransposeOp::canonicalize(TransposeOp op,
                                        PatternRewriter &rewriter) {
  auto producer = op.getInput().getDefiningOp<TransposeOp>();
  if (!producer)
    return failure();
  rewriter.replaceOpWithNewOp<TransposeOp>(
      op, producer.getInput(),
      applyPermutation(producer.getPerm(), op.getPerm()));
  return success();
}

} // namespace rlx::graph
