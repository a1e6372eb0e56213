#pragma once

#include "runtime/CUDA/Kernels.h"

namespace rlx::cuda {

/// Creates a queue with its own stream. The arguments must outlive it.
std::unique_ptr<Queue> createQueue(const Gpu &gpu, const Kernels &kernels,
                                   const fb::PlanT &plan,
                                   const LoadOptions &options);

} // namespace rlx::cuda
