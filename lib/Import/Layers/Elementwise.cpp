#include "lib/Import/Layers/Elementwise.h"

#include "llvm/ADT/StringSwitch.h"

#include <cmath>
#include <numbers>

using namespace mlir;

namespace rlx::graph {
namespace {

using enum Activation;

template <Activation kind>
Tensor applyPrimitive(Tensor x) {
  return apply(kind, x);
}

Tensor negative(Tensor x) { return x.isInteger() ? 0 - x : apply(Neg, x); }
Tensor sign(Tensor x) { return less(0, x) - less(x, 0); }
Tensor truncate(Tensor x) { return sign(x) * apply(Floor, absolute(x)); }

Tensor gelu(Tensor x) {
  return 0.5 * x * (1 + apply(Erf, x * (1 / std::numbers::sqrt2)));
}

/// Below -4, where `softplus` loses relative accuracy, takes the series of
/// log(1 + e^x) instead.
Tensor softplusWithAccurateTail(Tensor x) {
  Tensor e = apply(Exp, x);
  return select(less(x, -4), e * (1 - e * (0.5 - e * (1. / 3))), softplus(x));
}

} // namespace

Tensor silu(Tensor x) { return apply(Silu, x); }
Tensor sigmoid(Tensor x) { return apply(Sigmoid, x); }

Tensor geluTanh(Tensor x) {
  // (1 + tanh(y)) / 2 is sigmoid(2y).
  const double slope = 2 * std::sqrt(2 / std::numbers::pi);
  return x * sigmoid(x * (x * x * (slope * 0.044715) + slope));
}

Tensor squaredRelu(Tensor x) {
  Tensor positive = apply(Relu, x);
  return positive * positive;
}

Tensor softplus(Tensor x) {
  // sigmoid(|x|) is in [0.5, 1], so nothing overflows.
  Tensor remainder = negative(apply(Log, sigmoid(absolute(x))));
  return apply(Relu, x) + remainder;
}

Tensor softcap(Tensor x, double cap) {
  return scale(apply(Tanh, scale(x, 1 / cap)), cap);
}

Tensor scale(Tensor x, double factor) { return factor == 1 ? x : x * factor; }

Tensor absolute(Tensor x) {
  return x.isInteger() ? maximum(x, 0 - x) : apply(Abs, x);
}

ActivationFunction findActivation(StringRef name) {
  return llvm::StringSwitch<ActivationFunction>(name)
      .Case("Silu", applyPrimitive<Silu>)
      .Case("Sigmoid", applyPrimitive<Sigmoid>)
      .Case("Tanh", applyPrimitive<Tanh>)
      .Case("Exp", applyPrimitive<Exp>)
      .Case("Log", applyPrimitive<Log>)
      .Case("Sqrt", applyPrimitive<Sqrt>)
      .Case("Sin", applyPrimitive<Sin>)
      .Case("Cos", applyPrimitive<Cos>)
      .Case("Atan", applyPrimitive<Atan>)
      .Case("Erf", applyPrimitive<Erf>)
      .Case("Round", applyPrimitive<Round>)
      .Case("Floor", applyPrimitive<Floor>)
      .Case("Neg", negative)
      .Case("Abs", absolute)
      .Case("Sign", sign)
      .Case("Gelu", gelu)
      .Case("GeluApprox", geluTanh)
      .Case("Softplus", softplusWithAccurateTail)
      .Case("Relu",
            [](Tensor x) {
              return x.isInteger() ? maximum(x, 0) : apply(Relu, x);
            })
      .Case("Rsqrt", [](Tensor x) { return 1 / apply(Sqrt, x); })
      .Case("Recip", [](Tensor x) { return 1 / x; })
      .Case("Tan", [](Tensor x) { return apply(Sin, x) / apply(Cos, x); })
      .Case("Ceil",
            [](Tensor x) { return negative(apply(Floor, negative(x))); })
      .Case("Elu",
            [](Tensor x) { return select(less(x, 0), apply(Exp, x) - 1, x); })
      .Case("HardSigmoid", [](Tensor x) { return hardSigmoid(x, 1. / 6, 0.5); })
      .Case("HardSwish",
            [](Tensor x) { return x * hardSigmoid(x, 1. / 6, 0.5); })
      .Case(
          "Mish",
          [](Tensor x) { return x * apply(Tanh, softplusWithAccurateTail(x)); })
      .Case("Softsign", [](Tensor x) { return x / (1 + absolute(x)); })
      .Case("LogSigmoid",
            [](Tensor x) {
              return negative(softplusWithAccurateTail(negative(x)));
            })
      .Default(nullptr);
}

Tensor power(Tensor base, Tensor exponent) {
  Builder &builder = base.getBuilder();
  const Shape shape = broadcastShape(base.getShape(), exponent.getShape());
  if (base.isInteger() && !exponent.isInteger())
    return convert(
        apply(Round, power(convert(base, exponent.getElementType()), exponent)),
        base.getElementType());
  exponent = convert(exponent, base.getElementType());
  if (base.isInteger()) {
    // Above exponent 63 only bases -1, 0 and 1 fit, and parity decides those.
    Tensor bits = minimum(exponent, (exponent & 1) + 62);
    Tensor result = base.createScalar(1), square = base;
    for (int bit = 0; bit < 6; ++bit, square = square * square)
      result = select(bits >> bit & 1, result * square, result);
    return select(less(exponent, 0) & less(1, absolute(base)),
                  base.createScalar(0), result);
  }
  if (auto constant = exponent.getElementCount() == 1
                          ? evaluate(exponent, builder.weights)
                          : std::nullopt) {
    float number = constant->front().real;
    if (std::abs(number) == 0.5)
      return expand(number > 0 ? apply(Sqrt, base) : 1 / apply(Sqrt, base),
                    shape);
    if (number == std::floor(number) && std::abs(number) <= 8 && number != 0) {
      Tensor result = base;
      for (int factor = 1; factor < std::abs(static_cast<int>(number));
           ++factor)
        result = result * base;
      return expand(number > 0 ? result : 1 / result, shape);
    }
  }
  Tensor magnitude = apply(Exp, exponent * apply(Log, absolute(base)));
  Tensor half = exponent * 0.5;
  Tensor negativeBasePower = select(
      equal(apply(Floor, exponent), exponent),
      select(equal(apply(Floor, half), half), magnitude, negative(magnitude)),
      base.createScalar(NAN));
  return select(equal(exponent, 0) + equal(base, 1), base.createScalar(1),
                select(less(base, 0), negativeBasePower, magnitude));
}

Tensor remainder(Tensor a, Tensor b) {
  if (a.isInteger())
    return a % b;
  Tensor divisor = absolute(b), dividend = absolute(a);
  Tensor result = dividend - truncate(dividend / divisor) * divisor;
  // The quotient may have rounded up to an integer.
  result = select(less(result, 0), result + divisor, result);
  return select(less(dividend, divisor), a, sign(a) * result);
}

Tensor atan2(Tensor y, Tensor x) {
  constexpr double kPi = std::numbers::pi;
  Tensor halfTurn =
      select(less(y, 0), y.createScalar(-kPi), y.createScalar(kPi));
  return select(equal(x, 0), sign(y) * (kPi / 2),
                apply(Atan, y / x) + less(x, 0) * halfTurn);
}

Tensor hardSigmoid(Tensor x, double slope, double offset) {
  return clamp(x * slope + offset, x.createScalar(0), x.createScalar(1));
}

Tensor clamp(Tensor x, Tensor low, Tensor high) {
  if (low)
    x = select(less(x, low), low, x);
  return high ? select(less(high, x), high, x) : x;
}

} // namespace rlx::graph
