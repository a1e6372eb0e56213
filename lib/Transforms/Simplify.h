#pragma once

#include "dialects/Rlx/Rlx.h"
#include "lib/Weights/WeightStore.h"

namespace rlx::transforms {

/// Removes the ops that splat operands make trivial, such as x + 0, and then
/// dead ops. With `skipsZeros`, multiplying by zero gives zero, which holds for
/// finite values. Returns the number of matmuls that this removed.
int64_t simplify(mlir::Block &block, const WeightStore &weights,
                 bool skipsZeros);

} // namespace rlx::transforms
