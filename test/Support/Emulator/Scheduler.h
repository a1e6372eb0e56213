#pragma once

#include "test/Support/Emulator/Kernel.h"
#include "test/Support/Emulator/Memory.h"

namespace rlx::emulator {

using Dimensions = std::array<std::uint32_t, 3>;

inline std::uint64_t getVolume(const Dimensions &size) {
  return std::uint64_t{size[0]} * size[1] * size[2];
}

struct Launch {
  const Kernel *kernel;
  Dimensions grid;
  Dimensions block;
  std::uint32_t sharedBytes;
  std::vector<std::byte> parameters;
  /// Programmatic stream serialisation: it may start while earlier kernels run.
  bool isDependent;
};

/// Runs blocks sequentially, and each warp until it blocks. `isReversed`
/// reverses both orders.
void execute(Launch &launch, Memory &memory, bool isReversed);

} // namespace rlx::emulator
