// How much of each weight and state a fusion uses, for profiles.
#pragma once

#include "lib/Codegen/Builder/Kernel.h"

namespace rlx::transforms {

/// An upper bound of the bytes that a step uses of a fusion's argument, which
/// `kernelCount` of its kernels take. Nothing for an activation, and for a
/// weight that is used whole.
std::optional<plan::Extent> getUsedBytes(mlir::BlockArgument argument,
                                         int kernelCount);

} // namespace rlx::transforms
