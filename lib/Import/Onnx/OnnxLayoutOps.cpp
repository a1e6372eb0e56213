// The ONNX ops that create, move or select data.
#include "lib/Import/Onnx/OnnxNode.h"
#include "lib/Weights/Values.h"

#include <cmath>

namespace rlx::graph {
namespace {

using Node = const OnnxNode &;

TypedTensor castToI64(Tensor x) { return castTo(x, getElementEncoding("i64")); }

Results buildConstant(Node node) {
  require(node.node.attributes.size() == 1 && node.node.outputs.size() == 1,
          "it must have one value");
  auto [kind, value] = *node.node.attributes.begin();
  const std::string &name = node.node.outputs[0];
  if (value.tensor)
    return node.graph.addConstant(name, value.tensor->data);
  const bool isFloat = kind.starts_with("value_float");
  require(isFloat || kind.starts_with("value_int"), "'{}' is not supported",
          kind);
  std::vector<int64_t> shape;
  if (kind.ends_with("s"))
    shape.push_back(isFloat ? value.floats.size() : value.integers.size());
  else if (isFloat) // Protobuf may omit a zero.
    value.floats.resize(1);
  else
    value.integers.resize(1);
  return node.graph.addConstant(
      name,
      createOwnedWeight(getElementEncoding(isFloat ? "f32" : "i64"), shape,
                        isFloat ? std::as_bytes(std::span(value.floats))
                                : std::as_bytes(std::span(value.integers))));
}

Results buildConstantOfShape(Node node) {
  const onnx::Attribute *attribute = node.findAttribute("value");
  Builder &builder = node.graph.builder;
  TypedTensor value =
      attribute && attribute->tensor
          ? node.graph.addConstant("constant", attribute->tensor->data)
          : TypedTensor{builder.createSplat({}, builder.getF32Type(), 0),
                        &getElementEncoding("f32")};
  return TypedTensor{expand(reshape(value, {}), node.getConstantIntegers(0)),
                     value.type};
}

Results buildRange(Node node) {
  auto getScalar = [&](size_t operand) -> double {
    require(node[operand].getElementCount() == 1,
            "its operands must be scalars");
    Number number = node.getConstant(operand).front();
    return node[operand].isInteger() ? double(number.integer) : number.real;
  };
  double count = std::ceil((getScalar(1) - getScalar(0)) / getScalar(2));
  require(count <= INT32_MAX, "its range is too long");
  Tensor steps = convert(node.graph.builder.createIota(std::max(count, 0.0)),
                         node[0].getElementType());
  return steps * node[2] + node[0];
}

/// A negative `index` counts from the end of a list of `size` elements.
int64_t clampIndex(int64_t index, int64_t size, int64_t minIndex,
                   int64_t maxIndex) {
  return std::min(std::max(index < 0 ? index + size : index, minIndex),
                  maxIndex);
}

Results buildShape(Node node) {
  const int64_t rank = node[0].getRank();
  int64_t start = clampIndex(node.getInteger("start", 0), rank, 0, rank);
  int64_t end = clampIndex(node.getInteger("end", rank), rank, start, rank);
  return castToI64(node.graph.builder.createIntegers(
      end - start, node[0].getShape().slice(start, end - start)));
}

Results buildReshape(Node node) {
  Tensor x = node[0];
  Shape shape = node.getConstantIntegers(1);
  for (auto [axis, size] : llvm::enumerate(shape))
    if (size == 0 && !node.getInteger("allowzero", 0))
      size = x.getSize(axis);
  if (int64_t *inferred = llvm::find(shape, -1); inferred != shape.end()) {
    *inferred = 1;
    *inferred =
        x.getElementCount() / std::max<int64_t>(countElements(shape), 1);
  }
  return reshape(x, shape);
}

Results buildFlatten(Node node) {
  Tensor x = node[0];
  int64_t axis = node.getInteger("axis", 1);
  axis = axis == x.getRank() ? axis : x.normalizeAxis(axis);
  return reshape(x, {countElements(x.getShape().take_front(axis)),
                     countElements(x.getShape().drop_front(axis))});
}

Results buildSqueeze(Node node) {
  if (std::optional<Shape> axes = node.findList("axes", 1))
    return squeezeAxes(node[0], *axes);
  return reshape(
      node[0], llvm::filter_to_vector(node[0].getShape(),
                                      [](int64_t size) { return size != 1; }));
}

Results buildUnsqueeze(Node node) {
  Shape axes = node.findList("axes", 1).value_or(Shape()),
        shape(node[0].getShape());
  const int64_t rank = shape.size() + axes.size();
  for (int64_t &axis : axes)
    axis += axis < 0 ? rank : 0;
  llvm::sort(axes);
  for (int64_t axis : axes) {
    require(axis >= 0 && axis <= std::ssize(shape), "there is no axis {}",
            axis);
    shape.insert(shape.begin() + axis, 1);
  }
  return reshape(node[0], shape);
}

Results buildSlice(Node node) {
  Tensor x = node[0];
  const Shape starts = node.findList("starts", 1).value_or(Shape());
  const Shape ends = node.findList("ends", 2).value_or(Shape());
  const Shape axes = node.findList("axes", 3).value_or(
      llvm::to_vector(llvm::seq<int64_t>(starts.size())));
  const Shape steps =
      node.findList("steps", 4).value_or(Shape(starts.size(), 1));
  require(llvm::all_equal(
              {starts.size(), ends.size(), axes.size(), steps.size()}) &&
              !llvm::is_contained(steps, 0),
          "it needs a start, an end and a step for each axis");
  for (auto [start, end, axis, requestedStep] :
       llvm::zip(starts, ends, axes, steps)) {
    const int64_t size = x.getSize(axis), isReversed = requestedStep < 0;
    const int64_t step =
        std::clamp<int64_t>(requestedStep, -INT32_MAX, INT32_MAX);
    int64_t first = clampIndex(start, size, 0, size - isReversed);
    int64_t distance =
        clampIndex(end, size, -isReversed, size - isReversed) - first;
    x = slice(x, axis, first,
              std::max<int64_t>(llvm::divideCeilSigned(distance, step), 0),
              step);
  }
  return x;
}

Results buildSplit(Node node) {
  const int64_t axis = node.getInteger("axis", 0), size = node[0].getSize(axis);
  const int64_t count = node.node.outputs.size();
  std::optional<Shape> sizes = node.findList("split", 1);
  require(count > 0 && (!sizes || std::ssize(*sizes) == count),
          "it needs a size for each result");
  Results parts;
  int64_t start = 0;
  for (int64_t part = 0; part < count; ++part) {
    int64_t length = sizes ? (*sizes)[part]
                           : std::min((size + count - 1) / count, size - start);
    parts.push_back({slice(node[0], axis, start, length)});
    start += length;
  }
  return parts;
}

Results buildPad(Node node) {
  Tensor x = node[0];
  const Shape pads = node.findList("pads", 1).value_or(Shape());
  const Shape axes = node.findList("axes", 3).value_or(getAxesFrom(x, 0));
  const auto mode = static_cast<PadMode>(
      node.getEnum("mode", {"constant", "reflect", "edge", "wrap"}));
  require(pads.size() == 2 * axes.size(), "it needs two amounts for each axis");
  Tensor value =
      node.hasOperand(2) ? node[2] : x.createScalar(node.getFloat("value", 0));
  for (auto [index, axis] : llvm::enumerate(axes))
    x = pad(x, axis, pads[index], pads[index + axes.size()], mode, value);
  return x;
}

int64_t getConstantScalar(Node node, size_t operand) {
  Shape values = node.getConstantIntegers(operand);
  require(values.size() == 1, "its operand {} must be one number", operand);
  return values.front();
}

Results buildTopK(Node node) {
  const int64_t axis = node.getInteger("axis", -1);
  Tensor indices = topKIndices(
      node.getInteger("largest", 1) ? Binary::Max : Binary::Min, node[0], axis,
      node.hasOperand(1) ? getConstantScalar(node, 1) : node.getInteger("k"));
  Results results = gatherElements(node[0], indices, axis);
  results.push_back(castToI64(indices));
  return results;
}

OnnxOp createArgReduceOp(Binary kind) {
  return [kind](Node node) {
    const int64_t axis = node.getInteger("axis", 0);
    Tensor index =
        argReduce(kind, node[0], axis, node.getInteger("select_last_index", 0));
    return castToI64(node.getInteger("keepdims", 1) ? index
                                                    : squeezeAxes(index, axis));
  };
}

Results buildCumSum(Node node) {
  const int64_t axis = getConstantScalar(node, 1);
  auto applyDirection = [&](Tensor x) {
    return node.getInteger("reverse", 0) ? reverse(x, axis) : x;
  };
  return applyDirection(cumulativeSum(applyDirection(node[0]), axis,
                                      node.getInteger("exclusive", 0)));
}

Results buildDropout(Node node) {
  require(!node.hasOperand(2) || getConstantScalar(node, 2) == 0,
          "it is in training mode; export the model for inference");
  Builder &builder = node.graph.builder;
  Results results = node[0];
  results.push_back(
      castTo(builder.createSplat(node[0].getShape(), builder.getI32Type(), 1),
             node.opset < 10 ? *node[0].type : getElementEncoding("bool")));
  return results;
}

} // namespace

void addOnnxLayoutOps(llvm::StringMap<OnnxOp> &ops) {
  ops["Constant"] = buildConstant;
  ops["ConstantOfShape"] = buildConstantOfShape;
  ops["Range"] = buildRange;
  ops["Shape"] = buildShape;
  ops["Size"] = [](Node n) {
    return castToI64(
        n.graph.builder.createIntegers({}, n[0].getElementCount()));
  };
  ops["Identity"] = [](Node n) { return n[0]; };
  ops["Dropout"] = buildDropout;
  ops["Cast"] = [](Node n) {
    return castTo(n[0], *onnx::findType(n.getInteger("to")));
  };
  ops["CastLike"] = [](Node n) { return castTo(n[0], *n[1].type); };
  ops["Reshape"] = buildReshape;
  ops["Flatten"] = buildFlatten;
  ops["Squeeze"] = buildSqueeze;
  ops["Unsqueeze"] = buildUnsqueeze;
  ops["Transpose"] = [](Node n) {
    Shape reversed = llvm::to_vector(llvm::reverse(llvm::seq(n[0].getRank())));
    return transpose(n[0], n.getIntegers("perm", reversed));
  };
  ops["Expand"] = [](Node n) {
    return expand(n[0],
                  broadcastShape(n[0].getShape(), n.getConstantIntegers(1)));
  };
  ops["Tile"] = [](Node n) { return tile(n[0], n.getConstantIntegers(1)); };
  ops["Slice"] = buildSlice;
  ops["Split"] = buildSplit;
  ops["Concat"] = [](Node n) {
    llvm::SmallVector<Tensor> parts;
    for (size_t index = 0; index < n.operands.size(); ++index)
      parts.push_back(n[index]);
    return concat(parts, n.getInteger("axis"));
  };
  ops["Pad"] = buildPad;
  ops["Gather"] = [](Node n) {
    return gather(n[0], n[1], n.getInteger("axis", 0));
  };
  ops["GatherElements"] = [](Node n) {
    return gatherElements(n[0], n[1], n.getInteger("axis", 0));
  };
  ops["Where"] = [](Node n) {
    return TypedTensor{select(n[0], n[1], n[2]), n[1].type};
  };
  ops["Trilu"] = [](Node n) {
    return trilu(n[0], n.getInteger("upper", 1),
                 n.hasOperand(1) ? getConstantScalar(n, 1) : 0);
  };
  ops["TopK"] = buildTopK;
  ops["ArgMax"] = createArgReduceOp(Binary::Max);
  ops["ArgMin"] = createArgReduceOp(Binary::Min);
  ops["CumSum"] = buildCumSum;
}

} // namespace rlx::graph
