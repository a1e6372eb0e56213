// When fusing an op into its consumers is legal, and when it is profitable.
#pragma once

#include "lib/Transforms/Fusion/FusionPlan.h"

namespace rlx::transforms {

/// The context in which `use`'s value is computed, given that of its user.
FusedUse getOperandUse(FusedUse userUse, mlir::OpOperand &use);

/// The 1/RMS scale can be deferred only through linear ops that keep the rows,
/// up to ops that apply it. `isFused` must hold for all of them.
bool canDeferScale(graph::RmsNormOp norm,
                   llvm::function_ref<bool(mlir::Operation *)> isFused);

/// Whether recomputing `op` costs its consumers only index arithmetic.
bool isFreeToClone(mlir::Operation *op, llvm::ArrayRef<FusedUse> uses);
/// For an op that only `group` uses: whether recomputing beats storing it.
bool isWorthCloning(mlir::Operation *op, const FusionGroup &group,
                    llvm::ArrayRef<FusedUse> uses);

} // namespace rlx::transforms
