// The 16-bit floats. Narrowing rounds to nearest even.
#pragma once

#include "test/Support/Emulator/Instructions/Lanewise.h"

#include <cmath>

namespace rlx::emulator {

struct Half {
  static constexpr const char *kSuffix = ".f16";
  static float widen(U16 bits) { return std::bit_cast<_Float16>(bits); }
  static U16 narrow(float value) {
    return std::bit_cast<U16>(static_cast<_Float16>(value));
  }
};

struct BFloat16 {
  static constexpr const char *kSuffix = ".bf16";
  static float widen(U16 bits) { return std::bit_cast<float>(U32{bits} << 16); }
  static U16 narrow(float value) {
    const U32 bits = std::bit_cast<U32>(value);
    return std::isnan(value) ? 0x7FFF
                             : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
  }
};

inline U32 packHalves(U16 low, U16 high) { return low | U32{high} << 16; }

/// A subnormal becomes a zero of the same sign.
inline float flushToZero(float value) {
  return std::abs(value) < 0x1p-126F ? std::copysign(0.0F, value) : value;
}

/// Clamps to [0, 1], with NaN giving 0.
template <typename T>
T saturate(T value) {
  return value > 0 ? std::min<T>(value, 1) : 0;
}

} // namespace rlx::emulator
