#pragma once

#include "runtime/CUDA/Gpu.h"
#include "runtime/Core/Device.h"

namespace rlx::cuda {

/// A target's code on the GPU.
class Kernels {
public:
  /// Loads the cubin if the GPU and the driver accept it, else the PTX.
  Kernels(const Gpu &gpu, const Device &device, const Log &log);

  /// The driver loads a kernel lazily, so a run pays only for those that it
  /// uses. Needs a `Scope`.
  Function getFunction(const fb::KernelT &kernel) const;

private:
  const Gpu &gpu;
  Owned<Module> module;
};

/// Whether a GPU of `capability` runs `variant`, from its cubin or its PTX.
bool canRun(std::string_view variant, int capability);

} // namespace rlx::cuda
