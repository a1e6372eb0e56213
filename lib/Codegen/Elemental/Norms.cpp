#include "lib/Codegen/Elemental/Norms.h"

#include "lib/Codegen/Builder/Math.h"

using namespace mlir;
using namespace rlx::graph;

namespace rlx::codegen {

static Val computeInverseRms(Value input, const APFloat &eps,
                             Val sumOfSquares) {
  return rsqrt(
      fma(sumOfSquares, 1.0 / getShape(input).back(), eps.convertToFloat()));
}

InverseRmsOp findDeferredScale(Value tensor) {
  auto scaled = tensor.getDefiningOp<DeferredScaleOp>();
  return scaled ? scaled.getScale().getDefiningOp<InverseRmsOp>() : nullptr;
}

Value getUnscaled(Value tensor) {
  auto scaled = tensor.getDefiningOp<DeferredScaleOp>();
  return scaled ? scaled.getInput() : tensor;
}

Val computeInverseRms(InverseRmsOp op, Val sumOfSquares) {
  return computeInverseRms(op.getInput(), op.getEps(), sumOfSquares);
}

void emitNormStatistics(Kernel &kernel, RowReducer sumRow) {
  for (Norm norm : kernel.fusion.getOps<Norm>()) {
    Val mean;
    auto computeCentered = [&](Index index) {
      Val x = Elemental(kernel).compute(norm.getInput(), index);
      return mean ? x - mean : x;
    };
    if (isa<LayerNormOp>(norm))
      mean = sumRow(computeCentered) * (1.0 / getShape(norm).back());
    Val sumOfSquares = sumRow([&](Index index) {
      Val x = computeCentered(index);
      return x * x;
    });
    kernel.normStatistics[norm] = {
        computeInverseRms(norm.getInput(), norm.getEps(), sumOfSquares), mean};
  }
}

} // namespace rlx::codegen
