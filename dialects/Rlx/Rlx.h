#pragma once

#include "runtime/Format/Encoding.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "dialects/Rlx/Dialect.h.inc"
#include "dialects/Rlx/Enums.h.inc"

namespace rlx::graph {

/// Each element of the result depends on a few elements of the operands, so the
/// op can be computed inside its consumer.
template <typename Op>
class Elemental : public mlir::OpTrait::TraitBase<Op, Elemental> {};

/// Those elements are at the result's own index, so the op can also be computed
/// inside its producer.
template <typename Op>
class Elementwise : public mlir::OpTrait::TraitBase<Op, Elementwise> {};

/// Each dynamic row of the result depends only on the same row of the operands.
template <typename Op>
class RowWise : public mlir::OpTrait::TraitBase<Op, RowWise> {};

/// The op names memory that the graph reads, and computes nothing.
template <typename Op>
class Source : public mlir::OpTrait::TraitBase<Op, Source> {};

/// The op names the memory of its operand, and computes nothing.
template <typename Op>
class Sink : public mlir::OpTrait::TraitBase<Op, Sink> {};

/// The op's kernels accept an `rlx.deferred_scale` as an operand.
template <typename Op>
class AppliesDeferredScale
    : public mlir::OpTrait::TraitBase<Op, AppliesDeferredScale> {};

/// Implements the `FusionRoot` interface.
template <FusionKind kind>
struct HasFusionKind {
  template <typename Op>
  struct Impl : mlir::OpTrait::TraitBase<Op, Impl> {
    FusionKind getFusionKind() { return kind; }
  };
};

/// The functions of a graph: `main` runs at each step, `prepare` once before.
constexpr llvm::StringLiteral kMain = "main";
constexpr llvm::StringLiteral kPrepare = "prepare";

// The discardable attributes, which RlxBase.td describes.
constexpr llvm::StringLiteral kBounds = "rlx.bounds";
constexpr llvm::StringLiteral kMaterialize = "rlx.materialize";
constexpr llvm::StringLiteral kPolicy = "rlx.policy";

/// A tensor of [`dim`, `innerShape`...].
mlir::RankedTensorType getDynamicTensorType(Dim dim,
                                            llvm::ArrayRef<int64_t> innerShape,
                                            mlir::Type element);
bool hasValidDynamicDim(mlir::Type type);
/// The dynamic dimension of a tensor type; nothing if its shape is static.
std::optional<Dim> getDynamicDim(mlir::Type type);
inline std::optional<Dim> getDynamicDim(mlir::Value tensor) {
  return getDynamicDim(tensor.getType());
}

llvm::ArrayRef<int64_t> getShape(mlir::Value tensor);
/// The product of the static dimensions.
int64_t getStaticElementCount(mlir::Type type);

} // namespace rlx::graph

#include "dialects/Rlx/OpInterfaces.h.inc"
#include "dialects/Rlx/TypeInterfaces.h.inc"

#define GET_ATTRDEF_CLASSES
#include "dialects/Rlx/Attrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/Rlx/Types.h.inc"
#define GET_OP_CLASSES
#include "dialects/Rlx/Ops.h.inc"

namespace rlx::graph {

/// The weight that `value` is, looking through a fusion's arguments; or null.
WeightOp findWeight(mlir::Value value);

/// The first `Op` in a fusion that has one.
template <typename Op>
Op getFirstOp(FusionOp fusion) {
  return *fusion.getOps<Op>().begin();
}

/// The layout of a tensor of `!rlx.packed`, or null if it has no such layout.
template <typename Layout>
Layout getPackedLayout(mlir::Value tensor) {
  auto packed = llvm::dyn_cast<PackedType>(
      llvm::cast<mlir::ShapedType>(tensor.getType()).getElementType());
  return packed ? llvm::dyn_cast<Layout>(packed.getLayout()) : nullptr;
}

/// The flat indices of a view's elements in its source.
struct Strided {
  int64_t offset = 0;
  llvm::SmallVector<int64_t> strides;
};

llvm::SmallVector<int64_t> getDenseStrides(llvm::ArrayRef<int64_t> shape);
/// For a tensor of shape `from` that is broadcast to `to`.
Strided getBroadcastStrides(llvm::ArrayRef<int64_t> from,
                            llvm::ArrayRef<int64_t> to);
/// For an `rlx.view` or an `rlx.transpose`.
Strided getViewStrides(mlir::Operation *view);

/// Whether `op`, which may be null, only re-indexes its operand's elements.
inline bool isView(mlir::Operation *op) {
  return llvm::isa_and_nonnull<ReshapeOp, TransposeOp, ViewOp>(op);
}

} // namespace rlx::graph
