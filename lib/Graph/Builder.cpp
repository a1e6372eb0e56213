#include "lib/Graph/Builder.h"

#include "lib/Weights/Values.h"
#include "runtime/Format/Signature.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace rlx::graph {
namespace {

/// Kernels index a tensor with 32 bits.
constexpr int64_t kMaxElementCount = INT32_MAX;
constexpr size_t kMaxRank = 16;
/// A convolution ends in a reshape and a transpose.
constexpr int kMaxSunkViewCount = 3;
/// Each operand is a kernel argument.
constexpr size_t kMaxConcatOperandCount = 8;

Tensor getFirstOperand(Tensor x) {
  return {x.getBuilder(), x.getDefiningOp()->getOperand(0)};
}

Tensor createEmpty(Tensor like, Sizes shape) {
  return like.getBuilder().createSplat(shape, like.getElementType(), 0);
}

Attribute getSymbol(Tensor x) {
  return cast<RankedTensorType>(x.getType()).getEncoding();
}

void requireStatic(Tensor x) {
  require(!x.isSymbolic(), "the op requires a static shape, not {}",
          formatShape(x.getShape()));
}

Type getDecodedType(Builder &builder, const Encoding &encoding) {
  if (encoding.isInteger())
    return builder.getIntegerType(8 * encoding.blockBytes);
  return builder.getF32Type();
}

/// Null unless `x` is a splat.
Tensor reshapeSplat(Tensor x, Sizes shape) {
  auto constant = x.getDefiningOp<ConstantOp>();
  return constant
             ? x.getBuilder().createSplat(shape, x.getElementType(),
                                          constant.getValue().convertToFloat())
             : Tensor();
}

Tensor expandRank(Tensor x, int64_t rank) {
  Shape shape(rank - x.getRank(), 1);
  llvm::append_range(shape, x.getShape());
  return reshape(x, shape);
}

/// `x` broadcasts with the result of a reshape from `from` to `to`. Returns the
/// shape in which it broadcasts equivalently with the input, if there is one.
std::optional<Shape> getShapeBeforeReshape(Tensor x, Sizes from, Sizes to) {
  int64_t all = countElements(to);
  if (x.getElementCount() == 1)
    return Shape();
  if (x.getElementCount() == all)
    return Shape(from);
  if (from.empty() || from.back() != to.back())
    return std::nullopt;
  if (x.getElementCount() == x.getSize(-1))
    return Shape{to.back()};
  if (x.getSize(-1) != 1 || x.getElementCount() != all / to.back())
    return std::nullopt;
  Shape shape(from);
  shape.back() = 1;
  return shape;
}

using CreateOp = function_ref<Tensor(ArrayRef<Tensor>)>;

Tensor createElementwise(ArrayRef<Tensor> operands, Type element,
                         CreateOp create, int sunkViewCount = 0) {
  Shape shape;
  for (Tensor operand : operands)
    shape = broadcastShape(shape, operand.getShape());
  if (const Tensor *symbolic =
          std::ranges::find_if(operands, &Tensor::isSymbolic);
      symbolic != operands.end()) {
    for (Tensor x : operands)
      require(!x.isSymbolic() || (getSymbol(x) == getSymbol(*symbolic) &&
                                  x.getRank() == std::ssize(shape)),
              "its operands have different symbolic dimensions");
    return create(operands);
  }
  if (countElements(shape) == 0)
    return operands[0].getBuilder().createSplat(shape, element, 0);
  for (Tensor anchor : operands) {
    if (sunkViewCount == kMaxSunkViewCount || anchor.getShape() != Sizes(shape))
      continue;
    SmallVector<Tensor> before;
    if (auto op = anchor.getDefiningOp<TransposeOp>()) {
      for (Tensor x : operands)
        before.push_back(transpose(expandRank(x, anchor.getRank()),
                                   invertPermutationVector(op.getPerm())));
      return transpose(
          createElementwise(before, element, create, sunkViewCount + 1),
          op.getPerm());
    }
    if (!anchor.getDefiningOp<ReshapeOp>())
      continue;
    for (Tensor x : operands)
      if (auto other = getShapeBeforeReshape(
              x, getFirstOperand(anchor).getShape(), shape))
        before.push_back(reshape(x, *other));
    if (before.size() == operands.size())
      return reshape(
          createElementwise(before, element, create, sunkViewCount + 1), shape);
  }
  return create(operands);
}

/// Null unless all non-constant `parts` are transposes with one permutation.
TransposeOp findCommonTranspose(ArrayRef<Tensor> parts) {
  TransposeOp shared;
  for (Tensor part : parts) {
    if (part.getDefiningOp<ConstantOp>())
      continue;
    auto op = part.getDefiningOp<TransposeOp>();
    if (!op || (shared && shared.getPerm() != op.getPerm()))
      return nullptr;
    shared = op;
  }
  return shared;
}

void requireSameElementType(Tensor a, Tensor b) {
  require(a.getElementType() == b.getElementType(),
          "its operands have different types");
}

double getIdentity(Binary kind, Type element) {
  if (kind == Binary::Add || kind == Binary::Mul)
    return kind == Binary::Mul;
  require(!element.isInteger(),
          "the maximum or minimum of an empty integer tensor is undefined");
  return kind == Binary::Max ? -INFINITY : INFINITY;
}

} // namespace

std::string formatShape(Sizes shape) {
  if (shape.empty() || shape.front() != kSymbolic)
    return describeShape(shape);
  return (shape.size() > 1 ? "[?, " : "[?") +
         describeShape(shape.drop_front()).substr(1);
}

int64_t countElements(Sizes shape) {
  int64_t count = 1;
  for (int64_t size : shape) {
    if (size < 0 || size > kMaxElementCount / count || shape.size() > kMaxRank)
      fail({.hint = formatText("the limits are {} dimensions and {} elements",
                               kMaxRank, kMaxElementCount)},
           "{} is not a valid static shape", formatShape(shape));
    count *= std::max<int64_t>(size, 1);
  }
  return llvm::is_contained(shape, 0) ? 0 : count;
}

Shape broadcastShape(Sizes a, Sizes b) {
  if (a.size() < b.size())
    std::swap(a, b);
  Shape shape(a);
  for (auto [size, other] : llvm::zip(llvm::reverse(shape), llvm::reverse(b))) {
    if (size != other && size != 1 && other != 1)
      fail("cannot broadcast {} with {}", formatShape(a), formatShape(b));
    size = size == 1 ? other : size;
  }
  return shape;
}

int64_t Tensor::normalizeAxis(int64_t axis) const {
  if (axis < -getRank() || axis >= getRank())
    fail("{} has no axis {}", formatShape(getShape()), axis);
  return axis < 0 ? axis + getRank() : axis;
}

Type Tensor::getElementType() const { return getElementTypeOrSelf(getType()); }

RankedTensorType Tensor::deriveType(Sizes shape, Type element) const {
  if (!isSymbolic())
    return builder->getTensorType(shape, element);
  return RankedTensorType::get(shape, element, getSymbol(*this));
}

Tensor Tensor::createScalar(double value) const {
  if (!isInteger())
    return builder->createSplat({}, getElementType(), value);
  require(std::abs(value) < 0x1p63, "{} is out of range for an integer", value);
  return builder->createLiteral("constant", {}, getElementType(),
                                {{.integer = static_cast<int64_t>(value)}});
}

Builder::Builder(MLIRContext *context, WeightStore &weights)
    : ImplicitLocOpBuilder(UnknownLoc::get(context), context),
      weights(weights) {}

RankedTensorType Builder::getTensorType(Sizes shape, Type element) {
  countElements(shape);
  return RankedTensorType::get(shape, element);
}

Tensor Builder::createSplat(Sizes shape, Type element, double value) {
  return make<ConstantOp>(getTensorType(shape, element),
                          getF32FloatAttr(value));
}

Tensor Builder::createIota(int64_t size, int64_t trailingRank) {
  Shape shape(1 + trailingRank, 1);
  shape[0] = size;
  return reshape(make<IotaOp>(getTensorType(size, getI32Type())), shape);
}

/// `countElements` does not apply: kernels index an embedding table by row, and
/// Gemma 4's exceeds its limit.
Tensor Builder::createWeightOp(const std::string &name,
                               const WeightData &data) {
  return make<WeightOp>(
      RankedTensorType::get(data.shape, getDecodedType(*this, *data.encoding)),
      name, *data.encoding);
}

Tensor Builder::createWeight(const std::string &name, WeightData data) {
  if (countElements(data.shape) == 0)
    return createSplat(data.shape, getDecodedType(*this, *data.encoding), 0);
  const auto [entry, isNew] = weights.emplace(name, std::move(data));
  require(isNew, "two tensors have the name '{}'", name);
  return createWeightOp(name, entry->second);
}

Tensor Builder::createAnonymousWeight(const std::string &prefix,
                                      WeightData data) {
  std::string name;
  do {
    int64_t count = prefixCounts[prefix]++;
    name = count ? prefix + "." + std::to_string(count) : prefix;
  } while (weights.contains(name) || reservedNames.contains(name));
  Tensor result = createWeight(name, std::move(data));
  result.getDefiningOp<WeightOp>().setAnonymous(true);
  return result;
}

Tensor Builder::createLiteral(const std::string &prefix, Sizes shape,
                              Type element, const Numbers &numbers) {
  // `Number` holds every float type as f32.
  if (isa<FloatType>(element) && !element.isF32())
    return convert(createLiteral(prefix, shape, getF32Type(), numbers),
                   element);
  const size_t size = element.getIntOrFloatBitWidth() / 8;
  std::vector<std::byte> bytes(numbers.size() * size);
  std::byte *out = bytes.data();
  for (const Number &number : ArrayRef(numbers))
    out = static_cast<std::byte *>(std::memcpy(out, &number, size)) + size;
  if (numbers.empty())
    return createSplat(shape, element, 0);
  if (auto value = toSplatValue(numbers[0], element);
      value && std::equal(bytes.begin() + size, bytes.end(), bytes.begin()))
    return createSplat(shape, element, *value);
  const Encoding &encoding = *findEncoding((element.isInteger() ? "i" : "f") +
                                           std::to_string(8 * size));
  return createAnonymousWeight(prefix,
                               createOwnedWeight(encoding, shape.vec(), bytes));
}

Tensor Builder::createIntegers(Sizes shape, Sizes values) {
  Numbers numbers;
  for (int64_t value : values)
    numbers.push_back({.integer = value});
  return createLiteral("constant", shape, getI64Type(), numbers);
}

Value getViewSource(Value value) {
  while (isView(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

Value getReshapeSource(Value value) {
  while (auto reshape = value.getDefiningOp<ReshapeOp>())
    value = reshape.getInput();
  return value;
}

Tensor reshape(Tensor x, Sizes shape) {
  const bool keepsSymbol =
      x.isSymbolic() && !shape.empty() && shape.front() == kSymbolic;
  if (x.isSymbolic() != keepsSymbol ||
      countElements(shape.drop_front(keepsSymbol)) != x.getElementCount())
    fail("cannot reshape {} to {}", formatShape(x.getShape()),
         formatShape(shape));
  if (x.getDefiningOp<ReshapeOp>() && x.getShape() != shape)
    x = getFirstOperand(x);
  if (x.getShape() == shape)
    return x;
  if (Tensor constant = reshapeSplat(x, shape))
    return constant;
  if (x.getElementCount() == 0)
    return createEmpty(x, shape);
  return x.getBuilder().make<ReshapeOp>(x.deriveType(shape, x.getElementType()),
                                        x);
}

Tensor transpose(Tensor x, Sizes perm) {
  requireStatic(x);
  if (std::ssize(perm) != x.getRank() ||
      !llvm::all_of(llvm::seq(x.getRank()), [&](int64_t axis) {
        return llvm::is_contained(perm, axis);
      }))
    fail("{} is not a permutation of the axes of {}", formatShape(perm),
         formatShape(x.getShape()));
  if (auto inner = x.getDefiningOp<TransposeOp>())
    return transpose(getFirstOperand(x),
                     applyPermutation(inner.getPerm(), perm));
  Shape shape = applyPermutation(x.getShape(), perm), nonUnitAxes;
  for (int64_t axis : perm)
    if (x.getSize(axis) != 1)
      nonUnitAxes.push_back(axis);
  if (llvm::is_sorted(nonUnitAxes) || x.getElementCount() == 0 ||
      x.getDefiningOp<ConstantOp>())
    return reshape(x, shape);
  return x.getBuilder().make<TransposeOp>(x, perm);
}

Tensor moveAxis(Tensor x, int64_t from, int64_t to) {
  Shape perm = llvm::to_vector(llvm::seq(x.getRank()));
  perm.erase(perm.begin() + x.normalizeAxis(from));
  perm.insert(perm.begin() + x.normalizeAxis(to), x.normalizeAxis(from));
  return transpose(x, perm);
}

Tensor view(Tensor x, Sizes shape, const Strided &strided) {
  requireStatic(x);
  if (countElements(shape) == 0)
    return createEmpty(x, shape);
  if (Tensor constant = reshapeSplat(x, shape))
    return constant;
  Shape strides = strided.strides;
  for (auto [size, stride] : llvm::zip_equal(shape, strides))
    stride = size == 1 ? 0 : stride;
  if (countElements(shape) == x.getElementCount() &&
      strides == getBroadcastStrides(shape, shape).strides)
    return reshape(x, shape);
  Builder &builder = x.getBuilder();
  return builder.make<ViewOp>(builder.getTensorType(shape, x.getElementType()),
                              x.getDefiningOp<ReshapeOp>() ? getFirstOperand(x)
                                                           : x,
                              strided.offset, strides);
}

Tensor expand(Tensor x, Sizes shape) {
  if (broadcastShape(x.getShape(), shape) != shape)
    fail("cannot expand {} to {}", formatShape(x.getShape()),
         formatShape(shape));
  return view(x, shape, getBroadcastStrides(x.getShape(), shape));
}

Tensor slice(Tensor x, int64_t axis, int64_t start, int64_t size,
             int64_t step) {
  axis = x.normalizeAxis(axis);
  Shape shape(x.getShape());
  shape[axis] = size;
  const bool isColumnSlice =
      x.isSymbolic() && x.getRank() == 2 && axis == 1 && step == 1;
  if (!isColumnSlice)
    requireStatic(x);
  if (countElements(Sizes(shape).drop_front(isColumnSlice)) == 0)
    return createEmpty(x, shape);
  step = size == 1 ? 1 : step;
  auto isInRange = [&](int64_t index) {
    return index >= 0 && index < x.getSize(axis);
  };
  if (!isInRange(start) || !llvm::isInt<32>(step) ||
      !isInRange(start + (size - 1) * step))
    fail("{} elements from {} in steps of {} are not within axis {} of {}",
         size, start, step, axis, formatShape(x.getShape()));
  if (isColumnSlice)
    return x.getBuilder().make<SliceOp>(x.deriveType(shape, x.getElementType()),
                                        x, start);
  Strided strided{0, getDenseStrides(x.getShape())};
  strided.offset = start * strided.strides[axis];
  strided.strides[axis] *= step;
  return view(x, shape, strided);
}

Tensor concat(ArrayRef<Tensor> parts, int64_t axis) {
  require(!parts.empty(), "it has no operands");
  axis = parts[0].normalizeAxis(axis);
  Shape shape(parts[0].getShape());
  shape[axis] = 0;
  SmallVector<Tensor> nonEmptyParts;
  for (Tensor part : parts) {
    requireStatic(part);
    requireSameElementType(parts[0], part);
    Shape expected = shape;
    expected[axis] = part.getSize(axis);
    if (part.getShape() != Sizes(expected))
      fail("cannot concatenate {} and {} along axis {}",
           formatShape(parts[0].getShape()), formatShape(part.getShape()),
           axis);
    shape[axis] += part.getSize(axis);
    if (part.getElementCount() > 0)
      nonEmptyParts.push_back(part);
  }
  if (countElements(shape) == 0)
    return createEmpty(parts[0], shape);
  if (nonEmptyParts.size() == 1)
    return nonEmptyParts[0];
  if (TransposeOp shared = findCommonTranspose(nonEmptyParts)) {
    for (Tensor &part : nonEmptyParts)
      part = transpose(part, invertPermutationVector(shared.getPerm()));
    return transpose(concat(nonEmptyParts, shared.getPerm()[axis]),
                     shared.getPerm());
  }
  if (nonEmptyParts.size() <= kMaxConcatOperandCount)
    return nonEmptyParts[0].getBuilder().make<ConcatOp>(
        SmallVector<Value>(nonEmptyParts.begin(), nonEmptyParts.end()), axis);
  SmallVector<Tensor> groups;
  for (size_t first = 0; first < nonEmptyParts.size();
       first += kMaxConcatOperandCount)
    groups.push_back(concat(ArrayRef(nonEmptyParts)
                                .drop_front(first)
                                .take_front(kMaxConcatOperandCount),
                            axis));
  return concat(groups, axis);
}

Tensor normalizeIndices(Tensor indices, int64_t size) {
  Type i32 = indices.getBuilder().getI32Type();
  if (!indices.isInteger())
    indices = convert(select(less(-0x1p30, indices), minimum(indices, 0x1p30),
                             indices.createScalar(-0x1p30)),
                      i32);
  indices = minimum(maximum(indices, -size), size - 1);
  return convert(indices + less(indices, 0) * size, i32);
}

Tensor gather(Tensor table, Tensor indices, int64_t axis) {
  axis = table.normalizeAxis(axis);
  Shape shape(table.getShape().take_front(axis));
  llvm::append_range(shape, indices.getShape());
  llvm::append_range(shape, table.getShape().drop_front(axis + 1));
  if (countElements(shape) == 0)
    return createEmpty(table, shape);
  require(table.getSize(axis) > 0, "it gathers from an empty table");
  Tensor rows =
      gatherRows(moveAxis(table, axis, 0),
                 reshape(normalizeIndices(indices, table.getSize(axis)),
                         indices.getElementCount()));
  return reshape(moveAxis(rows, 0, axis), shape);
}

Tensor gatherRows(Tensor table, Tensor indices) {
  return table.getBuilder().make<GatherOp>(table, indices);
}

Tensor convert(Tensor x, Type element) {
  if (x.getElementType() == element)
    return x;
  return createElementwise(x, element, [&](ArrayRef<Tensor> in) {
    return x.getBuilder().make<CastOp>(
        in[0].deriveType(in[0].getShape(), element), in[0]);
  });
}

Tensor apply(Activation kind, Tensor x) {
  require(x.getElementType().isF32(), "its operands must be floats");
  return createElementwise(x, x.getElementType(), [&](ArrayRef<Tensor> in) {
    return x.getBuilder().make<ActivationOp>(kind, in[0]);
  });
}

Tensor apply(Binary kind, Tensor a, Tensor b) {
  requireSameElementType(a, b);
  require(kind < Binary::Rem || a.isInteger(), "its operands must be integers");
  return createElementwise(
      {a, b}, a.getElementType(), [&](ArrayRef<Tensor> in) {
        return a.getBuilder().make<BinaryOp>(kind, in[0], in[1]);
      });
}

Tensor select(Tensor condition, Tensor then, Tensor otherwise) {
  requireSameElementType(then, otherwise);
  return createElementwise({condition, then, otherwise}, then.getElementType(),
                           [&](ArrayRef<Tensor> in) {
                             return then.getBuilder().make<SelectOp>(
                                 in[0], in[1], in[2]);
                           });
}

Tensor reduce(Binary kind, Tensor x, Sizes axes) {
  requireStatic(x);
  Shape shape(x.getShape());
  SmallVector<bool> isReduced(x.getRank());
  for (int64_t axis : axes) {
    require(!std::exchange(isReduced[x.normalizeAxis(axis)], true),
            "axis {} is listed twice", axis);
    shape[x.normalizeAxis(axis)] = 1;
  }
  if (countElements(shape) == 0)
    return createEmpty(x, shape);
  if (x.getElementCount() == 0)
    return x.getBuilder().createSplat(shape, x.getElementType(),
                                      getIdentity(kind, x.getElementType()));
  // Reducing in memory order allows vector loads.
  if (auto op = x.getDefiningOp<TransposeOp>()) {
    Shape before;
    for (int64_t axis : axes)
      before.push_back(op.getPerm()[x.normalizeAxis(axis)]);
    return transpose(reduce(kind, getFirstOperand(x), before), op.getPerm());
  }
  // Adjacent axes merge into one reduction.
  Shape merged, reduced;
  for (int64_t axis : llvm::seq(x.getRank())) {
    if (isReduced[axis] && axis > 0 && isReduced[axis - 1]) {
      merged.back() *= x.getSize(axis);
      continue;
    }
    if (isReduced[axis])
      reduced.push_back(merged.size());
    merged.push_back(x.getSize(axis));
  }
  x = reshape(x, merged);
  for (int64_t axis : reduced)
    if (x.getSize(axis) > 1)
      x = x.getBuilder().make<ReduceOp>(kind, x, axis);
  return reshape(x, shape);
}

Tensor matmul(Tensor a, Tensor b) {
  require(a.getElementType().isF32() && b.getElementType().isF32(),
          "its operands must be floats");
  const int64_t k = a.getSize(-1), rows = a.getRank() > 1 ? a.getSize(-2) : 1;
  const int64_t columns = b.getRank() > 1 ? b.getSize(-1) : 1;
  if (b.getSize(b.getRank() > 1 ? -2 : -1) != k)
    fail("cannot multiply {} by {}", formatShape(a.getShape()),
         formatShape(b.getShape()));
  requireStatic(b);
  if (a.isSymbolic() && a.getRank() == 2 && b.getRank() == 2)
    return a.getBuilder().make<MatMulOp>(a, b);
  requireStatic(a);
  auto getBatchShape = [](Tensor x) {
    return x.getShape().drop_back(std::min<int64_t>(x.getRank(), 2));
  };
  const Shape batch = broadcastShape(getBatchShape(a), getBatchShape(b));
  const int64_t count = countElements(batch);
  Shape shape = batch;
  if (a.getRank() > 1)
    shape.push_back(rows);
  if (b.getRank() > 1)
    shape.push_back(columns);
  if (countElements(shape) == 0 || k == 0)
    return createEmpty(a, shape);

  Builder &builder = a.getBuilder();
  if (countElements(getBatchShape(b)) == 1) {
    a = reshape(a, {count * rows, k});
    b = reshape(b, {k, columns});
    // The GEMM and GEMV kernels take the weight as the right operand.
    if (findWeight(getViewSource(a)) && !findWeight(getViewSource(b)))
      return reshape(
          transpose(matmul(transpose(b, {1, 0}), transpose(a, {1, 0})), {1, 0}),
          shape);
    return reshape(builder.make<MatMulOp>(a, b), shape);
  }
  auto broadcastBatch = [&](Tensor x, int64_t height, int64_t width) {
    Shape whole = batch;
    whole.append({height, width});
    return reshape(expand(x, whole), {count, height, width});
  };
  a = broadcastBatch(a, rows, k);
  return reshape(builder.make<MatMulOp>(a, broadcastBatch(b, k, columns)),
                 shape);
}

} // namespace rlx::graph
