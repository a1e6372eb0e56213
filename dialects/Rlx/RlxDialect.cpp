#include "dialects/Rlx/Rlx.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

#include "dialects/Rlx/Dialect.cpp.inc"
#include "dialects/Rlx/Enums.cpp.inc"
#include "dialects/Rlx/OpInterfaces.cpp.inc"
#include "dialects/Rlx/TypeInterfaces.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/Rlx/Attrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/Rlx/Types.cpp.inc"
#define GET_OP_CLASSES
#include "dialects/Rlx/Ops.cpp.inc"

using namespace mlir;

namespace rlx::graph {

namespace {

struct DimAliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute attribute, raw_ostream &name) const override {
    auto dim = dyn_cast<DimAttr>(attribute);
    if (!dim)
      return AliasResult::NoAlias;
    name << stringifyDim(dim.getValue());
    return AliasResult::FinalAlias;
  }
};

} // namespace

void RlxDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dialects/Rlx/Attrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "dialects/Rlx/Types.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "dialects/Rlx/Ops.cpp.inc"
      >();
  addInterfaces<DimAliases>();
}

LogicalResult RlxDialect::verifyOperationAttribute(Operation *op,
                                                   NamedAttribute attribute) {
  const StringRef name = attribute.getName();
  auto fields = dyn_cast<DictionaryAttr>(attribute.getValue());
  auto isBound = [](NamedAttribute field) {
    auto size = dyn_cast<IntegerAttr>(field.getValue());
    return symbolizeDim(field.getName().strref()) && size && size.getInt() > 0;
  };
  if (name == kBounds && !(fields && llvm::all_of(fields, isBound)))
    return op->emitOpError(
        "rlx.bounds must map dynamic dimensions to positive integers");
  if (name == kMaterialize && op->getNumResults() != 1)
    return op->emitOpError("rlx.materialize needs an op with one result");
  if (name == kPolicy && !fields)
    return op->emitOpError("rlx.policy must be a dictionary");
  if (name != kBounds && name != kMaterialize && name != kPolicy)
    return op->emitOpError("has the unknown attribute ") << name;
  return success();
}

RankedTensorType getDynamicTensorType(Dim dim, ArrayRef<int64_t> innerShape,
                                      Type element) {
  SmallVector<int64_t> shape{ShapedType::kDynamic};
  llvm::append_range(shape, innerShape);
  return RankedTensorType::get(shape, element,
                               DimAttr::get(element.getContext(), dim));
}

std::optional<Dim> getDynamicDim(Type type) {
  auto dim =
      dyn_cast_or_null<DimAttr>(cast<RankedTensorType>(type).getEncoding());
  return dim ? std::optional(dim.getValue()) : std::nullopt;
}

bool hasValidDynamicDim(Type type) {
  auto tensor = cast<RankedTensorType>(type);
  if (tensor.hasStaticShape())
    return !tensor.getEncoding();
  return tensor.getNumDynamicDims() == 1 && tensor.isDynamicDim(0) &&
         getDynamicDim(type);
}

ArrayRef<int64_t> getShape(Value tensor) {
  return cast<RankedTensorType>(tensor.getType()).getShape();
}

int64_t getStaticElementCount(Type type) {
  int64_t count = 1;
  for (int64_t size : cast<RankedTensorType>(type).getShape())
    count *= ShapedType::isDynamic(size) ? 1 : size;
  return count;
}

WeightOp findWeight(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value))
    if (auto fusion = dyn_cast<FusionOp>(argument.getOwner()->getParentOp()))
      value = fusion.getOperand(argument.getArgNumber());
  return value.getDefiningOp<WeightOp>();
}

SmallVector<int64_t> getDenseStrides(ArrayRef<int64_t> shape) {
  return computeSuffixProduct(shape);
}

Strided getBroadcastStrides(ArrayRef<int64_t> from, ArrayRef<int64_t> to) {
  Strided result{0, SmallVector<int64_t>(to.size() - from.size(), 0)};
  for (auto [size, stride] : llvm::zip(from, getDenseStrides(from)))
    result.strides.push_back(size == 1 ? 0 : stride);
  return result;
}

Strided getViewStrides(Operation *view) {
  if (auto op = dyn_cast<ViewOp>(view))
    return {static_cast<int64_t>(op.getOffset()),
            llvm::to_vector(op.getStrides())};
  auto op = cast<TransposeOp>(view);
  return {0, applyPermutation(getDenseStrides(getShape(op.getInput())),
                              op.getPerm())};
}

} // namespace rlx::graph
