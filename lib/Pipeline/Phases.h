// The passes, in the order in which `bake` runs them.
#pragma once

#include "lib/Transforms/WeightPassContext.h"

#include "mlir/IR/DialectRegistry.h"

namespace rlx {

struct Phase {
  /// The name of its pass.
  llvm::StringLiteral name;
  /// Null for a phase that always runs.
  bool PassSwitches::*isEnabled = nullptr;
  /// Whether the pass has the options `target` and `tune`.
  bool takesTarget = false;
};

/// These run once.
llvm::ArrayRef<Phase> getGraphPhases();
/// These run for each variant, and are followed by its back end's lowering.
llvm::ArrayRef<Phase> getTargetPhases();

/// Adds every pass to MLIR's registry. It may be called again.
void registerPasses();
/// Adds the dialects, and the passes' `PassResources`.
void registerDialects(mlir::DialectRegistry &registry);

} // namespace rlx
