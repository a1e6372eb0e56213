#include "lib/Import/Layers/Indexing.h"

#include "lib/Import/Layers/Elementwise.h"

using namespace mlir;

namespace rlx::graph {
namespace {

/// Each of the k results costs three passes over the tensor.
constexpr int64_t kMaxTopK = 1024;

Tensor createCoordinates(Tensor x, int64_t axis) {
  return x.getBuilder().createIota(x.getSize(axis),
                                   x.getRank() - 1 - x.normalizeAxis(axis));
}

} // namespace

Shape getAxesFrom(Tensor x, int64_t first) {
  return llvm::to_vector(llvm::seq(x.normalizeAxis(first), x.getRank()));
}

Tensor squeezeAxes(Tensor x, Sizes axes) {
  Shape shape;
  for (int64_t axis : llvm::seq(x.getRank()))
    if (llvm::none_of(axes, [&](int64_t other) {
          return x.normalizeAxis(other) == axis;
        }))
      shape.push_back(x.getSize(axis));
  return reshape(x, shape);
}

Tensor alignWithAxis(Tensor vector, Tensor x, int64_t axis) {
  Shape shape(x.getRank() - x.normalizeAxis(axis), 1);
  shape[0] = x.getSize(axis);
  return reshape(vector, shape);
}

Tensor argReduce(Binary kind, Tensor x, int64_t axis, bool selectsLastIndex) {
  Tensor index = createCoordinates(x, axis);
  return reduce(
      selectsLastIndex ? Binary::Max : Binary::Min,
      select(equal(x, reduce(kind, x, axis)), index,
             index.createScalar(selectsLastIndex ? 0 : x.getSize(axis) - 1)),
      axis);
}

Tensor topKIndices(Binary kind, Tensor x, int64_t axis, int64_t count) {
  require(count >= 1 && count <= std::min(kMaxTopK, x.getSize(axis)),
          "k must be from 1 to {}, not {}", std::min(kMaxTopK, x.getSize(axis)),
          count);
  const bool isMax = kind == Binary::Max;
  Tensor index = createCoordinates(x, axis),
         last = index.createScalar(x.getSize(axis) - 1);
  Tensor sentinel = reduce(isMax ? Binary::Min : Binary::Max, x, axis);
  Tensor value = reduce(kind, x, axis);
  SmallVector<Tensor> indices{argReduce(kind, x, axis)};
  while (std::ssize(indices) < count) {
    Tensor isCandidate =
        select(equal(x, value),
               convert(less(indices.back(), index), x.getElementType()),
               isMax ? less(x, value) : less(value, x));
    value = reduce(kind, select(isCandidate, x, sentinel), axis);
    indices.push_back(reduce(
        Binary::Min, select(isCandidate * equal(x, value), index, last), axis));
  }
  return concat(indices, axis);
}

Tensor gatherElements(Tensor x, Tensor indices, int64_t axis) {
  require(indices.getRank() == x.getRank(),
          "its operands have different ranks");
  const Shape strides = getDenseStrides(x.getShape());
  axis = x.normalizeAxis(axis);
  Tensor flat = normalizeIndices(indices, x.getSize(axis)) * strides[axis];
  for (int64_t other : llvm::seq(x.getRank()))
    if (other != axis)
      flat = flat + createCoordinates(indices, other) * strides[other];
  return gather(reshape(x, x.getElementCount()), flat);
}

Tensor cumulativeSum(Tensor x, int64_t axis, bool isExclusive) {
  const int64_t size = x.getSize(axis);
  auto shift = [&](int64_t distance) {
    return pad(x, axis, distance, -distance, PadMode::Constant,
               x.createScalar(0));
  };
  if (isExclusive && size > 0)
    x = shift(1);
  for (int64_t distance = 1; distance < size; distance *= 2)
    x = x + shift(distance);
  return x;
}

Tensor trilu(Tensor x, bool isUpper, int64_t diagonal) {
  Tensor offset = createCoordinates(x, -1) - createCoordinates(x, -2);
  diagonal = std::clamp(diagonal, -x.getSize(-2), x.getSize(-1));
  return select(isUpper ? lessEqual(diagonal, offset)
                        : lessEqual(offset, diagonal),
                x, x.createScalar(0));
}

Tensor reverse(Tensor x, int64_t axis) {
  return slice(x, axis, x.getSize(axis) - 1, x.getSize(axis), -1);
}

Tensor tile(Tensor x, Sizes repeats) {
  require(std::ssize(repeats) == x.getRank(),
          "it needs one repeat count per axis");
  for (auto [axis, count] : llvm::enumerate(repeats)) {
    Shape shape(x.getShape());
    int64_t outer = countElements(x.getShape().take_front(axis));
    int64_t inner = countElements(x.getShape().drop_front(axis));
    Tensor copies =
        expand(reshape(x, {outer, 1, inner}), {outer, count, inner});
    shape[axis] *= count;
    x = reshape(copies, shape);
  }
  return x;
}

Tensor pad(Tensor x, int64_t axis, int64_t before, int64_t after, PadMode mode,
           Tensor value) {
  axis = x.normalizeAxis(axis);
  require(llvm::isInt<31>(before) && llvm::isInt<31>(after),
          "its padding is too large");
  // Cropping may extend into the padding of the opposite side.
  if (mode == PadMode::Constant && before * after < 0) {
    x = pad(x, axis, std::max<int64_t>(before, 0), std::max<int64_t>(after, 0),
            mode, value);
    (before > 0 ? before : after) = 0;
  }
  int64_t cropCount = std::max<int64_t>(-before, 0);
  x = slice(x, axis, cropCount,
            x.getSize(axis) - cropCount + std::min<int64_t>(after, 0));
  before = std::max<int64_t>(before, 0);
  after = std::max<int64_t>(after, 0);
  if (before + after == 0)
    return x;
  const int64_t size = x.getSize(axis);
  if (mode == PadMode::Constant) {
    auto createBorder = [&](int64_t amount) {
      Shape shape(x.getShape());
      shape[axis] = amount;
      return expand(reshape(value, {}), shape);
    };
    return concat({createBorder(before), x, createBorder(after)}, axis);
  }
  require(size > 0, "an empty axis supports only constant padding");
  Tensor index = x.getBuilder().createIota(before + size + after) - before;
  if (mode == PadMode::Replicate || size == 1)
    return gather(x, maximum(index, 0), axis);
  if (mode == PadMode::Circular)
    return gather(x, index % size, axis);
  index = absolute(index) % (2 * (size - 1));
  return gather(x, minimum(index, 2 * (size - 1) - index), axis);
}

} // namespace rlx::graph
