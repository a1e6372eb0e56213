// Functions of f32 scalars or vectors that need no math library.
#pragma once

#include "lib/Codegen/Builder/Val.h"

namespace rlx::codegen {

Val abs(Val x);
Val sqrt(Val x);
// The next four may be off by a few ULP.
Val rsqrt(Val x);
Val reciprocal(Val x);
Val exp2(Val x);
Val exp(Val x);
/// Keeps its relative accuracy near 1.
Val log(Val x);
/// Accurate for the rotary angles of millions of positions.
Val sin(Val x);
Val cos(Val x);
/// Within 5e-7 of its value, and exactly 1 or -1 in the tails.
Val erf(Val x);

/// Adding this rounds a float below 2^22 to an integer, and leaves that integer
/// in the low bits.
constexpr double kRoundingBias = 0x1.8p23;

} // namespace rlx::codegen
