// The blocks of a split-K or split-KV result store their partials in global
// memory, and the last to arrive merges them. No block waits for another.
#pragma once

#include "lib/Codegen/GPU/Warp.h"

namespace rlx::cuda {

using namespace codegen;
using namespace codegen::gpu;

/// Whether the other `blockCount` - 1 blocks have incremented `counter`, which
/// is then zero again. `Access::Coherent` loads see what they stored before.
inline Val isLastToArrive(Kernel &kernel, Val counter, Val blockCount) {
  Val previousCount = kernel.allocateShared(4);
  emitBlockBarrier();
  emitIf(equal(Thread().id, 0), [&] {
    store(make<kernel::AtomicIncOp>(counter, blockCount - 1).getResult(),
          previousCount);
  });
  emitBlockBarrier();
  return equal(load(i32(), previousCount), blockCount - 1);
}

} // namespace rlx::cuda
