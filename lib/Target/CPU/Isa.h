// What the schedules and the lowering need to know about an instruction set.
#pragma once

#include "dialects/Kernel/Kernel.h"
#include "runtime/Format/Panels.h"

namespace rlx::cpu {

/// Schedules work on vectors with one word for each row of a panel, which fill
/// a cache line. Lowering splits them into registers.
constexpr int kLanes = kPanelRows;
constexpr int kVectorBytes = 4 * kLanes;

struct Isa {
  /// As runtime/CPU/Features.cpp knows it.
  std::string_view name;
  const char *triple;
  const char *processor;
  const char *features;
  /// The 32-bit lanes of a register.
  int registerLanes;
  /// The accumulator vectors that an inner loop can keep in registers.
  int accumulatorCount;
  /// Its int8 dot product.
  kernel::Dot byteDot;
};

constexpr Isa kIsas[] = {{"x86-64-v3", "x86_64-unknown-linux-gnu", "x86-64-v3",
                          "", 8, 6, kernel::Dot::U8Pairs},
                         {"x86-64-v4-vnni", "x86_64-unknown-linux-gnu",
                          "x86-64-v4", "+avx512vnni", 16, 12, kernel::Dot::U8},
                         // macOS reserves x18.
                         {"aarch64-dot", "aarch64-unknown-linux-gnu", "generic",
                          "+neon,+dotprod,+reserve-x18", 4, 6,
                          kernel::Dot::S8}};

} // namespace rlx::cpu
