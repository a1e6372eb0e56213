#include "lib/Pipeline/Phases.h"

#include "lib/Pipeline/Variants.h"
#include "lib/Target/LLVM/KernelToLlvm.h"
#include "lib/Target/Passes.h"
#include "lib/Transforms/PassResources.h"
#include "lib/Transforms/Passes.h"

using namespace mlir;

namespace rlx {

constexpr Phase kGraphPhases[] = {
    {"fold-constants", &PassSwitches::fold},
    // Folding finds zeros, and a skipped weight need not be packed.
    {"skip-zero-matmuls", &PassSwitches::skip},
    // Blocks lie along the rows of the stored order, so that is chosen first.
    {"pack-matmuls"},
    {"pack-ternary", &PassSwitches::ternary},
    {"pack-q8", &PassSwitches::quant},
    // It evaluates a norm's weight, which hoisting may move out of `main`.
    {"detect-outliers"},
    {"unfold-weights", &PassSwitches::unfold},
    // Last, since it duplicates weight ops.
    {"hoist-invariants", &PassSwitches::hoist},
};

constexpr Phase kTargetPhases[] = {
    {.name = "specialise-programs", .takesTarget = true},
    {"drop-unused-rows"},
    // A route depends on the program's bounds, and decides what can be fused.
    {.name = "route-matmuls", .takesTarget = true},
    {.name = "fuse-ops", .takesTarget = true},
    {"defer-norm-scale"},
    {.name = "foresee-weights", .takesTarget = true},
    // A config depends on the whole fusion, its prefetches included.
    {.name = "select-kernel-configs", .takesTarget = true},
    {.name = "emit-kernels", .takesTarget = true},
    {"reuse-buffers"},
    // Reuse adds hazards between dispatches.
    {.name = "assign-concurrency-groups", .takesTarget = true},
};

ArrayRef<Phase> getGraphPhases() { return kGraphPhases; }

ArrayRef<Phase> getTargetPhases() { return kTargetPhases; }

void registerPasses() {
  static std::once_flag once;
  std::call_once(once, [] {
    transforms::registerPasses();
    registerTargetPasses();
  });
}

void registerDialects(DialectRegistry &registry) {
  registry.insert<graph::RlxDialect, plan::PlanDialect>();
  codegen::registerKernelDialects(registry);
  registry.addExtension(+[](MLIRContext *, graph::RlxDialect *dialect) {
    dialect->addInterface<transforms::PassResources>(
        +[](const std::string &target) {
          return selectVariants({&target, 1}).back();
        });
  });
}

} // namespace rlx
