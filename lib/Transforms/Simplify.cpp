#include "lib/Transforms/Simplify.h"

#include "lib/Graph/Builder.h"
#include "lib/Transforms/Passes.h"
#include "lib/Weights/Values.h"

using namespace mlir;
using namespace rlx::graph;

namespace rlx::transforms {
namespace {

/// The value of all of a weight's elements, if they are equal.
std::optional<Number> getSplatValue(const WeightData &weight) {
  if (weight.encoding->isInteger())
    return std::nullopt;
  std::optional<float> first;
  if (!allRowsSatisfy(weight, [&](int64_t row, std::span<const float> values) {
        if (row == 0)
          first = values[0];
        return llvm::all_of(values,
                            [&](float value) { return value == *first; });
      }))
    return std::nullopt;
  return Number{.real = *first};
}

class Simplifier {
public:
  Simplifier(const WeightStore &weights, bool skipsZeros)
      : weights(weights), skipsZeros(skipsZeros) {}

  void visit(Operation *op) {
    if (op->getNumResults() != 1)
      return;
    if (Value simpler = simplifyOp(op)) {
      op->getResult(0).replaceAllUsesWith(simpler);
      op->erase();
    } else if (auto weight = dyn_cast<WeightOp>(op)) {
      if (auto found = weights.find(weight.getName()); found != weights.end())
        if (auto value = getSplatValue(found->second))
          splats[weight] = *value;
    } else if (auto constant = dyn_cast<ConstantOp>(op)) {
      splats[constant] = getSplatValue(constant);
    }
  }

  int64_t skippedCount = 0;

private:
  bool isSplatEqualTo(Value tensor, int number) const {
    auto found = splats.find(tensor);
    return found != splats.end() && (getElementTypeOrSelf(tensor).isInteger()
                                         ? found->second.integer == number
                                         : found->second.real == number);
  }
  bool hasZeroOperand(Operation *op) const {
    return isSplatEqualTo(op->getOperand(0), 0) ||
           isSplatEqualTo(op->getOperand(1), 0);
  }

  Value createSplat(Operation *op, Number number) {
    Type type = op->getResult(0).getType();
    std::optional<float> value =
        toSplatValue(number, getElementTypeOrSelf(type));
    if (!value)
      return {};
    OpBuilder builder(op);
    Value constant = ConstantOp::create(builder, op->getLoc(), type,
                                        builder.getF32FloatAttr(*value));
    splats[constant] = number;
    return constant;
  }

  /// `operand` in the shape of the result.
  static Value broadcastOperand(BinaryOp op, Value operand) {
    if (operand.getType() == op.getType())
      return operand;
    if (!op.getType().hasStaticShape())
      return {};
    OpBuilder builder(op);
    return ViewOp::create(
        builder, op.getLoc(), op.getType(), operand, 0,
        getBroadcastStrides(getShape(operand), getShape(op)).strides);
  }

  Value simplifyOp(BinaryOp op) {
    Binary kind = op.getKind();
    if (kind == Binary::Mul && skipsZeros && hasZeroOperand(op))
      return createSplat(op, {.integer = 0});
    if (kind > Binary::Div)
      return {};
    int identity = kind == Binary::Mul || kind == Binary::Div;
    if (isSplatEqualTo(op.getRhs(), identity))
      return broadcastOperand(op, op.getLhs());
    if ((kind == Binary::Add || kind == Binary::Mul) &&
        isSplatEqualTo(op.getLhs(), identity))
      return broadcastOperand(op, op.getRhs());
    return {};
  }

  Value simplifyOp(Operation *op) {
    if (isa<MatMulOp>(op) && skipsZeros && hasZeroOperand(op)) {
      ++skippedCount;
      return createSplat(op, {.integer = 0});
    }
    auto isSplat = [&](Value operand) { return splats.contains(operand); };
    if (isView(op) && isSplat(op->getOperand(0))) {
      Number number = splats[op->getOperand(0)];
      // A weight remains a weight, since matmuls may still read it.
      if (!findWeight(getViewSource(op->getOperand(0))))
        return createSplat(op, number);
      splats[op->getResult(0)] = number;
    }
    if (op->hasTrait<Elementwise>() && llvm::all_of(op->getOperands(), isSplat))
      return createSplat(
          op, evaluateElement(
                  op, llvm::map_to_vector(op->getOperands(), [&](Value value) {
                    return splats[value];
                  })));
    auto binary = dyn_cast<BinaryOp>(op);
    return binary ? simplifyOp(binary) : Value();
  }

  const WeightStore &weights;
  bool skipsZeros;
  llvm::DenseMap<Value, Number> splats;
};

} // namespace

void eraseDeadOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isOpTriviallyDead(&op))
      op.erase();
}

int64_t simplify(Block &block, const WeightStore &weights, bool skipsZeros) {
  eraseDeadOps(block);
  Simplifier simplifier(weights, skipsZeros);
  for (Operation &op : llvm::make_early_inc_range(block))
    simplifier.visit(&op);
  eraseDeadOps(block);
  return simplifier.skippedCount;
}

LogicalResult skipZeroMatMuls(Block &main, WeightPassContext &context) {
  context.stats.skipped_zero_matmuls +=
      simplify(main, context.weights, /*skipsZeros=*/true);
  return success();
}

} // namespace rlx::transforms
