// Activations and other element-wise functions, composed of primitive ops.
#pragma once

#include "lib/Graph/Builder.h"

namespace rlx::graph {

using ActivationFunction = Tensor (*)(Tensor);
/// Looks up an activation by its name in RLX. Null if there is none.
ActivationFunction findActivation(llvm::StringRef name);

Tensor silu(Tensor x);
Tensor sigmoid(Tensor x);
/// The tanh approximation of GELU.
Tensor geluTanh(Tensor x);
Tensor squaredRelu(Tensor x);
/// log(1 + e^x), with an absolute error of one f32 ulp of 1.
Tensor softplus(Tensor x);
/// cap * tanh(x / cap)
Tensor softcap(Tensor x, double cap);
Tensor hardSigmoid(Tensor x, double slope, double offset);

/// x * factor, with no op if `factor` is 1.
Tensor scale(Tensor x, double factor);
Tensor absolute(Tensor x);
inline Tensor logicalNot(Tensor x) { return equal(x, 0); }
Tensor power(Tensor base, Tensor exponent);
/// The result has the sign of the dividend.
Tensor remainder(Tensor a, Tensor b);
Tensor atan2(Tensor y, Tensor x);
/// A null bound is not applied. NaN propagates.
Tensor clamp(Tensor x, Tensor low, Tensor high);

} // namespace rlx::graph
