#include "lib/Codegen/Builder/Math.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <numbers>

using namespace mlir;

namespace rlx::codegen {
namespace {

/// sin(x + quarters * pi / 2)
Val computeShiftedSine(Val x, int quadrantShift) {
  Val biased = fma(x, 2 / std::numbers::pi, kRoundingBias);
  Val quadrantCount = biased - kRoundingBias;
  // pi / 2 in three floats, so that the remainder keeps its precision.
  long double residual = std::numbers::pi_v<long double> / 2;
  for (int part = 0; part < 3; ++part) {
    auto term = static_cast<float>(residual);
    x = fma(quadrantCount, -term, x);
    residual -= term;
  }
  Val square = x * x;
  Val sine = 1.0, cosine = 1.0;
  for (int n = 10; n > 0; n -= 2) {
    sine = fma(square * (-1.0 / (n * (n + 1))), sine, 1.0);
    cosine = fma(square * (-1.0 / (n * (n - 1))), cosine, 1.0);
  }
  Val quadrant = bitcast(biased, i32(x.getWidth())) + quadrantShift;
  Val result = select(equal(quadrant & 1, 0), sine * x, cosine);
  return select(equal(quadrant & 2, 0), result, -result);
}

} // namespace

Val abs(Val x) { return make<math::AbsFOp>(x).getResult(); }
Val sqrt(Val x) { return make<math::SqrtOp>(x).getResult(); }
Val rsqrt(Val x) { return make<math::RsqrtOp>(x).getResult(); }
Val exp2(Val x) { return make<math::Exp2Op>(x).getResult(); }
Val exp(Val x) { return exp2(x * std::numbers::log2e); }
Val log(Val x) { return make<math::LogOp>(x).getResult(); }
Val sin(Val x) { return computeShiftedSine(x, 0); }
Val cos(Val x) { return computeShiftedSine(x, 1); }

Val erf(Val x) {
  // A minimax fit of erf(x) / x as a ratio of polynomials in x^2, up to 3.9.
  Val square = x * x;
  auto evaluatePolynomial = [&](std::initializer_list<double> terms) {
    Val sum;
    for (double term : terms)
      sum = sum ? fma(sum, square, term) : Val(term);
    return sum;
  };
  Val ratio =
      evaluatePolynomial({2.0150118e-08, -1.963243e-06, 0.00014058672,
                          0.0036316186, 0.050342724, 0.19816555, 1.1283791}) /
      evaluatePolynomial({0.0009404315, 0.014206469, 0.114274, 0.5089514, 1});
  return select(square > 3.8 * 3.8, select(x < 0.0, -1.0, 1.0), x * ratio);
}

Val reciprocal(Val x) {
  return make<arith::DivFOp>(constant(x.getType(), 1), x,
                             arith::FastMathFlags::afn)
      .getResult();
}

} // namespace rlx::codegen
