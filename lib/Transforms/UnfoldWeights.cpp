#include "lib/Graph/Builder.h"
#include "lib/Transforms/Passes.h"

using namespace mlir;
using namespace rlx::graph;

namespace rlx::transforms {

LogicalResult unfoldWeights(Block &main, WeightPassContext &context) {
  llvm::DenseSet<StringAttr> names;
  for (WeightOp weight : main.getOps<WeightOp>()) {
    Shape shape(getShape(weight));
    if (auto columnCount = weight.getUnpaddedColumns())
      shape.back() = *columnCount;
    if (weight.getPanels())
      std::swap(shape[0], shape[1]);
    weight.setTableShape(shape);
    names.insert(weight.getNameAttr());
  }
  context.stats.weights_unfolded = names.size();
  return success();
}

} // namespace rlx::transforms
