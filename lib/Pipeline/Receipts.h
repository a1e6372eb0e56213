#pragma once

#include "mlir/IR/BuiltinOps.h"

#include <string>

namespace rlx {

/// A JSON array that says what each program of a planned module dispatches, and
/// why. Dispatches that differ only in their weights share a receipt.
std::string writeReceipts(mlir::ModuleOp module);

} // namespace rlx
