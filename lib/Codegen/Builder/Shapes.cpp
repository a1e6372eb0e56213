#include "lib/Codegen/Builder/Shapes.h"

#include "lib/Codegen/Builder/Val.h"
#include "runtime/Format/Panels.h"
#include "runtime/Format/Step.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;
using rlx::graph::Dim;

namespace rlx::codegen {

Extent getRowExtent(Value tensor, int divisor) {
  const std::optional<Dim> dim = graph::getDynamicDim(tensor);
  if (dim == Dim::Positions) {
    assert(step::kPageTokens % divisor == 0);
    return Extent(Symbol::SequencePages) * (step::kPageTokens / divisor);
  }
  if (dim)
    return {dim == Dim::Tokens ? Symbol::Tokens : Symbol::Outputs, divisor};
  ArrayRef<int64_t> shape = graph::getShape(tensor);
  return ceilDiv(shape.size() > 1 ? shape.front() : 1, divisor);
}

int64_t getMaxRowCount(Value tensor) {
  const std::optional<Dim> dim = graph::getDynamicDim(tensor);
  if (!dim)
    return graph::getShape(tensor).front();
  auto bounds = tensor.getParentRegion()
                    ->getParentOfType<func::FuncOp>()
                    ->getAttrOfType<DictionaryAttr>(graph::kBounds);
  auto bound = bounds ? bounds.getAs<IntegerAttr>(stringifyDim(*dim)) : nullptr;
  return bound ? bound.getInt() : kUnbounded;
}

int64_t getRowSize(Value tensor) {
  Extent rows = getRowExtent(tensor);
  return graph::getStaticElementCount(tensor.getType()) /
         (rows.factors.empty() ? rows.scale : 1);
}

Extent getDenseBytes(Value tensor) {
  return getRowExtent(tensor) *
         (getRowSize(tensor) * getByteSize(getElementTypeOrSelf(tensor)));
}

int64_t getStoredBytes(graph::WeightOp weight) {
  ArrayRef<int64_t> shape = graph::getShape(weight);
  const int64_t columnCount = shape.empty() ? 1 : shape.back();
  PanelLayout layout{&weight.getEncoding(),
                     graph::getStaticElementCount(weight.getType()) /
                         columnCount,
                     columnCount};
  return layout.getStoredBytes(weight.getPanels());
}

} // namespace rlx::codegen
