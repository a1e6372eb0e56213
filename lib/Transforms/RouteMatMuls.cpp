#include "lib/Transforms/Passes.h"

using namespace mlir;
using namespace rlx::graph;

namespace rlx::transforms {
namespace {

/// Splits a reducing matmul into a grouped matmul, which it returns, and a sum.
WeightMatMul splitReduction(GroupedMatMulReduceOp op) {
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  auto grouped =
      GroupedMatMulOp::create(builder, op->getOperands(), op->getAttrs());
  auto sum = ReduceOp::create(builder, Binary::Add, grouped, 1);
  op.replaceAllUsesWith(
      ReshapeOp::create(builder, op.getType(), sum).getResult());
  op.erase();
  return grouped;
}

class MatMulRouter {
public:
  explicit MatMulRouter(const Backend &backend) : backend(backend) {}

  void route(WeightMatMul matmul) {
    codegen::RouteChoice choice = backend.selectRoute(matmul);
    if (matmul.reducesExperts() && !choice.canReduceExperts)
      matmul = splitReduction(cast<GroupedMatMulReduceOp>(matmul));
    ImplicitLocOpBuilder builder(matmul.getLoc(), matmul);
    if (Value assignments = matmul.getAssignments()) {
      choice.reason = choice.groupSize > 1 ? "tokens past expert.threshold"
                                           : "tokens within expert.threshold";
      if (choice.groupSize > 1)
        matmul->replaceUsesOfWith(
            assignments, getSorted(builder, assignments, choice.groupSize));
    }
    matmul.setRoute(choice.route);
    matmul.setRouteReason(choice.reason);
    if (choice.materialized)
      choice.materialized.getDefiningOp()->setAttr(kMaterialize,
                                                   builder.getUnitAttr());
    if (choice.inputLayout)
      matmul.getInputMutable().assign(
          getPacked(builder, matmul, choice.inputLayout));
  }

private:
  static RankedTensorType withElementType(Value tensor, Type element) {
    return RankedTensorType::Builder(cast<RankedTensorType>(tensor.getType()))
        .setElementType(element);
  }

  Value getSorted(ImplicitLocOpBuilder &builder, Value assignments,
                  int groupSize) {
    const int64_t expertCount =
        cast<AssignmentType>(getElementTypeOrSelf(assignments))
            .getExpertCount();
    Value &result = sorted[{assignments, groupSize}];
    if (!result)
      result = MoeSortTokensOp::create(
          builder,
          withElementType(assignments, builder.getType<AssignmentType>(
                                           expertCount, groupSize)),
          assignments);
    return result;
  }

  Value getPacked(ImplicitLocOpBuilder &builder, WeightMatMul matmul,
                  Attribute layout) {
    Value &result =
        packed[{matmul.getInput(), matmul.getAssignments(), layout}];
    if (!result)
      result = PackActivationsOp::create(
          builder,
          withElementType(matmul.getInput(),
                          builder.getType<PackedType>(layout)),
          matmul.getInput(), matmul.getAssignments());
    return result;
  }

  const Backend &backend;
  llvm::DenseMap<std::tuple<Value, Value, Attribute>, Value> packed;
  llvm::DenseMap<std::pair<Value, int>, Value> sorted;
};

} // namespace

LogicalResult routeMatMuls(ModuleOp module, const Backend &backend) {
  MatMulRouter router(backend);
  module.walk([&](WeightMatMul matmul) { router.route(matmul); });
  return success();
}

} // namespace rlx::transforms
