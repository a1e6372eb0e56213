// Constant evaluation of ops whose operands are weights and constants.
#pragma once

#include "dialects/Rlx/Rlx.h"
#include "lib/Weights/WeightStore.h"

namespace rlx::graph {

/// The tensor's element type selects the member.
union Number {
  float real;
  int64_t integer;
};
using Numbers = std::vector<Number>;

/// Whether `op` can be evaluated, in bounded time and memory, if its operands
/// can.
bool canEvaluate(mlir::Operation *op, const WeightStore &weights);

/// Empty if `value` depends on an op that cannot be evaluated.
std::optional<Numbers> evaluate(mlir::Value value, const WeightStore &weights);

/// Applies an element-wise op to one element of each operand.
Number evaluateElement(mlir::Operation *op, llvm::ArrayRef<Number> operands);
Number getSplatValue(ConstantOp constant);
/// `number` as the f32 of an `rlx.constant`, if that is exact.
std::optional<float> toSplatValue(Number number, mlir::Type element);

} // namespace rlx::graph
