// A weight that is the right side of a matmul is stored as [N, K] in panels. It
// is stored once, so its other users get a view that undoes that order.
#include "lib/Graph/Builder.h"
#include "lib/Transforms/Passes.h"
#include "lib/Weights/Values.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace rlx::graph;

namespace rlx::transforms {
namespace {

/// How a weight becomes [N, K]: a reshape, an optional transpose, and another
/// reshape.
struct Arrangement {
  Shape transposeInputShape;
  Shape perm;
  Shape matrix;

  bool operator==(const Arrangement &) const = default;
};

std::pair<WeightOp, Arrangement> findArrangement(Tensor rhs) {
  Value value = transpose(rhs, {1, 0});
  Arrangement arrangement{.matrix = Shape(getShape(value))};
  value = getReshapeSource(value);
  if (auto op = value.getDefiningOp<TransposeOp>()) {
    value = op.getInput();
    arrangement.transposeInputShape = Shape(getShape(value));
    arrangement.perm = Shape(op.getPerm());
    value = getReshapeSource(value);
  }
  return {findWeight(value), arrangement};
}

/// Returns null if the weight cannot be stored in that order.
WeightOp storeInPanels(WeightOp weight, const Arrangement &arrangement,
                       graph::Builder &builder) {
  const auto &[transposeInputShape, perm, matrix] = arrangement;
  if (perm.empty() && getShape(weight) == Sizes(matrix)) {
    weight.setPanels(true);
    return weight;
  }
  if (!weight.getEncoding().isFloat())
    return nullptr;
  Shape transposedShape = applyPermutation(transposeInputShape, perm);
  if (auto found = builder.weights.find(weight.getName());
      found != builder.weights.end()) {
    WeightData &data = found->second;
    if (!perm.empty())
      data = createStridedView(
          data, Sizes(transposedShape),
          Sizes(applyPermutation(getDenseStrides(transposeInputShape), perm)),
          matrix[0]);
    data.shape = Sizes(matrix);
  }
  builder.setInsertionPoint(weight);
  auto stored = cast<WeightOp>(builder.clone(*weight));
  stored.getResult().setType(
      builder.getTensorType(matrix, builder.getF32Type()));
  stored.setPanels(true);
  Tensor original(builder, stored);
  if (!perm.empty())
    original = transpose(reshape(original, transposedShape),
                         invertPermutationVector(perm));
  weight.replaceAllUsesWith(Value(reshape(original, getShape(weight))));
  return stored;
}

} // namespace

LogicalResult packMatMuls(Block &main, WeightPassContext &context) {
  llvm::DenseMap<StringAttr, WeightOp> named;
  for (WeightOp weight : main.getOps<WeightOp>())
    if (auto [first, isNew] = named.try_emplace(weight.getNameAttr(), weight);
        !isNew)
      weight.replaceAllUsesWith(first->second.getResult());
  eraseDeadOps(main);

  graph::Builder builder(main.getParent()->getContext(), context.weights);
  SmallVector<std::tuple<MatMulOp, WeightOp, Arrangement>> matmuls;
  for (MatMulOp matmul : main.getOps<MatMulOp>()) {
    if (getShape(matmul).size() != 2 ||
        !findWeight(getViewSource(matmul.getRhs())))
      continue;
    builder.setInsertionPoint(matmul);
    if (auto [weight, arrangement] =
            findArrangement({builder, matmul.getRhs()});
        weight)
      matmuls.emplace_back(matmul, weight, arrangement);
  }

  // A weight's first matmul decides its order.
  llvm::DenseMap<Operation *, std::pair<WeightOp, Arrangement>> chosen;
  for (auto &[matmul, weight, arrangement] : matmuls) {
    builder.setLoc(matmul.getLoc());
    auto &[stored, order] = chosen[weight];
    if (!stored) {
      stored = storeInPanels(weight, arrangement, builder);
      order = arrangement;
    }
    if (!stored || order != arrangement)
      continue;
    builder.setInsertionPoint(matmul);
    matmul.replaceAllUsesWith(Value(
        builder.make<DequantMatMulOp>(matmul.getLhs(), stored.getResult())));
  }
  eraseDeadOps(main);
  return success();
}

} // namespace rlx::transforms
