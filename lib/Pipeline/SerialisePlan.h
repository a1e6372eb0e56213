#pragma once

#include "runtime/Format/Plan_generated.h"

#include "mlir/IR/BuiltinOps.h"

namespace rlx {

/// Converts a planned module to the artifact's plan. `entryOffsets` has each
/// kernel's offset in native code, and is empty for other formats.
fb::PlanT serialisePlan(mlir::ModuleOp module,
                        const llvm::StringMap<int64_t> &entryOffsets);

} // namespace rlx
