// Checks and prints kernels that `legalise-for-metal` has rewritten.
#pragma once

#include "dialects/Kernel/Kernel.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace rlx::metal {

/// A pipeline that needs many registers may refuse more threads than this.
constexpr int kMaxThreadCount = 256;
constexpr int kMaxSharedBytes = 32 << 10;
constexpr int kMaxArgumentCount = 31;

/// The first of Metal's limits that a kernel violates; empty if there is none.
std::string findViolation(mlir::func::FuncOp kernel);

/// The kernels must be legal and violate no limit.
std::string printMsl(mlir::ModuleOp kernels);

/// The MSL name of a type; empty if it has none.
std::string getTypeName(mlir::Type type);
/// Whether the printer has a template for an op with these types.
bool canPrint(mlir::Operation *op);

} // namespace rlx::metal
