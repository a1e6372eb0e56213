// The vector widths at which loops call `Elemental`.
#include "lib/Codegen/Elemental/Elemental.h"

#include <numeric>

using namespace mlir;
using namespace rlx::graph;

namespace rlx::codegen {

int getVectorWidth(int64_t size, int maxWidth) {
  return std::gcd<int64_t>(size, maxWidth);
}

int getLoopVectorWidth(Value result, int laneCount) {
  int64_t size = getRowSize(result);
  if (getDynamicDim(result) || size == 1)
    return getVectorWidth(size, laneCount);
  for (Operation &op : *result.getParentBlock()) {
    // The other ops would split a wider vector again, and unroll each part.
    if (isa<BinaryOp, SelectOp>(op) &&
        llvm::all_of(op.getOperands(), [&](Value operand) {
          return getShape(operand) == getShape(op.getResult(0));
        }))
      continue;
    if (isa<ConcatOp>(op))
      for (Value input : op.getOperands())
        size = std::gcd(size, getShape(input).back());
    if (isa<BinaryOp, SelectOp, ViewOp, TransposeOp, ReduceOp, MatMulOp>(op) &&
        !getShape(op.getResult(0)).empty() &&
        getStaticElementCount(op.getResult(0).getType()) >=
            getStaticElementCount(result.getType()))
      size = std::gcd(size, getShape(op.getResult(0)).back());
    // Each element of the left operand is then loaded once for several vectors.
    if (isa<MatMulOp>(op) && laneCount > 4)
      laneCount = 64;
  }
  return getVectorWidth(size, laneCount);
}

int getUnalignedWidth(int64_t size, int laneCount) {
  // A GPU would load each unaligned value separately.
  return laneCount > 4
             ? std::min<int>(llvm::bit_floor<uint32_t>(size), laneCount)
             : 1;
}

int64_t estimateLoopWork(Value result) {
  int64_t work = 1;
  for (Operation &op : *result.getParentBlock())
    if (auto reduction = dyn_cast<ReduceOp>(op))
      work += getShape(reduction.getInput())[reduction.getAxis()];
    else if (isa<MatMulOp>(op))
      work += getShape(op.getOperand(0)).back() / 8;
  return work;
}

} // namespace rlx::codegen
