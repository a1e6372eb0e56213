#include "lib/Codegen/Elemental/ScalarFunctions.h"

#include "lib/Codegen/Builder/Math.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace rlx::graph;

namespace rlx::codegen {
namespace {

/// Signed division that avoids the divisors that trap.
Val emitSignedDivide(Val a, Val b) {
  Val wouldTrap = equal(b, 0) | equal(b, -1);
  return select(wouldTrap, a * b,
                make<arith::DivSIOp>(a, select(wouldTrap, 1, b)).getResult());
}

} // namespace

Val emitActivation(Activation kind, Val x) {
  switch (kind) {
  case Activation::Silu:
    return x * reciprocal(1.0 + exp(-x));
  case Activation::Sigmoid:
    return reciprocal(1.0 + exp(-x));
  case Activation::Relu:
    return select(x < 0.0, 0.0, x);
  case Activation::Exp:
    return exp(x);
  case Activation::Log:
    return log(x);
  case Activation::Sqrt:
    return sqrt(x);
  case Activation::Neg:
    return -x;
  case Activation::Abs:
    return abs(x);
  case Activation::Sin:
    return sin(x);
  case Activation::Cos:
    return cos(x);
  case Activation::Tanh:
    return make<math::TanhOp>(x).getResult();
  case Activation::Erf:
    return erf(x);
  case Activation::Atan:
    return make<math::AtanOp>(x).getResult();
  case Activation::Floor:
    return make<math::FloorOp>(x).getResult();
  case Activation::Round:
    return make<math::RoundEvenOp>(x).getResult();
  }
  llvm_unreachable("every activation is handled");
}

Val emitBinary(Binary kind, Val a, Val b) {
  auto toZeroOrOne = [&](Val condition) {
    return select(condition, constant(a.getType(), 1),
                  constant(a.getType(), 0));
  };
  const int maxShift = 8 * getByteSize(a.getElementType()) - 1;
  switch (kind) {
  case Binary::Add:
    return a + b;
  case Binary::Sub:
    return a - b;
  case Binary::Mul:
    return a * b;
  case Binary::Div:
    return a.getElementType().isInteger() ? emitSignedDivide(a, b) : a / b;
  // Unlike `max` and `min`, these propagate a NaN.
  case Binary::Max:
    return select(equal(b, b), select(a < b, b, a), b);
  case Binary::Min:
    return select(equal(b, b), select(b < a, b, a), b);
  case Binary::Less:
    return toZeroOrOne(a < b);
  case Binary::LessEqual:
    return toZeroOrOne(a <= b);
  case Binary::Equal:
    return toZeroOrOne(equal(a, b));
  case Binary::Rem:
    return select(equal(b, 0), b, a - emitSignedDivide(a, b) * b);
  case Binary::And:
    return a & b;
  case Binary::Or:
    return a | b;
  case Binary::Xor:
    return a ^ b;
  case Binary::Shl:
    return a << (b & maxShift);
  case Binary::Shr:
    return shiftSigned(a, b & maxShift);
  }
  llvm_unreachable("every function is handled");
}

/// bf16 goes through integers, since few processors convert it themselves.
Val emitCast(Type element, Val x) {
  const int width = x.getWidth();
  if (x.getElementType().isBF16())
    x = bitcast(zeroExtend(bitcast(x, getIntType(16, width)), 32) << 16,
                f32(width));
  if (!element.isBF16())
    return convert(x, element);
  x = toFloat(x);
  Val bits = bitcast(x, i32(width));
  Val rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  return bitcast(convert(select(equal(x, x), rounded, 0x7fc0), getIntType(16)),
                 bf16(width));
}

} // namespace rlx::codegen
