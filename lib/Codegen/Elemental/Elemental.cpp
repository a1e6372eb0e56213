#include "lib/Codegen/Elemental/Elemental.h"

#include "lib/Codegen/Builder/Indices.h"
#include "lib/Codegen/Elemental/ScalarFunctions.h"
#include "lib/Codegen/Matmul/RowTile.h"
#include "lib/Codegen/Quant/Dequantize.h"
#include "lib/Graph/Builder.h"
#include "runtime/Format/Step.h"
#include "runtime/Support/Error.h"

#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;
using namespace rlx::graph;

namespace rlx::codegen {
namespace {

auto getCacheKey(Value tensor, const Index &index) {
  return std::tuple(tensor.getAsOpaquePointer(), index.row.getAsOpaquePointer(),
                    index.column.getAsOpaquePointer(), index.width);
}

bool hasRows(Value tensor) {
  return getShape(tensor).size() > 1 || getDynamicDim(tensor);
}

Vals getCoordinates(Value tensor, const Index &index) {
  ArrayRef<int64_t> shape = getShape(tensor);
  Vals coordinates(shape.size(), index.row);
  Val remainder = index.column;
  int first = hasRows(tensor) ? 1 : 0;
  for (int axis = std::ssize(shape) - 1; axis > first; --axis)
    std::tie(remainder, coordinates[axis]) =
        divideIndex(remainder, shape[axis]);
  if (first < std::ssize(shape))
    coordinates[first] = remainder;
  return coordinates;
}

Index getIndex(Value tensor, ArrayRef<Val> coordinates, int width) {
  Index index{hasRows(tensor) ? coordinates.front() : 0, 0, width};
  ArrayRef<int64_t> shape = getShape(tensor);
  for (size_t axis = hasRows(tensor) ? 1 : 0; axis < shape.size(); ++axis)
    index.column = index.column * shape[axis] + coordinates[axis];
  return index;
}

Val getAddress(const Kernel &kernel, Val buffer, Value tensor,
               const Index &index) {
  int size = getByteSize(getElementTypeOrSelf(tensor));
  Val row = buffer + extendToI64(index.row) * (getRowSize(tensor) * size);
  // Only loops read sliding windows, whose addresses share a base.
  return FusionOp(kernel.fusion).getKind() == FusionKind::Loop
             ? getElementAddress(row, index.column, size)
             : row + extendToI64(index.column) * size;
}

int getAlignment(Value tensor, const Index &index) {
  return getByteSize(getElementTypeOrSelf(tensor)) *
         (index.isUnaligned ? 1 : index.width);
}

/// The preferred vector width of a thread.
int getLaneCount(const Kernel &kernel) {
  return kernel.getThreadCount() == 1 ? 16 : 4;
}

/// Reduces `count` terms in up to `chainCount` independent accumulators, to
/// hide the latency of each step.
Val accumulate(int64_t count, int chainCount, function_ref<Val(Val)> first,
               function_ref<Val(Val, Val)> next,
               function_ref<Val(Val, Val)> merge) {
  chainCount = std::gcd<int64_t>(count, chainCount);
  Vals results;
  for (int chain = 0; chain < chainCount; ++chain)
    results.push_back(first(chain));
  if (count > chainCount)
    emitFor(chainCount, count, chainCount, {results}, [&](Val step) {
      for (int chain = 0; chain < chainCount; ++chain)
        results[chain] = next(step + chain, results[chain]);
    });
  Val total = results.front();
  for (Val result : llvm::drop_begin(results))
    total = merge(total, result);
  return total;
}

/// Whether each slice of a view's last dimension lies within one of `source`'s.
bool preservesInnerSlices(Operation *view, Value source) {
  auto [offset, strides] = getViewStrides(view);
  const int64_t innerSize =
      getShape(source).empty() ? 1 : getShape(source).back();
  return strides.back() == 1 &&
         offset % innerSize + getShape(view->getResult(0)).back() <=
             innerSize &&
         llvm::all_of(ArrayRef(strides).drop_back(),
                      [&](int64_t stride) { return stride % innerSize == 0; });
}

/// The unroll factor of a reduction along an outer axis. Unrolling a whole
/// small window, or one row of a larger one, removes the divisions from its
/// index arithmetic.
int getUnrollFactor(ReduceOp op) {
  constexpr int kMaxUnrollFactor = 25;
  ArrayRef<int64_t> shape = getShape(op.getInput());
  const int64_t size = shape[op.getAxis()];
  if (size <= kMaxUnrollFactor)
    return size;
  const int64_t stride = getDenseStrides(shape)[op.getAxis()];
  ArrayRef<int64_t> sourceShape = getShape(getReshapeSource(op.getInput()));
  for (auto [row, step] : llvm::zip(sourceShape, getDenseStrides(sourceShape)))
    if (step == stride && row > 1 && row <= kMaxUnrollFactor && size % row == 0)
      return row;
  return 1;
}

bool dependsOnRoot(Value value) {
  Operation *op = value.getDefiningOp();
  return op && (!op->hasTrait<graph::Elemental>() ||
                llvm::any_of(op->getOperands(), dependsOnRoot));
}

} // namespace

Val Elemental::compute(Value tensor, Index index) {
  auto found = cache.find(getCacheKey(tensor, index));
  if (found != cache.end() && isInScope(found->second))
    return found->second;
  Val value = computeOp(tensor, index);
  bind(tensor, index, value);
  return value;
}

Val Elemental::computeOrZero(Value tensor, Index index, Val limit,
                             int64_t multiple) {
  int width = getVectorWidth(multiple, index.width);
  Vals parts;
  for (int first = 0; first < index.width; first += width) {
    Val column = index.column + first;
    Val value = compute(tensor, {index.row, min(column, limit - width), width});
    parts.push_back(select(column < limit, value, 0));
  }
  return concat(parts);
}

void Elemental::bind(Value tensor, Index index, Val value) {
  cache[getCacheKey(tensor, index)] = value;
}

void Elemental::preload(Value tensor, Index index) {
  Operation *op = tensor.getDefiningOp();
  if (!op || !op->hasTrait<Elementwise>())
    return;
  for (Value operand : op->getOperands())
    if (dependsOnRoot(operand))
      preload(operand, index);
    else if (operand.getType() == tensor.getType())
      compute(operand, index);
}

void Elemental::yield(Value tensor, Index index) {
  Val value = compute(tensor, index);
  store(value, getAddress(kernel, kernel.getResult(tensor), tensor, index),
        getAlignment(tensor, index));
}

Val Elemental::computeInHalves(Value tensor, Index index) {
  int half = index.width / 2;
  return concat(
      {compute(tensor, {index.row, index.column, half, index.isUnaligned}),
       compute(tensor,
               {index.row, index.column + half, half, index.isUnaligned})});
}

Val Elemental::loadArgument(Value argument, Index index) {
  WeightOp weight = findWeight(argument);
  if (!weight || weight.getEncoding().isInteger() ||
      (weight.getEncoding().element == Element::F32 && !weight.getPanels()))
    return load(
        getVectorType(getElementTypeOrSelf(argument), index.width),
        getAddress(kernel, kernel.getOperand(argument), argument, index),
        getAlignment(argument, index));
  const Encoding &encoding = weight.getEncoding();
  if (index.width > (index.isUnaligned ? 1 : encoding.isFloat() ? 64 : 4))
    return computeInHalves(argument, index);
  return WeightReader{encoding, kernel.getOperand(argument),
                      getRowSize(argument), weight.getPanels()}
      .read(index.row, index.column, index.width);
}

Val Elemental::computeBroadcast(Value operand, Value result, Index index) {
  if (getShape(operand) == getShape(result))
    return compute(operand, index);
  ArrayRef<int64_t> shape = getShape(operand);
  Vals all = getCoordinates(result, index);
  Vals coordinates(all.end() - std::ssize(shape), all.end());
  for (auto [coordinate, size] : llvm::zip(coordinates, shape))
    if (size == 1)
      coordinate = 0;
  int width = shape.empty() || shape.back() == 1 ? 1 : index.width;
  return splat(compute(operand, coordinates, width, index.isUnaligned),
               index.width);
}

Val Elemental::compute(Value tensor, ArrayRef<Val> coordinates, int width,
                       bool isUnaligned) {
  Index index = getIndex(tensor, coordinates, width);
  index.isUnaligned = isUnaligned;
  return compute(tensor, index);
}

/// `isAligned` says that the width divides `flat`.
Val Elemental::computeFlat(Value tensor, Val flat, int width, bool isAligned) {
  tensor = getReshapeSource(tensor);
  if (!tensor.getDefiningOp() && !findWeight(tensor)) {
    Type element = getElementTypeOrSelf(tensor);
    return load(getVectorType(element, width),
                getElementAddress(kernel.getOperand(tensor), flat,
                                  getByteSize(element)),
                isAligned ? 0 : getByteSize(element));
  }
  const int64_t size = getRowSize(tensor);
  const int innerSize = isAligned ? getVectorWidth(size, width) : 1;
  Vals parts;
  for (int first = 0; first < width; first += innerSize) {
    auto [row, column] = divideIndex(flat + first, size);
    parts.push_back(compute(tensor, {row, column, innerSize}));
  }
  return concat(parts);
}

Val Elemental::computeView(Operation *op, Index index) {
  Value input = op->getOperand(0), result = op->getResult(0);
  auto [offset, strides] = getViewStrides(op);
  Val flat = offset;
  bool isAligned = !index.isUnaligned && offset % index.width == 0;
  for (auto [axis, coordinate] :
       llvm::enumerate(getCoordinates(result, index))) {
    flat += coordinate * strides[axis];
    isAligned &= axis + 1 == strides.size() || strides[axis] % index.width == 0;
  }
  if (Value source = getReshapeSource(input);
      index.isUnaligned && index.width > 1 && source.getDefiningOp() &&
      preservesInnerSlices(op, source)) {
    auto [row, column] = divideIndex(flat, getRowSize(source));
    return compute(source, {row, column, index.width, true});
  }
  if (index.width == 1 || strides.back() == 1)
    return computeFlat(input, flat, index.width, isAligned);
  if (strides.back() == 0)
    return splat(computeFlat(input, flat, 1, true), index.width);
  Vals values;
  for (int lane = 0; lane < index.width; ++lane)
    values.push_back(computeFlat(input, flat + lane * strides.back(), 1, true));
  return concat(values);
}

Val Elemental::computeConcat(ConcatOp op, Index index) {
  if (index.width > 1 && op.getAxis() + 1 == getShape(op).size() &&
      llvm::any_of(op.getInputs(), [&](Value input) {
        return index.isUnaligned || getShape(input).back() % index.width != 0;
      }))
    return computeInHalves(op, index);
  const Vals coordinates = getCoordinates(op, index);
  const size_t axis = op.getAxis();
  // The first constant input, and any equal to it, is the default value and
  // needs no branch.
  auto getConstantValue = [](Value input) {
    auto constantOp = input.getDefiningOp<ConstantOp>();
    return constantOp ? constantOp.getValueAttr() : FloatAttr();
  };
  FloatAttr padding;
  for (Value input : op.getInputs())
    padding = padding ? padding : getConstantValue(input);
  Val value = constant(getVectorType(getElementTypeOrSelf(op), index.width),
                       padding ? padding.getValueAsDouble() : 0);
  int64_t first = 0;
  for (Value input : op.getInputs()) {
    const int64_t size = getShape(input)[axis];
    Vals position = coordinates;
    if (!padding || getConstantValue(input) != padding)
      emitIf((position[axis] >= first) & (position[axis] < first + size),
             {value}, [&] {
               position[axis] = getBoundedOffset(position[axis], first, size);
               value = compute(input, position, index.width, index.isUnaligned);
             });
    first += size;
  }
  return value;
}

Val Elemental::computeReduce(ReduceOp op, Index index) {
  Value input = op.getInput();
  const size_t axis = op.getAxis();
  const int64_t size = getShape(input)[axis];
  const bool isLast = axis + 1 == getShape(input).size();
  const int step = isLast ? getVectorWidth(size, getLaneCount(kernel)) : 1;
  Vals position = getCoordinates(op, index);
  if (int width = getUnalignedWidth(size, getLaneCount(kernel));
      isLast && width > step)
    return computeUnalignedReduce(op, position, width);
  auto term = [&](Val termIndex) {
    position[axis] = termIndex * step;
    return compute(input, position, isLast ? step : index.width,
                   !isLast && index.isUnaligned);
  };
  auto merge = [&](Val a, Val b) { return emitBinary(op.getKind(), a, b); };
  auto reduceInChains = [&](int64_t count, int chainCount,
                            function_ref<Val(Val)> part) {
    return accumulate(
        count, chainCount, part,
        [&](Val next, Val sum) { return merge(sum, part(next)); }, merge);
  };
  const int unrollFactor = isLast ? 1 : getUnrollFactor(op);
  Val total = reduceInChains(size / step / unrollFactor, 1, [&](Val iteration) {
    return reduceInChains(unrollFactor, unrollFactor, [&](Val next) {
      return term(iteration * unrollFactor + next);
    });
  });
  return isLast ? reduce(total, merge) : total;
}

/// The last vector overlaps the previous one, and only its new lanes are added.
Val Elemental::computeUnalignedReduce(ReduceOp op, Vals position, int width) {
  const int64_t size = getShape(op.getInput()).back();
  auto from = [&](Val first) {
    position.back() = first;
    return compute(op.getInput(), position, width, /*isUnaligned=*/true);
  };
  auto merge = [&](Val a, Val b) { return emitBinary(op.getKind(), a, b); };
  Vals indices;
  for (int lane = 0; lane < width; ++lane)
    indices.emplace_back(lane);
  Val total = from(0), laneIndices = concat(indices);
  emitFor(width, size, width, {total}, [&](Val next) {
    Val first = min(next, size - width);
    total =
        select(laneIndices >= next - first, merge(total, from(first)), total);
  });
  return reduce(total, merge);
}

Val Elemental::computeMatMul(MatMulOp op, Index index) {
  Vals left = getCoordinates(op, index), right = left;
  auto loadOperands = [&](Val k) {
    left.back() = right[right.size() - 2] = k;
    return std::pair(
        compute(op.getLhs(), left, 1),
        compute(op.getRhs(), right, index.width, index.isUnaligned));
  };
  return accumulate(
      getShape(op.getLhs()).back(),
      std::clamp(4 * getLaneCount(kernel) / index.width, 1, 4),
      [&](Val k) {
        auto [a, b] = loadOperands(k);
        return a * b;
      },
      [&](Val k, Val sum) {
        auto [a, b] = loadOperands(k);
        return fma(a, b, sum);
      },
      add);
}

Val Elemental::computeRope(RopeOp rope, Index index) {
  int64_t pairs = getShape(rope.getCos())[1];
  int64_t size = getShape(rope.getInput())[2];
  bool adjacent = rope.getStyle() == RopeStyle::GptJ;
  auto [row, column, width, isUnaligned] = index;
  if ((adjacent ? 2 * pairs : pairs) % width != 0 || (isUnaligned && width > 1))
    return computeInHalves(rope, index);

  Val input = compute(rope.getInput(), index);
  Val innerIndex = column % size;
  Val rotaryIndex =
      2 * pairs == size ? innerIndex : min(innerIndex, 2 * pairs - width);
  Val head = column - innerIndex;
  Index angle{row, adjacent ? rotaryIndex / 2 : rotaryIndex % pairs,
              adjacent ? std::max(width / 2, 1) : width};
  Val cos = compute(rope.getCos(), angle), sin = compute(rope.getSin(), angle);
  Val result;
  if (adjacent && width > 1) {
    Vals values;
    for (int i = 0; i < width; ++i)
      values.push_back(
          fma(input[i], cos[i / 2],
              (i % 2 ? input[i - 1] : -input[i + 1]) * sin[i / 2]));
    result = concat(values);
  } else {
    Val first = adjacent ? equal(rotaryIndex % 2, 0) : rotaryIndex < pairs;
    int64_t distance = adjacent ? 1 : pairs;
    Val other = compute(
        rope.getInput(),
        {row, head + rotaryIndex + select(first, distance, -distance), width});
    result = fma(input, cos, select(first, -other, other) * sin);
  }
  return 2 * pairs == size ? result
                           : select(innerIndex < 2 * pairs, result, input);
}

Val Elemental::computeOp(Value tensor, Index index) {
  Operation *op = tensor.getDefiningOp();
  if (!op)
    return loadArgument(tensor, index);
  ArrayRef<int64_t> shape = getShape(tensor);
  bool preservesIndex = isa<ReshapeOp, GatherOp, ConstantOp>(op) ||
                        ((op->hasTrait<Elementwise>() || isa<Norm>(op)) &&
                         llvm::all_of(op->getOperands(), [&](Value operand) {
                           return getShape(operand) == shape;
                         }));
  // The other ops index along the last dimension, which a vector must not
  // cross.
  if (index.width > 1 && !preservesIndex && !index.isUnaligned &&
      shape.back() % index.width != 0)
    return computeInHalves(tensor, index);

  return llvm::TypeSwitch<Operation *, Val>(op)
      .Case([&](ConstantOp op) {
        return constant(
            getVectorType(getElementTypeOrSelf(tensor), index.width),
            op.getValue().convertToFloat());
      })
      .Case([&](IotaOp) {
        Vals laneIndices;
        for (int lane = 0; lane < index.width; ++lane)
          laneIndices.push_back(hasRows(tensor) ? index.row
                                                : index.column + lane);
        return concat(laneIndices);
      })
      .Case([&](SelectOp op) {
        Val isZero =
            equal(computeBroadcast(op.getCondition(), tensor, index), 0);
        Val then = computeBroadcast(op.getThen(), tensor, index);
        return select(isZero,
                      computeBroadcast(op.getOtherwise(), tensor, index), then);
      })
      .Case([&](ActivationOp op) {
        return emitActivation(op.getKind(), compute(op.getInput(), index));
      })
      .Case([&](BinaryOp op) {
        Val lhs = computeBroadcast(op.getLhs(), tensor, index);
        return emitBinary(op.getKind(), lhs,
                          computeBroadcast(op.getRhs(), tensor, index));
      })
      .Case([&](CastOp op) {
        return emitCast(getElementTypeOrSelf(tensor),
                        compute(op.getInput(), index));
      })
      .Case([&](ReshapeOp op) {
        Value input = op.getInput();
        const int64_t size = getRowSize(input);
        const bool staysUnaligned = index.isUnaligned && index.width > 1 &&
                                    getShape(input).back() % shape.back() == 0;
        if (size == getRowSize(tensor) &&
            (!index.isUnaligned || staysUnaligned))
          return compute(input, index);
        Val flat = index.row * getRowSize(tensor) + index.column;
        if (staysUnaligned && input.getDefiningOp()) {
          auto [row, column] = divideIndex(flat, size);
          return compute(input, {row, column, index.width, true});
        }
        return computeFlat(input, flat, index.width, !index.isUnaligned);
      })
      .Case<TransposeOp, ViewOp>(
          [&](Operation *op) { return computeView(op, index); })
      .Case([&](ConcatOp op) { return computeConcat(op, index); })
      .Case([&](ReduceOp op) { return computeReduce(op, index); })
      .Case([&](MatMulOp op) { return computeMatMul(op, index); })
      .Case([&](GatherOp op) {
        if (index.width > 1 && shape.size() == 1)
          return computeInHalves(tensor, index);
        Val lookupIndex = hasRows(tensor) ? index.row : index.column;
        Val found = compute(op.getIndices(), ArrayRef(lookupIndex), 1);
        return compute(op.getTable(),
                       hasRows(op.getTable())
                           ? Index{found, shape.size() > 1 ? index.column : 0,
                                   index.width, index.isUnaligned}
                           : Index{0, found});
      })
      .Case([&](MoeWeightsOp op) {
        Val assignment = index.row * shape[1] + index.column;
        return load(f32(), kernel.getOperand(op.getAssignments()) +
                               (assignment * kAssignmentBytes + 4));
      })
      .Case([&](Norm op) {
        Val x = compute(op.getInput(), index);
        Val innerIndex = getRowSize(tensor) == shape.back()
                             ? index.column
                             : index.column % shape.back();
        if (!kernel.normStatistics.contains(op))
          fail("the kernel has no statistics for {}; run defer-norm-scale",
               op->getName().getStringRef().str());
        auto [inverseRms, mean] = kernel.normStatistics.at(op);
        x = (mean ? x - mean : x) * inverseRms;
        return x * compute(op.getGamma(), {0, innerIndex, index.width});
      })
      .Case([&](SliceOp op) {
        const int64_t first = op.getFirst();
        if (std::gcd(first, getRowSize(op.getInput())) % index.width != 0)
          return computeInHalves(tensor, index);
        return compute(op.getInput(),
                       {index.row, index.column + kernel.bindConstant(first),
                        index.width});
      })
      .Case([&](RopeOp op) { return computeRope(op, index); })
      .DefaultUnreachable("the schedule binds the root op's result, and "
                          "applies deferred scales");
}

SmallVector<Value> getPrologueResults(FusionOp fusion) {
  llvm::DenseSet<Value> afterRoot;
  for (Operation &op : fusion.getBody()->without_terminator())
    if (isa<PackActivationsOp, WeightMatMul>(op) ||
        llvm::any_of(op.getOperands(),
                     [&](Value x) { return afterRoot.contains(x); }))
      afterRoot.insert(op.getResult(0));
  SmallVector<Value> results(fusion.getBody()->getTerminator()->getOperands());
  llvm::erase_if(results,
                 [&](Value result) { return afterRoot.contains(result); });
  return results;
}

} // namespace rlx::codegen
