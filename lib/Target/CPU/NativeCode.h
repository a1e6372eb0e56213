#pragma once

#include "lib/Target/CPU/Isa.h"
#include "lib/Target/CPU/Link.h"

#include "mlir/IR/BuiltinOps.h"

namespace rlx::cpu {

/// Compiles the result of `convert-kernel-to-llvm`. Throws `Error`.
Blob generateNativeCode(mlir::ModuleOp kernels, const Isa &isa);

} // namespace rlx::cpu
