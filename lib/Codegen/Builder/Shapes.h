// Kernels see a tensor as rows: its first dimension, by the others flattened. A
// static vector or scalar is one row.
#pragma once

#include "dialects/Plan/Plan.h"
#include "dialects/Rlx/Rlx.h"

namespace rlx::codegen {

using plan::Extent;
using plan::Symbol;

constexpr int64_t kUnbounded = std::numeric_limits<int32_t>::max();
/// The prompt length for which prefill schedules are optimised.
constexpr int kTypicalPromptLength = 512;

/// The row count divided by `divisor`, rounded up.
Extent getRowExtent(mlir::Value tensor, int divisor = 1);
/// The upper bound of the first dimension in the enclosing program.
int64_t getMaxRowCount(mlir::Value tensor);
int64_t getRowSize(mlir::Value tensor);
/// The size of the tensor, dense and row-major.
Extent getDenseBytes(mlir::Value tensor);
/// The size of a weight in the artifact.
int64_t getStoredBytes(graph::WeightOp weight);

} // namespace rlx::codegen
