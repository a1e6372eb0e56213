// Wraps each transformation in the pass that Passes.td declares.
#include "lib/Transforms/Passes.h"

#include "lib/Transforms/PassResources.h"

#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace rlx::transforms {

#define GEN_PASS_DECL
#include "lib/Transforms/Passes.h.inc"

#define GEN_PASS_DEF_ASSIGNCONCURRENCYGROUPS
#define GEN_PASS_DEF_DEFERNORMSCALE
#define GEN_PASS_DEF_DETECTOUTLIERS
#define GEN_PASS_DEF_DROPUNUSEDROWS
#define GEN_PASS_DEF_EMITKERNELS
#define GEN_PASS_DEF_FOLDCONSTANTS
#define GEN_PASS_DEF_FUSEOPS
#define GEN_PASS_DEF_HOISTINVARIANTS
#define GEN_PASS_DEF_PACKMATMULS
#define GEN_PASS_DEF_PACKQ8
#define GEN_PASS_DEF_PACKTERNARY
#define GEN_PASS_DEF_PREFETCHWEIGHTS
#define GEN_PASS_DEF_REUSEBUFFERS
#define GEN_PASS_DEF_ROUTEMATMULS
#define GEN_PASS_DEF_SELECTKERNELCONFIGS
#define GEN_PASS_DEF_SKIPZEROMATMULS
#define GEN_PASS_DEF_SPECIALISEPROGRAMS
#define GEN_PASS_DEF_UNFOLDWEIGHTS
#define GEN_PASS_REGISTRATION
#include "lib/Transforms/Passes.h.inc"

namespace {

/// Calls `transform` with the arguments that it takes.
template <typename Base, auto transform>
struct FunctionPass : Base {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    // It holds the `PassResources`.
    registry.insert<graph::RlxDialect>();
  }

  void runOnOperation() override {
    // An exception must not unwind through MLIR's frames.
    try {
      if (failed(apply(this->getOperation())))
        this->signalPassFailure();
    } catch (const Error &error) {
      this->getOperation().emitError(error.what());
      this->signalPassFailure();
    }
  }

  LogicalResult apply(ModuleOp module) {
    PassResources &resources = PassResources::get(module.getContext());
    if constexpr (std::is_invocable_v<decltype(transform), ModuleOp>) {
      return transform(module);
    } else if constexpr (std::is_invocable_v<decltype(transform), ModuleOp,
                                             const Backend &>) {
      return transform(module,
                       *resources.createBackend(this->target, *this->tuning));
    } else {
      auto main = module.lookupSymbol<func::FuncOp>(graph::kMain);
      if (!main || main.empty())
        return module.emitError("the graph has no function named main");
      return transform(main.front(), resources.getWeightContext());
    }
  }
};

#define DEFINE_PASS(Name, transform)                                           \
  struct Name##Pass : FunctionPass<impl::Name##Base<Name##Pass>, transform> {  \
    using FunctionPass::FunctionPass;                                          \
  }

DEFINE_PASS(FoldConstants, foldConstants);
DEFINE_PASS(SkipZeroMatMuls, skipZeroMatMuls);
DEFINE_PASS(PackMatMuls, packMatMuls);
DEFINE_PASS(PackTernary, packTernaryWeights);
DEFINE_PASS(PackQ8, packQ8Weights);
DEFINE_PASS(DetectOutliers, detectOutliers);
DEFINE_PASS(UnfoldWeights, unfoldWeights);
DEFINE_PASS(HoistInvariants, hoistInvariants);
DEFINE_PASS(SpecialisePrograms, specialisePrograms);
DEFINE_PASS(DropUnusedRows, dropUnusedRows);
DEFINE_PASS(RouteMatMuls, routeMatMuls);
DEFINE_PASS(FuseOps, fuseOps);
DEFINE_PASS(DeferNormScale, deferNormScale);
DEFINE_PASS(PrefetchWeights, prefetchWeights);
DEFINE_PASS(SelectKernelConfigs, selectKernelConfigs);
DEFINE_PASS(EmitKernels, emitKernels);
DEFINE_PASS(ReuseBuffers, reuseBuffers);
DEFINE_PASS(AssignConcurrencyGroups, assignConcurrencyGroups);

#undef DEFINE_PASS

} // namespace

void registerPasses() { registerTransformPasses(); }

} // namespace rlx::transforms
