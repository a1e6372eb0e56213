#include "tools/rlxc-opt/TestPasses.h"

#include "lib/Transforms/PassResources.h"
#include "lib/Weights/Values.h"

#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace rlx {
namespace {

/// IR in text form has no weight bytes. This gives each f32 weight with the
/// attribute `test.values = array<f32: ...>` those values, repeated.
struct FillWeightsPass : PassWrapper<FillWeightsPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(FillWeightsPass)

  StringRef getArgument() const override { return "test-fill-weights"; }
  StringRef getDescription() const override {
    return "Give f32 weights the values of their test.values attribute";
  }

  void runOnOperation() override {
    getOperation().walk([&](graph::WeightOp weight) {
      auto pattern = dyn_cast_or_null<DenseF32ArrayAttr>(
          weight->removeAttr("test.values"));
      if (!pattern || pattern.empty() ||
          weight.getEncoding().element != Element::F32)
        return;
      std::vector<float> values(graph::getStaticElementCount(weight.getType()));
      for (auto [index, value] : llvm::enumerate(values))
        value = pattern[index % pattern.size()];
      transforms::PassResources::get(&getContext())
          .getWeightContext()
          .weights[weight.getName().str()] =
          createOwnedWeight(weight.getEncoding(), graph::getShape(weight),
                            std::as_bytes(std::span(values)));
    });
  }
};

} // namespace

void registerTestPasses() { PassRegistration<FillWeightsPass>(); }

} // namespace rlx
