// How mma and wgmma spread a 16 x K by K x 8 matmul over a warp's registers.
// With g = lane / 4, t = lane % 4 and E elements in a register, element e of
// register r is
//
// A[g + 8 * (r % 2)][(r / 2) * 4E + t * E + e] B[r * 4E + t * E + e][g] C[g + 8
// * (r / 2)][2 * t + r % 2]
#pragma once

#include "test/Support/Emulator/Instructions/Halves.h"

namespace rlx::emulator {

template <typename Format>
struct HalfElements {
  using Value = float;
  static constexpr unsigned kCount = 2;
  static float get(U32 word, unsigned e) {
    return Format::widen(word >> 16 * e);
  }
};

struct Tf32Elements {
  using Value = float;
  static constexpr unsigned kCount = 1;
  static float get(U32 word, unsigned) {
    return std::bit_cast<float>(word & 0xFFFF'E000);
  }
};

template <typename Byte>
struct ByteElements {
  /// Unsigned, so that sums wrap as they do on the device.
  using Value = U32;
  static constexpr unsigned kCount = 4;
  static U32 get(U32 word, unsigned e) {
    return static_cast<U32>(+static_cast<Byte>(word >> 8 * e));
  }
};

/// A register's elements in lane order: eight rows of A, or eight columns of B,
/// by 4E along K.
template <typename Elements>
using Panel =
    std::array<typename Elements::Value, kLaneCount * Elements::kCount>;

template <typename Elements>
Panel<Elements> unpack(const Row &row) {
  Panel<Elements> panel;
  for (unsigned lane = 0; lane < kLaneCount; ++lane)
    for (unsigned e = 0; e < Elements::kCount; ++e)
      panel[lane * Elements::kCount + e] = Elements::get(row[lane], e);
  return panel;
}

/// Adds A times B to the four rows at `c`. A has two panels for each of B's.
template <typename A, typename B, size_t Steps>
void multiplyTile(const std::array<Panel<A>, 2 * Steps> &a,
                  const std::array<Panel<B>, Steps> &b, Row *c) {
  using Value = typename A::Value;
  using Columns [[gnu::vector_size(8 * sizeof(Value))]] = Value;
  constexpr unsigned kKPerStep = 4 * A::kCount;
  Columns rowsOfB[Steps][kKPerStep];
  for (unsigned step = 0; step < Steps; ++step)
    for (unsigned k = 0; k < kKPerStep; ++k)
      for (unsigned column = 0; column < 8; ++column)
        rowsOfB[step][k][column] = b[step][column * kKPerStep + k];
  for (unsigned half = 0; half < 2; ++half) {
    Columns accumulators[8] = {};
    for (unsigned step = 0; step < Steps; ++step)
      for (unsigned k = 0; k < kKPerStep; ++k)
#pragma GCC unroll 8
        for (unsigned g = 0; g < 8; ++g)
          accumulators[g] +=
              a[2 * step + half][g * kKPerStep + k] * rowsOfB[step][k];
    const auto flat =
        std::bit_cast<std::array<Value, 2 * kLaneCount>>(accumulators);
    for (unsigned odd = 0; odd < 2; ++odd) {
      Row *row = c + 2 * half + odd;
      for (unsigned lane = 0; lane < kLaneCount; ++lane)
        writeLane(row, lane, readLane<Value>(row, lane) + flat[2 * lane + odd]);
    }
  }
}

} // namespace rlx::emulator
