// The queries and the results of CUDA's attention kernels.
#pragma once

#include "lib/Codegen/GPU/KvHead.h"

namespace rlx::cuda {

using namespace codegen;

/// The four lanes of a group load `size` dimensions of a query, from
/// `firstColumn` on. Entry i is a lane's 8 from 32i + 8t on, as scaled f16.
Vals loadQuery(Kernel &kernel, graph::PagedAttentionOp op, Val token, Val head,
               Val firstColumn, int64_t size);

/// Four dimensions of a head's result, from `column` on. Those past the head's
/// size are dropped.
struct OutputVector {
  Val token, head, column;
};
/// Starts the loads of the fusion's epilogue.
void preloadOutput(Elemental &elemental, graph::PagedAttentionOp op,
                   const OutputVector &vector);
/// Runs the fusion's epilogue, or packs, and stores.
void storeOutput(Kernel &kernel, Elemental &elemental,
                 graph::PagedAttentionOp op, const OutputVector &vector,
                 Val vec4);

} // namespace rlx::cuda
