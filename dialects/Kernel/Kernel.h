#pragma once

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "dialects/Kernel/Dialect.h.inc"
#include "dialects/Kernel/Enums.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/Kernel/Types.h.inc"
#define GET_OP_CLASSES
#include "dialects/Kernel/Ops.h.inc"

namespace rlx::kernel {

// Integer attributes of a kernel's function.
constexpr llvm::StringLiteral kThreads = "kernel.threads";
constexpr llvm::StringLiteral kSharedBytes = "kernel.shared_bytes";
constexpr llvm::StringLiteral kMinBlocksPerSm = "kernel.min_blocks_per_sm";
constexpr llvm::StringLiteral kHash = "kernel.hash";

/// One of those attributes, or 0 if it is absent.
int64_t getIntAttribute(mlir::Operation *function, llvm::StringRef name);

} // namespace rlx::kernel
