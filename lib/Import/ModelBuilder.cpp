#include "lib/Import/ModelBuilder.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

namespace rlx::graph {

ModelBuilder::ModelBuilder(MLIRContext &context, ImportedModel &model)
    : Builder(&context, model.weights), model(model) {
  context.loadDialect<RlxDialect, func::FuncDialect>();
  model.graph = ModuleOp::create(getLoc());
}

void ModelBuilder::beginEntryPoint(StringRef name) {
  require(!model.graph->lookupSymbol(name),
          "two entry points have the name '{}'", name);
  setInsertionPointToEnd(model.graph->getBody());
  auto function = func::FuncOp::create(*this, name, getFunctionType({}, {}));
  setInsertionPointToEnd(function.addEntryBlock());
}

void ModelBuilder::endEntryPoint() {
  if (outputNames.empty())
    fail({.hint = "export the model again"}, "it has no outputs");
  func::ReturnOp::create(*this);
  inputs.clear();
  weightOps.clear();
  outputNames.clear();
}

void ModelBuilder::setLocation(StringRef name) {
  setLoc(NameLoc::get(getStringAttr(name)));
}

Tensor ModelBuilder::getInput(StringRef name, RankedTensorType type) {
  Tensor &input = inputs[name];
  if (!input) {
    setLocation(name);
    input = make<InputOp>(type, name);
  }
  return input;
}

Tensor ModelBuilder::getWeight(const std::string &name, WeightData data) {
  Tensor &weight = weightOps[name];
  if (!weight) {
    setLocation(name);
    weight = createWeightOp(
        name, weights.try_emplace(name, std::move(data)).first->second);
  }
  return weight;
}

void ModelBuilder::addOutput(StringRef name, Tensor value) {
  require(outputNames.insert(name).second, "two outputs have the name '{}'",
          name);
  if (value.getElementCount() > 0)
    OutputOp::create(*this, name, value);
}

} // namespace rlx::graph
