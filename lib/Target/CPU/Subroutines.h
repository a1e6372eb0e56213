// Unrolled loops dominate compile time, and many kernels have the same ones.
// Such a loop is outlined into one function that they all call.
#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace rlx::cpu {

constexpr llvm::StringLiteral kSubroutinePrefix = "subroutine.";

/// Builds `body` in a region that will be outlined.
void emitSubroutine(llvm::function_ref<void()> body);

/// Replaces each of those regions by a call. Equal ones share their function.
void outlineSubroutines(mlir::ModuleOp kernels);

} // namespace rlx::cpu
