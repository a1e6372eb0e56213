#pragma once

#include "test/Support/Emulator/Kernel.h"

#include <string_view>

namespace rlx::emulator {

struct Module {
  /// 90 for sm_90 and sm_90a.
  int architecture = 0;
  std::vector<Kernel> kernels;
};

/// Fails with `InvalidPtx`, naming the line, on whatever cannot be executed.
Module parseModule(std::string_view ptx);

} // namespace rlx::emulator
