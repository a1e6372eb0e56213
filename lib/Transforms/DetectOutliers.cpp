#include "lib/Graph/Evaluate.h"
#include "lib/Transforms/Passes.h"

#include <cmath>

using namespace mlir;
using namespace rlx::graph;

namespace rlx::transforms {
namespace {

/// A column this many times larger than the typical one leaves the others in
/// its block five of their eight bits.
constexpr float kOutlierRatio = 8;

/// The norm that produces `value`, through a bias and a selection of rows; or
/// null.
Norm findProducingNorm(Value value) {
  while (isa_and_nonnull<BinaryOp, GatherOp, ReshapeOp, ConcatOp>(
      value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value.getDefiningOp<Norm>();
}

bool hasOutliers(const Numbers &gamma) {
  auto magnitudes = llvm::map_to_vector(gamma, [](Number weight) {
    return std::isnan(weight.real) ? 0 : std::abs(weight.real);
  });
  llvm::sort(magnitudes);
  return magnitudes.back() > kOutlierRatio * magnitudes[magnitudes.size() / 2];
}

} // namespace

LogicalResult detectOutliers(Block &main, WeightPassContext &context) {
  auto matmuls = llvm::to_vector(main.getOps<DequantMatMulOp>());
  if (matmuls.empty() ||
      getDynamicDim(matmuls.back().getResult()) != Dim::Outputs)
    return success();
  DequantMatMulOp head = matmuls.back();
  if (Norm norm = findProducingNorm(head.getInput()))
    if (std::optional<Numbers> gamma =
            evaluate(norm.getGamma(), context.weights))
      head.setOutliers(hasOutliers(*gamma));
  return success();
}

} // namespace rlx::transforms
