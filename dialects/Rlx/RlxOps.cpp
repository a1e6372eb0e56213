// Verifiers and result types.
#include "dialects/Rlx/Rlx.h"
#include "runtime/Format/Panels.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace rlx::graph {
namespace {

RankedTensorType getTensorType(Value value) {
  return cast<RankedTensorType>(value.getType());
}

/// The first dimension of `rows`, then `inner`.
RankedTensorType getTypeWithRows(Value rows, ArrayRef<int64_t> inner,
                                 Type element) {
  SmallVector<int64_t> shape{getShape(rows).front()};
  llvm::append_range(shape, inner);
  return RankedTensorType::get(shape, element,
                               getTensorType(rows).getEncoding());
}

bool haveSameRows(Value a, Value b) {
  return getShape(a).front() == getShape(b).front() &&
         getDynamicDim(a.getType()) == getDynamicDim(b.getType());
}

LogicalResult inferMatMul(std::optional<Location> location, Value input,
                          int64_t k, int64_t columns,
                          SmallVectorImpl<Type> &types) {
  if (getShape(input)[1] != k)
    return emitOptionalError(location, "the input has K=", getShape(input)[1],
                             " and the right side has K=", k);
  types.push_back(
      getTypeWithRows(input, columns, Float32Type::get(input.getContext())));
  return success();
}

/// The shape to which all of `operands` broadcast, with elements of `element`.
LogicalResult inferBroadcast(std::optional<Location> location,
                             ValueRange operands, Type element,
                             SmallVectorImpl<Type> &types) {
  RankedTensorType merged = getTensorType(operands.front());
  for (Value operand : operands.drop_front()) {
    RankedTensorType other = getTensorType(operand);
    if (merged.getRank() < other.getRank())
      std::swap(merged, other);
    SmallVector<int64_t> shape(merged.getShape());
    Attribute rows =
        merged.getEncoding() ? merged.getEncoding() : other.getEncoding();
    bool isCompatible = !other.getEncoding() || other.getEncoding() == rows;
    for (auto [size, otherSize] :
         llvm::zip(llvm::reverse(shape), llvm::reverse(other.getShape()))) {
      isCompatible &= size == otherSize || size == 1 || otherSize == 1;
      size = size == 1 ? otherSize : size;
    }
    if (!isCompatible)
      return emitOptionalError(location, "cannot broadcast ", merged, " with ",
                               other);
    merged = RankedTensorType::get(shape, element, rows);
  }
  types.push_back(merged);
  return success();
}

LogicalResult verifySameElementType(std::optional<Location> location, Value a,
                                    Value b) {
  if (getElementTypeOrSelf(a) == getElementTypeOrSelf(b))
    return success();
  return emitOptionalError(location, "cannot combine ", a.getType(), " with ",
                           b.getType());
}

/// `type` with `size` along `axis`.
RankedTensorType withDimSize(RankedTensorType type, uint64_t axis,
                             int64_t size) {
  SmallVector<int64_t> shape(type.getShape());
  shape[axis] = size;
  return RankedTensorType::get(shape, type.getElementType(),
                               type.getEncoding());
}

LogicalResult inferGroupedMatMul(std::optional<Location> location, Value input,
                                 Value weight, Value assignments,
                                 bool reducesExperts,
                                 SmallVectorImpl<Type> &types) {
  ArrayRef<int64_t> inputShape = getShape(input),
                    weightShape = getShape(weight);
  const int64_t topK = getShape(assignments)[1];
  const bool hasRowPerToken = inputShape.size() == 2 && !reducesExperts;
  const bool hasRowPerAssignment =
      inputShape.size() == 3 && inputShape[1] == topK;
  if (!(hasRowPerToken || hasRowPerAssignment) ||
      !haveSameRows(input, assignments) || inputShape.back() != weightShape[1])
    return emitOptionalError(
        location, "the input needs a row of K=", weightShape[1],
        " values for each ",
        reducesExperts ? "assignment" : "token or assignment");
  const int64_t expertCount =
      cast<AssignmentType>(getElementTypeOrSelf(assignments)).getExpertCount();
  if (weightShape[0] % (expertCount * kPanelRows) != 0)
    return emitOptionalError(
        location, "each expert's row count must be a multiple of ", kPanelRows);
  SmallVector<int64_t> inner{topK, weightShape[0] / expertCount};
  types.push_back(getTypeWithRows(assignments,
                                  ArrayRef(inner).drop_front(reducesExperts),
                                  Float32Type::get(input.getContext())));
  return success();
}

LogicalResult verifyNorm(Norm norm) {
  if (getShape(norm.getInput()).take_back() != getShape(norm.getGamma()))
    return norm.emitOpError(
        "needs a gamma as long as the input's last dimension");
  return success();
}

} // namespace

LogicalResult WeightOp::verify() {
  const Encoding *encoding = &getEncoding();
  ArrayRef<int64_t> shape = getType().getShape();
  if (getPanels() && shape.size() != 2)
    return emitOpError("must be a matrix to be stored in panels");
  if (encoding->isInteger()
          ? !getType().getElementType().isInteger(8 * encoding->blockBytes)
          : !getType().getElementType().isF32())
    return emitOpError("has elements that its encoding does not decode to");
  if (encoding->element == Element::Code &&
      (shape.empty() || shape.back() % encoding->blockSize != 0))
    return emitOpError("needs rows that are a multiple of ")
           << encoding->blockSize;
  return success();
}

LogicalResult BinaryOp::inferReturnTypes(MLIRContext *,
                                         std::optional<Location> location,
                                         Adaptor op,
                                         SmallVectorImpl<Type> &types) {
  Type element = getElementTypeOrSelf(op.getLhs());
  if (op.getKind() >= Binary::Rem && !element.isInteger())
    return emitOptionalError(location, stringifyBinary(op.getKind()),
                             " takes integers");
  if (failed(verifySameElementType(location, op.getLhs(), op.getRhs())))
    return failure();
  return inferBroadcast(location, op.getOperands(), element, types);
}

LogicalResult SelectOp::inferReturnTypes(MLIRContext *,
                                         std::optional<Location> location,
                                         Adaptor op,
                                         SmallVectorImpl<Type> &types) {
  if (failed(verifySameElementType(location, op.getThen(), op.getOtherwise())))
    return failure();
  return inferBroadcast(location, op.getOperands(),
                        getElementTypeOrSelf(op.getThen()), types);
}

LogicalResult ConcatOp::inferReturnTypes(MLIRContext *,
                                         std::optional<Location> location,
                                         Adaptor op,
                                         SmallVectorImpl<Type> &types) {
  uint64_t axis = op.getAxis();
  if (op.getInputs().empty())
    return emitOptionalError(location, "needs at least one input");
  RankedTensorType first = getTensorType(op.getInputs().front());
  int64_t size = 0;
  for (Value input : op.getInputs()) {
    ArrayRef<int64_t> shape = getShape(input);
    if (axis >= shape.size() || ShapedType::isDynamic(shape[axis]) ||
        withDimSize(first, axis, shape[axis]) != input.getType())
      return emitOptionalError(location, "cannot concatenate ", first, " and ",
                               input.getType(), " along axis ", axis);
    size += shape[axis];
  }
  types.push_back(withDimSize(first, axis, size));
  return success();
}

LogicalResult ReduceOp::inferReturnTypes(MLIRContext *,
                                         std::optional<Location> location,
                                         Adaptor op,
                                         SmallVectorImpl<Type> &types) {
  if (op.getAxis() >= getShape(op.getInput()).size() ||
      ShapedType::isDynamic(getShape(op.getInput())[op.getAxis()]) ||
      !llvm::is_contained({Binary::Add, Binary::Mul, Binary::Max, Binary::Min},
                          op.getKind()))
    return emitOptionalError(
        location, "a reduction is add, mul, max or min along a dimension");
  types.push_back(withDimSize(getTensorType(op.getInput()), op.getAxis(), 1));
  return success();
}

LogicalResult ViewOp::verify() {
  ArrayRef<int64_t> shape = getShape(*this);
  int64_t first = getOffset(), last = first;
  for (auto [size, stride] : llvm::zip(shape, getStrides()))
    (stride < 0 ? first : last) += (size - 1) * stride;
  if (getStrides().size() != shape.size() || first < 0 ||
      last >= getStaticElementCount(getInput().getType()))
    return emitOpError("needs a stride for each dimension, within its input");
  return success();
}

LogicalResult ReshapeOp::verify() {
  RankedTensorType from = getTensorType(getInput());
  if (getDynamicDim(from) != getDynamicDim(getType()) ||
      getStaticElementCount(from) != getStaticElementCount(getType()) ||
      from.getElementType() != getType().getElementType())
    return emitOpError("must keep the elements and the dynamic dimension");
  return success();
}

LogicalResult TransposeOp::inferReturnTypes(MLIRContext *,
                                            std::optional<Location> location,
                                            Adaptor op,
                                            SmallVectorImpl<Type> &types) {
  RankedTensorType input = getTensorType(op.getInput());
  if (std::ssize(op.getPerm()) != input.getRank() ||
      !isPermutationVector(op.getPerm()))
    return emitOptionalError(location, "perm must name each dimension once");
  types.push_back(
      RankedTensorType::get(applyPermutation(input.getShape(), op.getPerm()),
                            input.getElementType(), input.getEncoding()));
  return success();
}

LogicalResult GatherOp::inferReturnTypes(MLIRContext *,
                                         std::optional<Location> location,
                                         Adaptor op,
                                         SmallVectorImpl<Type> &types) {
  RankedTensorType table = getTensorType(op.getTable());
  if (table.getRank() == 0)
    return emitOptionalError(location, "cannot gather from a scalar");
  types.push_back(getTypeWithRows(
      op.getIndices(), table.getShape().drop_front(), table.getElementType()));
  return success();
}

LogicalResult MatMulOp::inferReturnTypes(MLIRContext *,
                                         std::optional<Location> location,
                                         Adaptor op,
                                         SmallVectorImpl<Type> &types) {
  ArrayRef<int64_t> lhs = getShape(op.getLhs()), rhs = getShape(op.getRhs());
  if (lhs.size() == 2 && rhs.size() == 2)
    return inferMatMul(location, op.getLhs(), rhs[0], rhs[1], types);
  if (lhs.size() != 3 || rhs.size() != 3 || lhs[0] != rhs[0] ||
      lhs[2] != rhs[1])
    return emitOptionalError(location, "cannot multiply ",
                             op.getLhs().getType(), " by ",
                             op.getRhs().getType());
  types.push_back(withDimSize(getTensorType(op.getLhs()), 2, rhs[2]));
  return success();
}

LogicalResult
DequantMatMulOp::inferReturnTypes(MLIRContext *,
                                  std::optional<Location> location, Adaptor op,
                                  SmallVectorImpl<Type> &types) {
  if (getShape(op.getInput()).size() != 2)
    return emitOptionalError(location, "the input must be a matrix");
  ArrayRef<int64_t> weight = getShape(op.getWeight());
  return inferMatMul(location, op.getInput(), weight[1], weight[0], types);
}

LogicalResult
GroupedMatMulOp::inferReturnTypes(MLIRContext *,
                                  std::optional<Location> location, Adaptor op,
                                  SmallVectorImpl<Type> &types) {
  return inferGroupedMatMul(location, op.getInput(), op.getWeight(),
                            op.getAssignments(), /*reducesExperts=*/false,
                            types);
}

LogicalResult GroupedMatMulReduceOp::inferReturnTypes(
    MLIRContext *, std::optional<Location> location, Adaptor op,
    SmallVectorImpl<Type> &types) {
  return inferGroupedMatMul(location, op.getInput(), op.getWeight(),
                            op.getAssignments(), /*reducesExperts=*/true,
                            types);
}

LogicalResult PackActivationsOp::verify() {
  if (getShape(getInput()) != getShape(*this) ||
      !haveSameRows(getInput(), *this))
    return emitOpError("must keep the input's shape");
  if (getAssignments() && !haveSameRows(getInput(), getAssignments()))
    return emitOpError("needs assignments for each row of the input");
  return success();
}

LogicalResult MoeTopKOp::verify() {
  const int64_t expertCount = getShape(getScores())[1];
  if (!haveSameRows(getScores(), *this) || getShape(*this)[1] > expertCount ||
      getType().getElementType() !=
          AssignmentType::get(getContext(), expertCount, 1) ||
      (getExpertScales() && getShape(getExpertScales())[0] != expertCount))
    return emitOpError("must assign each row to at most ")
           << expertCount << " experts, each with a score and any scale";
  return success();
}

LogicalResult MoeSortTokensOp::verify() {
  auto unsorted = cast<AssignmentType>(getElementTypeOrSelf(getAssignments()));
  auto sorted = cast<AssignmentType>(getType().getElementType());
  if (unsorted.getGroupSize() != 1 || sorted.getGroupSize() == 1 ||
      unsorted.getExpertCount() != sorted.getExpertCount())
    return emitOpError(
        "must turn unsorted assignments into groups over the same experts");
  return success();
}

LogicalResult MoeWeightsOp::inferReturnTypes(MLIRContext *context,
                                             std::optional<Location> location,
                                             Adaptor op,
                                             SmallVectorImpl<Type> &types) {
  Value assignments = op.getAssignments();
  if (cast<AssignmentType>(getElementTypeOrSelf(assignments)).getGroupSize() !=
      1)
    return emitOptionalError(location,
                             "sorted assignments have no routing weights");
  types.push_back(getTypeWithRows(assignments, {getShape(assignments)[1], 1},
                                  Float32Type::get(context)));
  return success();
}

LogicalResult SliceOp::verify() {
  ArrayRef<int64_t> from = getShape(getInput()), to = getShape(getResult());
  if (getDynamicDim(getInput().getType()) != getDynamicDim(getType()) ||
      from[0] != to[0] || to[1] < 1 ||
      static_cast<int64_t>(getFirst()) > from[1] - to[1])
    return emitOpError(
        "must keep the input's rows and stay within its columns");
  return success();
}

LogicalResult RmsNormOp::verify() { return verifyNorm(*this); }

LogicalResult LayerNormOp::verify() { return verifyNorm(*this); }

LogicalResult InverseRmsOp::inferReturnTypes(MLIRContext *,
                                             std::optional<Location> location,
                                             Adaptor op,
                                             SmallVectorImpl<Type> &types) {
  RankedTensorType input = getTensorType(op.getInput());
  if (input.getRank() == 0 || input.isDynamicDim(input.getRank() - 1))
    return emitOptionalError(location, "the last dimension must be static");
  types.push_back(withDimSize(input, input.getRank() - 1, 1));
  return success();
}

LogicalResult DeferredScaleOp::verify() {
  auto inverseRms = getScale().getDefiningOp<InverseRmsOp>();
  if (!inverseRms ||
      getShape(inverseRms.getInput()).take_back() !=
          getShape(*this).take_back() ||
      getStaticElementCount(inverseRms.getInput().getType()) !=
          getStaticElementCount(getType()))
    return emitOpError("needs the rlx.inverse_rms of rows of the same size");
  for (Operation *user : getResult().getUsers())
    if (!user->hasTrait<AppliesDeferredScale>())
      return emitOpError("is used by ")
             << user->getName() << ", which cannot apply a deferred scale";
  return success();
}

LogicalResult RopeOp::verify() {
  if (!haveSameRows(getInput(), getCos()) ||
      2 * getShape(getCos())[1] > getShape(getInput())[2])
    return emitOpError("needs tables of [rows, at most half the head size]");
  return success();
}

LogicalResult KvStoreOp::verify() {
  KvCacheType cache = getType();
  for (auto [tensor, size] : {std::pair(getKeys(), cache.getKeySize()),
                              std::pair(getValues(), cache.getValueSize())})
    if (tensor.getType() != getDynamicTensorType(Dim::Tokens,
                                                 {cache.getHeadCount(), size},
                                                 getElementTypeOrSelf(tensor)))
      return emitOpError("needs keys and values of [tokens, heads, head size]");
  if (!getCache().hasOneUse())
    return emitOpError("works in place, so must be its cache's only user");
  return success();
}

LogicalResult
PagedAttentionOp::inferReturnTypes(MLIRContext *,
                                   std::optional<Location> location, Adaptor op,
                                   SmallVectorImpl<Type> &types) {
  types.push_back(
      withDimSize(getTensorType(op.getQueries()), 2,
                  cast<KvCacheType>(op.getCache().getType()).getValueSize()));
  return success();
}

LogicalResult PagedAttentionOp::verify() {
  KvCacheType cache = getCache().getType();
  ArrayRef<int64_t> shape = getShape(getQueries());
  const std::optional<Dim> rows = getDynamicDim(getQueries());
  if ((rows != Dim::Tokens && rows != Dim::Outputs) ||
      shape[1] % cache.getHeadCount() != 0 || shape[2] != cache.getKeySize())
    return emitOpError("needs queries of [tokens or outputs, a multiple of ")
           << cache.getHeadCount() << ", " << cache.getKeySize() << "]";
  if (int64_t window = getWindow();
      cache.getWindow() != 0 && (window == 0 || window > cache.getWindow()))
    return emitOpError("window ")
           << window << " exceeds the KV cache window " << cache.getWindow();
  if (getSinks() && getShape(getSinks())[0] != shape[1])
    return emitOpError("needs a sink for each of its ")
           << shape[1] << " query heads";
  if (getSoftcap() && !(getSoftcap()->convertToFloat() > 0))
    return emitOpError("softcap must be positive");
  return success();
}

LogicalResult GatedDeltaOp::verify() {
  DeltaStateType state = getState().getType();
  auto hasRows = [](Value tensor, int64_t size) {
    return getDynamicDim(tensor.getType()) == Dim::Tokens &&
           getShape(tensor)[1] == size;
  };
  if (!hasRows(getQkv(), state.getChannelCount()) ||
      !hasRows(getDecay(), state.getValueHeadCount()) ||
      !hasRows(getGate(), state.getValueHeadCount() * state.getValueSize()) ||
      !getShape(getConvWeight())
           .equals({state.getConvKernelSize(), state.getChannelCount()}) ||
      getShape(getGamma())[0] != state.getValueSize())
    return emitOpError("needs operands of the sizes that its state gives");
  if (!getState().hasOneUse())
    return emitOpError("works in place, so must be its state's only user");
  return success();
}

LogicalResult FusionOp::verify() {
  if (!getPrefetch().empty() && getKind() != FusionKind::MatMul)
    return emitOpError("only a matmul fusion can prefetch");
  for (Value operand : getPrefetch())
    if (!operand.getDefiningOp<WeightOp>())
      return emitOpError("can prefetch only weights");
  if (Attribute config = getConfigAttr()) {
    const FusionKind expected =
        isa<AttentionConfigAttr, MixedAttentionConfigAttr>(config)
            ? FusionKind::Attention
        : isa<GatedDeltaConfigAttr>(config) ? FusionKind::GatedDelta
                                            : FusionKind::MatMul;
    if (getKind() != expected)
      return emitOpError("has the config of a ")
             << stringifyFusionKind(expected) << " fusion";
  }
  return success();
}

LogicalResult FusionOp::verifyRegions() {
  auto yield = dyn_cast<YieldOp>(getBody()->getTerminator());
  if (!yield || yield.getOperandTypes() != getResultTypes() ||
      !llvm::equal(getBody()->getArgumentTypes(), getInputs().getTypes()))
    return emitOpError("must take its inputs and yield its results");
  auto isRoot = [&](FusionRoot root) {
    return root.getFusionKind() == getKind();
  };
  if (getKind() != FusionKind::Loop &&
      llvm::none_of(getOps<FusionRoot>(), isRoot))
    return emitOpError("contains no root op of its kind");
  return success();
}

} // namespace rlx::graph
