#pragma once

#include "lib/Codegen/GPU/KvHead.h"

namespace rlx::cuda {

/// The warpgroups that share their queries and divide the value dimensions,
/// because one cannot hold more than 256 in its accumulators.
inline int getValueSliceCount(const codegen::gpu::KvLayout &layout) {
  return codegen::ceilDiv(layout.paddedSize, 256);
}

} // namespace rlx::cuda
