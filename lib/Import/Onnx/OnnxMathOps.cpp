// The ONNX arithmetic, reduction, matmul, convolution and normalization ops.
#include "lib/Import/Onnx/OnnxNode.h"

#include <cmath>

namespace rlx::graph {
namespace {

using Node = const OnnxNode &;

TypedTensor convertToOperandType(Node node, Tensor x) {
  return convertResult(x, *node[0].type);
}
TypedTensor convertToBool(Tensor x) {
  return convertResult(x, getElementEncoding("bool"));
}

Tensor combineOperands(Node node, Binary kind) {
  Tensor result = node[0];
  for (size_t index = 1; index < node.operands.size(); ++index)
    result = apply(kind, result, node[index]);
  return result;
}

Results buildMod(Node node) {
  Tensor divisor = node[1], result = remainder(node[0], divisor);
  if (node.getInteger("fmod", 0))
    return result;
  Tensor isOpposite = logicalNot(equal(less(result, 0), less(divisor, 0)));
  return select(isOpposite * logicalNot(equal(result, 0)), result + divisor,
                result);
}

Results buildClip(Node node) {
  auto getBound = [&](const char *name, size_t operand) -> Tensor {
    if (node.findAttribute(name))
      return node[0].createScalar(node.getFloat(name, 0));
    return node.hasOperand(operand) ? node[operand] : Tensor();
  };
  Tensor low = getBound("min", 1);
  return clamp(node[0], low, getBound("max", 2));
}

Tensor selectIfNegative(Tensor x, Tensor then) {
  return select(less(x, 0), then, x);
}

OnnxOp createReduceOp(Tensor (*reduceAxes)(Tensor, Sizes)) {
  return [reduceAxes](Node node) {
    Shape axes = node.findList("axes", 1).value_or(Shape());
    if (axes.empty() && !node.getInteger("noop_with_empty_axes", 0))
      axes = llvm::to_vector(llvm::seq(node[0].getRank()));
    Tensor x = reduceAxes(node[0], axes);
    return convertToOperandType(
        node, node.getInteger("keepdims", 1) ? x : squeezeAxes(x, axes));
  };
}

template <Binary kind>
Tensor reduceBy(Tensor x, Sizes axes) {
  return reduce(kind, x, axes);
}

OnnxOp createSoftmaxOp(bool isLog) {
  return [isLog](Node node) {
    return softmax(node[0],
                   node.opset < 13
                       ? getAxesFrom(node[0], node.getInteger("axis", 1))
                       : Shape{node.getInteger("axis", -1)},
                   isLog);
  };
}

Results buildGemm(Node node) {
  auto getMatrix = [&](size_t operand, const char *flag) {
    Tensor x = node[operand];
    return node.getInteger(flag, 0) && x.getRank() > 1 ? moveAxis(x, -1, -2)
                                                       : x;
  };
  auto scaleByAttribute = [&](Tensor x, const char *factor) {
    return scale(x, node.getFloat(factor, 1));
  };
  Tensor a = getMatrix(0, "transA");
  Tensor y = scaleByAttribute(matmul(a, getMatrix(1, "transB")), "alpha");
  return node.hasOperand(2) && node.getFloat("beta", 1) != 0
             ? y + scaleByAttribute(node[2], "beta")
             : y;
}

double getEpsilon(Node node) { return node.getFloat("epsilon", 1e-5); }

Results buildLayerNorm(Node node) {
  const Shape axes = getAxesFrom(node[0], node.getInteger("axis", -1));
  Tensor average = mean(node[0], axes), x = node[0] - average;
  Tensor factor =
      1 / apply(Activation::Sqrt, mean(x * x, axes) + getEpsilon(node));
  x = x * factor * node[1];
  Results results = node.hasOperand(2) ? x + node[2] : x;
  for (Tensor statistic : {average, factor})
    results.push_back({statistic, &getElementEncoding("f32")});
  return results;
}

Results buildGroupNorm(Node node, int64_t groups,
                       bool hasPerGroupScale = false) {
  Tensor x = normalizeGroups(node[0], groups, getEpsilon(node));
  auto expandToChannels = [&](Tensor values) {
    if (hasPerGroupScale)
      values = tile(reshape(values, {groups, 1}), {1, x.getSize(1) / groups});
    return alignWithAxis(values, x, 1);
  };
  Tensor scaled = x * expandToChannels(node[1]);
  return scaled + expandToChannels(node[2]);
}

Results buildBatchNorm(Node node) {
  // Before opset 14, additional results selected training mode.
  const auto resultCount = llvm::count_if(
      node.node.outputs, [](auto &name) { return !name.empty(); });
  require(!node.getInteger("training_mode", 0) && resultCount <= 1,
          "it is in training mode; export the model for inference");
  // A vector is a batch with one channel.
  Tensor x = node[0].getRank() == 1 ? reshape(node[0], {node[0].getSize(0), 1})
                                    : Tensor(node[0]);
  return reshape(
      batchNorm(x, 1, {node[1], node[2], node[3], node[4]}, getEpsilon(node)),
      node[0].getShape());
}

Window readWindow(Node node, Sizes defaultSizes) {
  const Shape sizes = node.getIntegers("kernel_shape", defaultSizes);
  const size_t count = sizes.size();
  const Shape pads = node.getIntegers("pads", Shape(2 * count, 0));
  require(pads.size() == 2 * count, "it needs two pads for each axis");
  Window window{sizes, node.getIntegers("strides", Shape(count, 1)),
                node.getIntegers("dilations", Shape(count, 1)),
                Shape(Sizes(pads).take_front(count)),
                Shape(Sizes(pads).drop_front(count))};
  window.verify(node[0]);
  enum : uint8_t { NotSet, Valid, Upper, Lower };
  const size_t mode =
      node.getEnum("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  if (mode == Valid)
    window.before = window.after = Shape(count, 0);
  for (size_t axis = 0; axis < count && mode >= Upper; ++axis) {
    const int64_t size = node[0].getSize(2 + axis),
                  stride = window.strides[axis];
    const int64_t total = std::max<int64_t>(
        (size - 1) / stride * stride + window.getSpan(axis) - size, 0);
    window.before[axis] = (total + (mode == Lower)) / 2;
    window.after[axis] = total - window.before[axis];
  }
  return window;
}

/// With `ceil_mode`, the last window may extend beyond the padding.
Window applyCeilMode(Node node, Window window) {
  if (!node.getInteger("ceil_mode", 0))
    return window;
  for (size_t axis = 0; axis < window.sizes.size(); ++axis) {
    const int64_t stride = window.strides[axis];
    const int64_t end = window.before[axis] + node[0].getSize(2 + axis);
    const int64_t lastStart = end + window.after[axis] - window.getSpan(axis);
    if (int64_t last = llvm::divideCeilSigned(lastStart, stride) * stride;
        last < end)
      window.after[axis] += last - lastStart;
  }
  return window;
}

Results buildAveragePool(Node node) {
  const Window declared = readWindow(node, {});
  Window window = applyCeilMode(node, declared);
  Tensor sums = pool(Binary::Add, node[0], window, 0);
  // The divisors are the sums over an image of ones.
  Shape image{1, 1};
  for (size_t axis = 0; axis < window.sizes.size(); ++axis) {
    image.push_back(node[0].getSize(2 + axis));
    if (!node.getInteger("count_include_pad", 0))
      continue;
    image.back() += declared.before[axis] + declared.after[axis];
    window.before[axis] = 0;
    window.after[axis] -= declared.after[axis];
  }
  return sums /
         pool(Binary::Add, expand(sums.createScalar(1), image), window, 0);
}

Results buildMaxPool(Node node) {
  Tensor x = convert(node[0], node.graph.builder.getF32Type());
  return convertToOperandType(
      node, pool(Binary::Max, x, applyCeilMode(node, readWindow(node, {})),
                 -INFINITY));
}

Results buildConv(Node node) {
  require(node[1].getRank() > 2, "its weight has too few axes");
  Tensor x = convolve(node[0], node[1],
                      readWindow(node, node[1].getShape().drop_front(2)),
                      node.getInteger("group", 1));
  return node.hasOperand(2) ? x + alignWithAxis(node[2], x, 1) : x;
}

void addElementwiseOps(llvm::StringMap<OnnxOp> &ops) {
  using enum Binary;
  for (const char *name :
       {"Abs",       "Atan", "Ceil",     "Cos",      "Erf",  "Exp",   "Floor",
        "HardSwish", "Log",  "Mish",     "Neg",      "Relu", "Round", "Sigmoid",
        "Sign",      "Sin",  "Softplus", "Softsign", "Sqrt", "Tan",   "Tanh"})
    ops[name] = [name](Node n) {
      return convertToOperandType(n, findActivation(name)(n[0]));
    };
  for (auto [name, kind] :
       std::initializer_list<std::pair<const char *, Binary>>{{"Add", Add},
                                                              {"Sum", Add},
                                                              {"Sub", Sub},
                                                              {"Mul", Mul},
                                                              {"Div", Div},
                                                              {"Max", Max},
                                                              {"Min", Min},
                                                              {"And", And},
                                                              {"Or", Or},
                                                              {"Xor", Xor}})
    ops[name] = [kind](Node n) {
      return convertToOperandType(n, combineOperands(n, kind));
    };
  ops["Mean"] = [](Node n) {
    return combineOperands(n, Add) / n.operands.size();
  };
  ops["Pow"] = [](Node n) {
    return convertToOperandType(n, power(n[0], n[1]));
  };
  ops["Mod"] = buildMod;
  ops["Reciprocal"] = [](Node n) { return findActivation("Recip")(n[0]); };
  ops["Not"] = [](Node n) { return logicalNot(n[0]); };
  ops["Equal"] = [](Node n) { return convertToBool(apply(Equal, n[0], n[1])); };
  ops["Less"] = [](Node n) { return convertToBool(apply(Less, n[0], n[1])); };
  ops["Greater"] = [](Node n) {
    return convertToBool(apply(Less, n[1], n[0]));
  };
  ops["LessOrEqual"] = [](Node n) {
    return convertToBool(apply(LessEqual, n[0], n[1]));
  };
  ops["GreaterOrEqual"] = [](Node n) {
    return convertToBool(apply(LessEqual, n[1], n[0]));
  };
  ops["IsNaN"] = [](Node n) {
    return convertToBool(logicalNot(apply(Equal, n[0], n[0])));
  };
  ops["Clip"] = buildClip;
  ops["Gelu"] = [](Node n) {
    return findActivation(n.getEnum("approximate", {"none", "tanh"})
                              ? "GeluApprox"
                              : "Gelu")(n[0]);
  };
  ops["HardSigmoid"] = [](Node n) {
    return hardSigmoid(n[0], n.getFloat("alpha", 0.2), n.getFloat("beta", 0.5));
  };
  ops["LeakyRelu"] = [](Node n) {
    return selectIfNegative(n[0], n[0] * n.getFloat("alpha", 0.01));
  };
  ops["PRelu"] = [](Node n) { return selectIfNegative(n[0], n[0] * n[1]); };
  ops["Elu"] = [](Node n) {
    return selectIfNegative(n[0], (apply(Activation::Exp, n[0]) - 1) *
                                      n.getFloat("alpha", 1));
  };
}

} // namespace

void addOnnxMathOps(llvm::StringMap<OnnxOp> &ops) {
  using enum Binary;
  addElementwiseOps(ops);
  ops["ReduceSum"] = createReduceOp(reduceBy<Add>);
  ops["ReduceProd"] = createReduceOp(reduceBy<Mul>);
  ops["ReduceMax"] = createReduceOp(reduceBy<Max>);
  ops["ReduceMin"] = createReduceOp(reduceBy<Min>);
  ops["ReduceMean"] = createReduceOp(mean);
  ops["ReduceL2"] = createReduceOp([](Tensor x, Sizes axes) {
    return apply(Activation::Sqrt, reduce(Add, x * x, axes));
  });
  ops["Softmax"] = createSoftmaxOp(false);
  ops["LogSoftmax"] = createSoftmaxOp(true);

  ops["MatMul"] = [](Node n) { return matmul(n[0], n[1]); };
  ops["Gemm"] = buildGemm;
  ops["Conv"] = buildConv;
  ops["MaxPool"] = buildMaxPool;
  ops["AveragePool"] = buildAveragePool;
  ops["GlobalAveragePool"] = [](Node n) {
    return mean(n[0], getAxesFrom(n[0], 2));
  };
  ops["GlobalMaxPool"] = [](Node n) {
    return reduce(Max, n[0], getAxesFrom(n[0], 2));
  };

  ops["LayerNormalization"] = buildLayerNorm;
  ops["RMSNormalization"] = [](Node n) {
    const Shape axes = getAxesFrom(n[0], n.getInteger("axis", -1));
    return TypedTensor{normalizeRms(n[0], axes, getEpsilon(n)) * n[1],
                       n[1].type};
  };
  ops["BatchNormalization"] = buildBatchNorm;
  ops["InstanceNormalization"] = [](Node n) {
    return buildGroupNorm(n, n[0].getSize(1));
  };
  ops["GroupNormalization"] = [](Node n) {
    return buildGroupNorm(n, n.getInteger("num_groups"),
                          /*hasPerGroupScale=*/n.opset < 21);
  };
}

} // namespace rlx::graph
