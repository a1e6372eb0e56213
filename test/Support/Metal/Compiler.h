// Compiles MSL for the host with clang, under the sanitisers.
#pragma once

#include "test/Support/Metal/Threadgroup.h"

#include <map>
#include <vector>

namespace rlx::emulator {

struct Kernel {
  std::string name;
  Entry entry = nullptr;
  /// For each slot, whether it is a `constant` number rather than a pointer.
  std::vector<bool> isScalar;
  bool hasThreadgroupMemory = false;
};

/// Throws `Error` with the compiler's message. The code is never unloaded.
std::map<std::string, Kernel> compileKernels(const std::string &source);

} // namespace rlx::emulator
