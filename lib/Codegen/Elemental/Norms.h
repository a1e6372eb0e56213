// A fusion holds a norm in one of two forms. For `rlx.rms_norm` and
// `rlx.layer_norm`, the schedule first calls `emitNormStatistics`. For
// `rlx.deferred_scale`, it reads the unscaled values, sums the squares of the
// `rlx.inverse_rms`'s input at the same indices, and scales its own result.
#pragma once

#include "lib/Codegen/Elemental/Elemental.h"

namespace rlx::codegen {

/// If `tensor` is an `rlx.deferred_scale`, its scale; else null.
graph::InverseRmsOp findDeferredScale(mlir::Value tensor);
/// If `tensor` is an `rlx.deferred_scale`, its input; else `tensor`.
mlir::Value getUnscaled(mlir::Value tensor);
Val computeInverseRms(graph::InverseRmsOp op, Val sumOfSquares);

/// Returns, in every thread, the sum of `term` over the block's row.
using RowReducer = llvm::function_ref<Val(llvm::function_ref<Val(Index)> term)>;
/// Computes the mean and the inverse RMS of each of the fusion's norms, in
/// passes of their own over the row, for `Elemental` to use.
void emitNormStatistics(Kernel &kernel, RowReducer sumRow);

} // namespace rlx::codegen
