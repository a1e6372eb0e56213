#include "lib/Graph/Evaluate.h"

#include "lib/Weights/Values.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;

namespace rlx::graph {
namespace {

constexpr int64_t kMaxElementCount = int64_t{1} << 24;
constexpr int64_t kMaxMultiplyCount = int64_t{1} << 30;

Type getElementType(Value tensor) { return getElementTypeOrSelf(tensor); }
int64_t getElementCount(Value tensor) {
  return getStaticElementCount(tensor.getType());
}

Number wrapToWidth(uint64_t bits, Type element) {
  return {.integer = llvm::SignExtend64(bits, element.getIntOrFloatBitWidth())};
}

float activate(Activation kind, float x) {
  switch (kind) {
  case Activation::Silu:
    return x / (1 + std::exp(-x));
  case Activation::Sigmoid:
    return 1 / (1 + std::exp(-x));
  case Activation::Relu:
    return x < 0 ? 0 : x;
  case Activation::Exp:
    return std::exp(x);
  case Activation::Log:
    return std::log(x);
  case Activation::Sqrt:
    return std::sqrt(x);
  case Activation::Neg:
    return -x;
  case Activation::Abs:
    return std::abs(x);
  case Activation::Sin:
    return std::sin(x);
  case Activation::Cos:
    return std::cos(x);
  case Activation::Tanh:
    return std::tanh(x);
  case Activation::Erf:
    return std::erf(x);
  case Activation::Atan:
    return std::atan(x);
  case Activation::Floor:
    return std::floor(x);
  case Activation::Round:
    return std::nearbyint(x);
  }
  llvm_unreachable("every activation is handled");
}

template <typename T>
T compare(Binary kind, T a, T b) {
  return kind == Binary::Less ? a < b : kind == Binary::Equal ? a == b : a <= b;
}

float combineFloats(Binary kind, float a, float b) {
  switch (kind) {
  case Binary::Add:
    return a + b;
  case Binary::Sub:
    return a - b;
  case Binary::Mul:
    return a * b;
  case Binary::Div:
    return a / b;
  case Binary::Max:
    return a < b || std::isnan(b) ? b : a;
  case Binary::Min:
    return b < a || std::isnan(b) ? b : a;
  default:
    return compare(kind, a, b);
  }
}

uint64_t combineIntegers(Binary kind, int64_t a, int64_t b, int bits) {
  const uint64_t unsignedA = a;
  switch (kind) {
  case Binary::Add:
    return unsignedA + b;
  case Binary::Sub:
    return unsignedA - b;
  case Binary::Mul:
    return unsignedA * b;
  case Binary::Div:
    return b == 0 || b == -1 ? unsignedA * b : a / b;
  case Binary::Rem:
    return b == 0 || b == -1 ? 0 : a % b;
  case Binary::Max:
    return std::max(a, b);
  case Binary::Min:
    return std::min(a, b);
  case Binary::And:
    return a & b;
  case Binary::Or:
    return a | b;
  case Binary::Xor:
    return a ^ b;
  case Binary::Shl:
    return unsignedA << (b & (bits - 1));
  case Binary::Shr:
    return a >> (b & (bits - 1));
  default:
    return compare(kind, a, b);
  }
}

Number combine(Binary kind, Number a, Number b, Type element) {
  if (!element.isInteger())
    return {.real = combineFloats(kind, a.real, b.real)};
  return wrapToWidth(combineIntegers(kind, a.integer, b.integer,
                                     element.getIntOrFloatBitWidth()),
                     element);
}

Number convert(Number x, Type from, Type to) {
  if (to.isInteger() && from.isInteger())
    return wrapToWidth(x.integer, to);
  if (to.isInteger())
    return wrapToWidth(
        std::abs(x.real) < 0x1p63F ? static_cast<int64_t>(x.real) : 0, to);
  const float real = from.isInteger() ? static_cast<float>(x.integer) : x.real;
  if (isa<Float32Type>(to))
    return {.real = real};
  APFloat value(real);
  bool losesBits = false;
  value.convert(cast<FloatType>(to).getFloatSemantics(),
                APFloat::rmNearestTiesToEven, &losesBits);
  return {.real = value.convertToFloat()};
}

Numbers gatherStrided(const Numbers &input, ArrayRef<int64_t> shape,
                      const Strided &strided) {
  Numbers result(ShapedType::getNumElements(shape));
  SmallVector<int64_t> coordinates(shape.size());
  int64_t offset = strided.offset;
  for (Number &number : result) {
    number = input[offset];
    for (size_t axis = shape.size(); axis-- > 0;) {
      offset += strided.strides[axis];
      if (++coordinates[axis] < shape[axis])
        break;
      offset -= shape[axis] * strided.strides[axis];
      coordinates[axis] = 0;
    }
  }
  return result;
}

Numbers readWeight(const WeightData &weight) {
  Numbers numbers;
  if (weight.encoding->isInteger())
    for (int64_t value : readIntegers(weight))
      numbers.push_back({.integer = value});
  else
    for (float value : readFloats(weight))
      numbers.push_back({.real = value});
  return numbers;
}

std::function<Number(ArrayRef<Number>)> getElementFunction(Operation *op) {
  using In = ArrayRef<Number>;
  Type from = getElementType(op->getOperand(0)),
       to = getElementType(op->getResult(0));
  if (auto binary = dyn_cast<BinaryOp>(op))
    return [kind = binary.getKind(), from](In in) {
      return combine(kind, in[0], in[1], from);
    };
  if (auto activation = dyn_cast<ActivationOp>(op))
    return [kind = activation.getKind()](In in) {
      return Number{.real = activate(kind, in[0].real)};
    };
  if (isa<CastOp>(op))
    return [from, to](In in) { return convert(in[0], from, to); };
  return [isInteger = from.isInteger()](In in) {
    return in[(isInteger ? in[0].integer != 0 : in[0].real != 0) ? 1 : 2];
  };
}

Numbers mapElements(Operation *op, ArrayRef<const Numbers *> inputs) {
  ArrayRef<int64_t> shape = getShape(op->getResult(0));
  SmallVector<Numbers> broadcastInputs;
  for (auto [input, operand] : llvm::zip(inputs, op->getOperands()))
    broadcastInputs.push_back(gatherStrided(
        *input, shape, getBroadcastStrides(getShape(operand), shape)));
  SmallVector<Number> operands(broadcastInputs.size());
  const auto function = getElementFunction(op);
  for (size_t index = 0; index < broadcastInputs[0].size(); ++index) {
    for (size_t operandIndex = 0; operandIndex < broadcastInputs.size();
         ++operandIndex)
      operands[operandIndex] = broadcastInputs[operandIndex][index];
    broadcastInputs[0][index] = function(operands);
  }
  return std::move(broadcastInputs[0]);
}

Numbers concatenate(ConcatOp op, ArrayRef<const Numbers *> inputs) {
  int64_t outer =
      ShapedType::getNumElements(getShape(op).take_front(op.getAxis()));
  Numbers result;
  for (int64_t index = 0; index < outer; ++index)
    for (const Numbers *input : inputs) {
      size_t chunkSize = input->size() / outer;
      llvm::append_range(result,
                         ArrayRef(*input).slice(index * chunkSize, chunkSize));
    }
  return result;
}

Numbers reduce(ReduceOp op, const Numbers &input) {
  int64_t count = getShape(op.getInput())[op.getAxis()];
  int64_t inner = getDenseStrides(getShape(op))[op.getAxis()];
  Type element = getElementType(op);
  Binary kind = op.getKind();
  // Pairwise, because a single accumulator loses the small terms of a long sum.
  auto reduceRange = [&](auto &self, const Number *first,
                         int64_t size) -> Number {
    if (size == 1)
      return *first;
    return combine(kind, self(self, first, size / 2),
                   self(self, first + size / 2 * inner, size - size / 2),
                   element);
  };
  Numbers result(getElementCount(op));
  for (int64_t index = 0; index < std::ssize(result); ++index)
    result[index] = reduceRange(
        reduceRange, &input[index / inner * count * inner + index % inner],
        count);
  return result;
}

Numbers evaluateMatMul(MatMulOp op, const Numbers &lhs, const Numbers &rhs) {
  int64_t kSize = getShape(op.getLhs()).back(), columns = getShape(op).back();
  int64_t rows = getShape(op).drop_back().back();
  Numbers result(getElementCount(op), {.real = 0});
  for (int64_t row = 0; row < getElementCount(op) / columns; ++row)
    for (int64_t k = 0; k < kSize; ++k) {
      const Number *rhsRow = &rhs[(row / rows * kSize + k) * columns];
      Number *sums = &result[row * columns];
      float factor = lhs[row * kSize + k].real;
      for (int64_t column = 0; column < columns; ++column)
        sums[column].real += factor * rhsRow[column].real;
    }
  return result;
}

Numbers evaluateOp(Operation *op, ArrayRef<const Numbers *> inputs,
                   const WeightStore &weights) {
  Value result = op->getResult(0);
  return llvm::TypeSwitch<Operation *, Numbers>(op)
      .Case([&](WeightOp op) {
        return readWeight(weights.find(op.getName())->second);
      })
      .Case([&](ConstantOp op) {
        return Numbers(getElementCount(op), getSplatValue(op));
      })
      .Case([&](IotaOp) {
        Numbers numbers;
        for (int64_t index : llvm::seq(getElementCount(result)))
          numbers.push_back({.integer = index});
        return numbers;
      })
      .Case([&](ReshapeOp) { return *inputs[0]; })
      .Case<ViewOp, TransposeOp>([&](Operation *view) {
        return gatherStrided(*inputs[0], getShape(result),
                             getViewStrides(view));
      })
      .Case([&](GatherOp op) {
        int64_t rows = getShape(op.getTable()).front();
        int64_t chunkSize = inputs[0]->size() / rows;
        Numbers numbers;
        for (Number index : *inputs[1])
          llvm::append_range(
              numbers,
              ArrayRef(*inputs[0])
                  .slice(std::clamp<int64_t>(index.integer, 0, rows - 1) *
                             chunkSize,
                         chunkSize));
        return numbers;
      })
      .Case([&](ConcatOp op) { return concatenate(op, inputs); })
      .Case([&](ReduceOp op) { return reduce(op, *inputs[0]); })
      .Case([&](MatMulOp op) {
        return evaluateMatMul(op, *inputs[0], *inputs[1]);
      })
      .Default([&](Operation *) { return mapElements(op, inputs); });
}

} // namespace

Number getSplatValue(ConstantOp constant) {
  return convert({.real = constant.getValue().convertToFloat()},
                 Float32Type::get(constant.getContext()),
                 getElementType(constant));
}

std::optional<float> toSplatValue(Number number, Type element) {
  if (!element.isInteger())
    return number.real;
  auto real = static_cast<float>(number.integer);
  if (real < 0x1p63F && static_cast<int64_t>(real) == number.integer)
    return real;
  return std::nullopt;
}

Number evaluateElement(Operation *op, ArrayRef<Number> operands) {
  return getElementFunction(op)(operands);
}

bool canEvaluate(Operation *op, const WeightStore &weights) {
  if (auto weight = dyn_cast<WeightOp>(op))
    return weight.getEncoding().element != Element::Code &&
           weights.contains(weight.getName()) &&
           getElementCount(weight) <= kMaxElementCount;
  if (!op->hasTrait<Elemental>() || isa<RopeOp, SliceOp>(op))
    return false;
  Value result = op->getResult(0);
  int64_t kSize = isa<MatMulOp>(op) ? getShape(op->getOperand(0)).back() : 1;
  return !getDynamicDim(result) &&
         getElementCount(result) <= kMaxElementCount &&
         getElementCount(result) * kSize <= kMaxMultiplyCount;
}

std::optional<Numbers> evaluate(Value value, const WeightStore &weights) {
  struct Entry {
    int useCount = 0;
    Numbers numbers;
  };
  // Iterative, because a long chain of ops would overflow the stack.
  llvm::DenseMap<Value, Entry> entries;
  SmallVector<Operation *> order;
  SmallVector<std::pair<Operation *, unsigned>> stack{
      {value.getDefiningOp(), 0}};
  while (!stack.empty()) {
    auto [op, next] = stack.back();
    ++stack.back().second;
    if (next == 0 && !canEvaluate(op, weights))
      return std::nullopt;
    if (next == op->getNumOperands())
      order.push_back(stack.pop_back_val().first);
    else if (entries[op->getOperand(next)].useCount++ == 0)
      stack.emplace_back(op->getOperand(next).getDefiningOp(), 0);
  }
  for (Operation *op : order) {
    SmallVector<const Numbers *> inputs;
    for (Value operand : op->getOperands())
      inputs.push_back(&entries.at(operand).numbers);
    Numbers numbers = evaluateOp(op, inputs, weights);
    for (Value operand : op->getOperands())
      if (--entries[operand].useCount == 0)
        entries.erase(operand);
    entries[op->getResult(0)].numbers = std::move(numbers);
  }
  return std::move(entries[value].numbers);
}

} // namespace rlx::graph
