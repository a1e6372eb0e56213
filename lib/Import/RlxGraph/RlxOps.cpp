// Lowers each op of an RLX graph.
#include "lib/Import/RlxGraph/RlxNode.h"

#include "llvm/ADT/StringSwitch.h"

#include <cmath>
#include <numbers>

using llvm::StringRef;

namespace rlx::graph {
namespace {

using Node = const RlxNode &;
using BinaryFunction = Tensor (*)(Tensor, Tensor);

/// Finite, so that a fully masked row does not yield NaN.
constexpr double kMaskedScore = -1e30;

template <Binary kind>
Tensor applyPrimitive(Tensor a, Tensor b) {
  return apply(kind, a, b);
}

BinaryFunction findBinary(StringRef name) {
  using enum Binary;
  return llvm::StringSwitch<BinaryFunction>(name)
      .Case("Add", applyPrimitive<Add>)
      .Case("Sub", applyPrimitive<Sub>)
      .Case("Mul", applyPrimitive<Mul>)
      .Case("Div", applyPrimitive<Div>)
      .Case("Max", applyPrimitive<Max>)
      .Case("Min", applyPrimitive<Min>)
      .Case("BitAnd", applyPrimitive<And>)
      .Case("BitOr", applyPrimitive<Or>)
      .Case("BitXor", applyPrimitive<Xor>)
      .Case("Shl", applyPrimitive<Shl>)
      .Case("Shr", applyPrimitive<Shr>)
      .Case("Pow", power)
      .Case("Mod", remainder)
      .Case("Atan2", atan2)
      .Default(nullptr);
}

BinaryFunction findComparison(StringRef name) {
  return llvm::StringSwitch<BinaryFunction>(name)
      .Case("Eq", applyPrimitive<Binary::Equal>)
      .Case("Lt", applyPrimitive<Binary::Less>)
      .Case("Le", applyPrimitive<Binary::LessEqual>)
      .Case("Ne", [](Tensor a, Tensor b) { return logicalNot(equal(a, b)); })
      .Case("Gt", [](Tensor a, Tensor b) { return less(b, a); })
      .Case("Ge", [](Tensor a, Tensor b) { return lessEqual(b, a); })
      .Default(nullptr);
}

/// For "Mean" it returns the sum, which the caller divides.
Binary getReduction(const JsonField &kind) {
  const std::string name = kind.getVariantName();
  require(llvm::is_contained({"Sum", "Mean", "Max", "Min", "Prod"}, name),
          "there is no reduction '{}'", name);
  return name == "Max"    ? Binary::Max
         : name == "Min"  ? Binary::Min
         : name == "Prod" ? Binary::Mul
                          : Binary::Add;
}

Tensor applyFusedActivation(Node node, Tensor x) {
  JsonField kind = node.fields["activation"];
  return kind ? findActivation(kind.getVariantName())(x) : x;
}

Tensor convertOperand(Node node, size_t operand) {
  return convertResult(node[operand], *node.type);
}

int64_t getAxis(Node node) { return node.fields["axis"].getInteger(); }

Tensor buildReduce(Node node) {
  Shape axes = node.fields["axes"].getIntegers();
  JsonField kind = node.fields["op"];
  return kind.getVariantName() == "Mean"
             ? mean(convertOperand(node, 0), axes)
             : reduce(getReduction(kind), convertOperand(node, 0), axes);
}

/// The operands from `first` on are gamma, and perhaps beta.
Tensor applyAffine(Node node, Tensor x, size_t first, int64_t axis) {
  x = x * alignWithAxis(node[first], x, axis);
  return node.operands.size() > first + 1
             ? x + alignWithAxis(node[first + 1], x, axis)
             : x;
}

template <Tensor (*normalise)(Tensor, Sizes, double)>
Tensor buildNorm(Node node) {
  int64_t axis = node.fields["axis"] ? getAxis(node) : -1;
  Tensor x = node[0];
  // A gamma longer than the axis covers those after it as well.
  if (node[1].getElementCount() != x.getSize(axis)) {
    Shape shape(x.getShape().take_front(x.normalizeAxis(axis)));
    shape.push_back(node[1].getElementCount());
    x = reshape(x, shape);
    axis = -1;
  }
  return reshape(applyAffine(node,
                             normalise(x, axis, node.fields["eps"].getFloat()),
                             1, axis),
                 node[0].getShape());
}

template <Tensor (*normalise)(Tensor, Sizes, double)>
Tensor buildResidualNorm(Node node) {
  const bool hasBias = node.fields["has_bias"].getFlag();
  Tensor x = hasBias ? node[0] + node[1] + node[2] : node[0] + node[1];
  return applyAffine(node, normalise(x, -1, node.fields["eps"].getFloat()),
                     2 + hasBias, -1);
}

Tensor splitLastAxis(Tensor x, int64_t size) {
  require(size > 0 && x.getSize(-1) % size == 0,
          "the last dimension, {}, is not a multiple of {}", x.getSize(-1),
          size);
  Shape shape(x.getShape().drop_back());
  shape.append({x.getSize(-1) / size, size});
  return reshape(x, shape);
}

Tensor maskScores(Node node, Tensor scores) {
  JsonField field = node.fields[node.fields["mask"] ? "mask" : "mask_kind"];
  auto [kind, window] = field.getVariant();
  if (kind == "None")
    return scores;
  if (kind == "Bias")
    return scores + node[3];
  const int64_t queries = scores.getSize(2), keys = scores.getSize(3);
  Tensor maskedScore = scores.createScalar(kMaskedScore);
  if (kind == "Custom")
    return select(
        less(convert(reshape(node[3], {scores.getSize(0), 1, 1, keys}),
                     scores.getElementType()),
             0.5),
        maskedScore, scores);
  require(kind == "Causal" || kind == "SlidingWindow", "there is no mask '{}'",
          kind);
  Builder &builder = node.graph.builder;
  Tensor distance = builder.createIota(queries, 1) + (keys - queries) -
                    builder.createIota(keys);
  Tensor isVisible = lessEqual(0, distance);
  if (kind == "SlidingWindow")
    isVisible =
        isVisible & lessEqual(distance, std::min(window.getInteger(), keys));
  return select(isVisible, scores, maskedScore);
}

Tensor buildAttention(Node node) {
  const int64_t heads = node.fields["num_heads"].getInteger();
  const int64_t size = node.fields["head_dim"].getInteger();
  JsonField valueSize = node.fields["v_head_dim"];
  const bool headsFirst = node[0].getRank() == 4 && node[0].getSize(1) == heads;
  // [B, H, S, D], with grouped key and value heads repeated.
  auto toHeadMajor = [&](Tensor x, int64_t headSize) {
    x = x.getRank() == 4 ? x : splitLastAxis(x, headSize);
    if (x.getRank() == 3)
      x = reshape(x, {1, x.getSize(0), x.getSize(1), headSize});
    x = headsFirst ? x : moveAxis(x, 2, 1);
    require(x.getRank() == 4 && x.getSize(3) == headSize && x.getSize(1) > 0 &&
                heads % x.getSize(1) == 0,
            "{} does not hold {} heads of {}", formatShape(x.getShape()), heads,
            headSize);
    Shape shape{x.getSize(0), x.getSize(1), 1, x.getSize(2), headSize};
    x = reshape(x, shape);
    shape[2] = heads / shape[1];
    return reshape(expand(x, shape), {shape[0], heads, shape[3], headSize});
  };
  Tensor queries = toHeadMajor(node[0], size),
         keys = toHeadMajor(node[1], size);
  Tensor scores = matmul(queries, moveAxis(keys, 3, 2)) *
                  node.fields["score_scale"].getFloatOr(1 / std::sqrt(size));
  if (double cap = node.fields["attn_logit_softcap"].getFloatOr(0); cap > 0)
    scores = softcap(scores, cap);
  Tensor probabilities = softmax(maskScores(node, scores), -1);
  Tensor output =
      matmul(probabilities,
             toHeadMajor(node[2], valueSize ? valueSize.getInteger() : size));
  return reshape(headsFirst ? output : moveAxis(output, 1, 2), node.shape);
}

Tensor buildRope(Node node) {
  const int64_t size = node.fields["head_dim"].getInteger();
  JsonField count = node.fields["n_rot"], style = node.fields["style"];
  const int64_t pairs = (count ? count.getInteger() : size) / 2;
  const bool isAdjacent = style && style.getVariantName() == "GptJ";
  require(isAdjacent || !style || style.getVariantName() == "NeoX",
          "'style' must be NeoX or GptJ");
  Tensor x = splitLastAxis(node[0], size);
  const int64_t positions = x.getSize(-3);
  auto sliceTable = [&](Tensor all) {
    all = reshape(all,
                  {countElements(all.getShape().drop_back(all.getRank() > 0)),
                   1, all.getSize(-1)});
    return slice(slice(all, 0, 0, positions), 2, 0, pairs);
  };
  Tensor cos = sliceTable(node[1]), sin = sliceTable(node[2]);
  const int64_t step = isAdjacent ? 2 : 1;
  Tensor a = slice(x, -1, 0, pairs, step);
  Tensor b = slice(x, -1, isAdjacent ? 1 : pairs, pairs, step);
  Tensor first = a * cos - b * sin, second = b * cos + a * sin;
  Shape rotatedShape(x.getShape());
  rotatedShape.back() = 2 * pairs;
  if (isAdjacent) {
    first = splitLastAxis(first, 1);
    second = splitLastAxis(second, 1);
  }
  return reshape(concat({reshape(concat({first, second}, -1), rotatedShape),
                         slice(x, -1, 2 * pairs, size - 2 * pairs)},
                        -1),
                 node[0].getShape());
}

Tensor buildUpdateSlice(Node node) {
  Tensor x = node[0], update = node[1];
  const int64_t axis = x.normalizeAxis(getAxis(node)),
                count = update.getSize(axis);
  require(count <= x.getSize(axis), "its update is longer than its operand");
  Tensor start = normalizeIndices(maximum(reshape(node[2], {}), 0),
                                  x.getSize(axis) - count + 1);
  Tensor index = node.graph.builder.createIota(x.getSize(axis)) - start;
  return select(
      alignWithAxis(lessEqual(0, index) & less(index, count), x, axis),
      gather(update, maximum(index, 0), axis), x);
}

Window readWindow(Node node) {
  Shape sizes = node.fields["kernel_size"].getIntegers();
  Shape padding = node.fields["padding"].getIntegers();
  JsonField dilation = node.fields["dilation"];
  return {sizes, node.fields["stride"].getIntegers(),
          dilation ? dilation.getIntegers() : Shape(sizes.size(), 1), padding,
          padding};
}

Tensor buildConvolution(Node node) {
  Tensor x = convolve(node[0], node[1], readWindow(node),
                      node.fields["groups"].getInteger());
  if (node.op == "Conv")
    return x;
  x = x + alignWithAxis(node[2], x, 1);
  return applyFusedActivation(
      node, node.fields["has_residual"].getFlag() ? x + node[3] : x);
}

Tensor buildPool(Node node) {
  const Window window = readWindow(node);
  Binary kind = getReduction(node.fields["kind"]);
  Tensor x = pool(kind, node[0], window,
                  kind == Binary::Max   ? -INFINITY
                  : kind == Binary::Min ? INFINITY
                                        : kind == Binary::Mul);
  return node.fields["kind"].getVariantName() == "Mean"
             ? x / countElements(window.sizes)
             : x;
}

Tensor buildPad(Node node) {
  auto [name, value] = node.fields["mode"].getVariant();
  constexpr std::array kModes = {"Constant", "Reflect", "Replicate",
                                 "Circular"};
  const auto *mode = llvm::find(kModes, name);
  require(mode != kModes.end(), "there is no padding '{}'", name);
  require(name != "Constant" || value,
          "JSON lost the infinite or NaN value that it pads with");
  Tensor x = node[0];
  for (auto [axis, pair] : llvm::enumerate(node.fields["pads"].getItems())) {
    Shape amounts = pair.getIntegers();
    require(amounts.size() == 2, "'pads' must hold pairs");
    x = pad(x, axis, amounts[0], amounts[1],
            static_cast<PadMode>(mode - kModes.begin()),
            x.createScalar(value.getFloatOr(0)));
  }
  return x;
}

Tensor buildSample(Node node) {
  Tensor logits = node[0], ids;
  const double temperature = node.fields["temperature"].getFloat();
  if (temperature <= 0)
    return argReduce(Binary::Max, logits, -1);
  if (int64_t topK = node.fields["top_k"].getInteger();
      topK > 0 && topK < logits.getSize(-1)) {
    ids = topKIndices(Binary::Max, logits, -1, topK);
    logits = gatherElements(logits, ids, -1);
  }
  logits = logits / temperature;
  if (double topP = node.fields["top_p"].getFloat(); topP < 1) {
    // Keeps a token if the more probable ones sum to less than top_p.
    Tensor probabilities = softmax(logits, -1);
    Tensor column = splitLastAxis(probabilities, 1);
    Tensor row = splitLastAxis(probabilities, probabilities.getSize(-1));
    Tensor precedingMass = reduce(Binary::Add, less(column, row) * row, -1);
    logits = select(
        less(reshape(precedingMass, logits.getShape()), std::max(topP, 1e-30)),
        logits, logits.createScalar(kMaskedScore));
  }
  // The Gumbel-max trick samples from the softmax distribution.
  auto log = [](Tensor x) { return apply(Activation::Log, x); };
  Tensor noise = node.graph.sampleUniform(logits.getShape(),
                                          node.fields["seed"].getInteger());
  Tensor sampled = argReduce(Binary::Max, logits - log(0 - log(noise)), -1);
  return ids ? gatherElements(ids, sampled, -1) : sampled;
}

Tensor buildRngNormal(Node node) {
  const int64_t key = node.fields["key"].getInteger();
  Tensor radius = apply(
      Activation::Sqrt,
      -2 * apply(Activation::Log, node.graph.sampleUniform(node.shape, key)));
  Tensor angle =
      node.graph.sampleUniform(node.shape, key, 1) * (2 * std::numbers::pi);
  return radius * apply(Activation::Cos, angle) *
             node.fields["scale"].getFloat() +
         node.fields["mean"].getFloat();
}

Tensor applySwiGlu(Tensor up, Tensor gate) { return up * silu(gate); }

llvm::StringMap<RlxOp> createOpTable() {
  // clang-format off
  return {
      {"Activation", {1, [](Node n) { return findActivation(n.fields.getVariantName())(n[0]); }}},
      {"Binary", {2, [](Node n) {
         Tensor a = convertOperand(n, 0);
         return findBinary(n.fields.getVariantName())(a, convertOperand(n, 1)); }}},
      {"Compare", {2, [](Node n) { return findComparison(n.fields.getVariantName())(n[0], n[1]); }}},
      {"Where", {3, [](Node n) { return select(n[0], n[1], n[2]); }}},
      {"Fma", {3, [](Node n) { return n[0] * n[1] + n[2]; }}},
      {"Clamp", {1, [](Node n) {
         auto getBound = [&](const char *key) {
           return n.fields[key] ? n[0].createScalar(n.fields[key].getFloat()) : Tensor(); };
         Tensor low = getBound("min");
         return clamp(n[0], low, getBound("max")); }}},
      {"Cast", {1, [](Node n) { return Tensor(castTo(n[0], *n.type)); }}},
      {"StopGradient", {1, [](Node n) { return n[0]; }}},

      {"Reshape", {1, [](Node n) { return reshape(n[0], n.shape); }}},
      {"Expand", {1, [](Node n) { return expand(n[0], n.shape); }}},
      {"Transpose", {1, [](Node n) { return transpose(n[0], n.fields["perm"].getIntegers()); }}},
      {"Narrow", {1, [](Node n) {
         return slice(n[0], getAxis(n), n.fields["start"].getInteger(), n.fields["len"].getInteger()); }}},
      {"Slice", {1, [](Node n) {
         return slice(n[0], getAxis(n), n.fields["start"].getInteger(), n.fields["len"].getInteger(),
                      n.fields["step"].getInteger()); }}},
      {"Concat", {SIZE_MAX, [](Node n) { return concat(n.operands, getAxis(n)); }}},
      {"Pad", {1, buildPad}},
      {"Tile", {1, [](Node n) { return tile(n[0], n.fields["reps"].getIntegers()); }}},
      {"Reverse", {1, [](Node n) {
         Tensor x = n[0];
         for (int64_t axis : n.fields["axes"].getIntegers())
           x = reverse(x, axis);
         return x; }}},
      {"Trilu", {1, [](Node n) {
         return trilu(n[0], n.fields["upper"].getFlag(), n.fields["diagonal"].getInteger()); }}},
      {"Gather", {2, [](Node n) { return gather(n[0], n[1], getAxis(n)); }}},
      {"GatherElements", {2, [](Node n) { return gatherElements(n[0], n[1], getAxis(n)); }}},
      {"DynamicUpdateSlice", {3, buildUpdateSlice}},

      {"Reduce", {1, buildReduce}},
      {"Cumsum", {1, [](Node n) {
         return cumulativeSum(n[0], getAxis(n), n.fields["exclusive"].getFlag()); }}},
      {"Softmax", {1, [](Node n) { return softmax(n[0], getAxis(n)); }}},
      {"ArgMax", {1, [](Node n) { return argReduce(Binary::Max, n[0], getAxis(n)); }}},
      {"ArgMin", {1, [](Node n) { return argReduce(Binary::Min, n[0], getAxis(n)); }}},
      {"TopK", {1, [](Node n) {
         return topKIndices(Binary::Max, n[0], -1, n.fields["k"].getInteger()); }}},
      {"Sample", {1, buildSample}},
      {"RngNormal", {1, buildRngNormal}},
      {"RngUniform", {1, [](Node n) {
         double low = n.fields["low"].getFloat(), high = n.fields["high"].getFloat();
         return n.graph.sampleUniform(n.shape, n.fields["key"].getInteger()) * (high - low) + low; }}},

      {"RmsNorm", {3, buildNorm<normalizeRms>}},
      {"LayerNorm", {3, buildNorm<normalizeMeanVariance>}},
      {"FusedResidualRmsNorm", {5, buildResidualNorm<normalizeRms>}},
      {"FusedResidualLN", {5, buildResidualNorm<normalizeMeanVariance>}},
      {"LayerNorm2d", {3, [](Node n) {
         return applyAffine(n, normalizeMeanVariance(n[0], 1, n.fields["eps"].getFloat()), 1, 1); }}},
      {"GroupNorm", {3, [](Node n) {
         return applyAffine(n, normalizeGroups(n[0], n.fields["num_groups"].getInteger(),
                                            n.fields["eps"].getFloat()), 1, 1); }}},
      {"BatchNormInference", {5, [](Node n) {
         return batchNorm(n[0], -1, {n[1], n[2], n[3], n[4]}, n.fields["eps"].getFloat()); }}},

      {"MatMul", {2, [](Node n) { return matmul(n[0], n[1]); }}},
      {"FusedMatMulBiasAct", {3, [](Node n) { return applyFusedActivation(n, matmul(n[0], n[1]) + n[2]); }}},
      {"FusedMatMulResidual", {3, [](Node n) { return matmul(n[0], n[1]) + n[2]; }}},
      {"Linear", {3, [](Node n) {
         Tensor x = matmul(n[0], n[1]);
         return applyFusedActivation(n, n.fields["has_bias"].getFlag() ? x + n[2] : x); }}},
      {"LoraMatMul", {4, [](Node n) {
         Tensor base = matmul(n[0], n[1]);
         return base + matmul(matmul(n[0], n[2]), n[3]) * n.fields["scale"].getFloat(); }}},
      {"GroupedMatMul", {3, [](Node n) {
         Tensor rows = splitLastAxis(n[0], n[0].getSize(-1));
         return matmul(rows, gather(n[1], reshape(n[2], n[0].getShape().drop_back()))); }}},
      {"SwiGLU", {4, [](Node n) {
         Tensor up = matmul(n[0], n[1]);
         return matmul(applySwiGlu(up, matmul(n[0], n[2])), n[3]); }}},
      {"FusedSwiGLU", {1, [](Node n) {
         int64_t half = n[0].getSize(-1) / 2, gate = n.fields["gate_first"].getFlag() ? 0 : half;
         Tensor up = slice(n[0], -1, half - gate, half);
         return applySwiGlu(up, slice(n[0], -1, gate, half)); }}},
      {"Attention", {4, buildAttention}},
      {"Rope", {3, buildRope}},
      {"RoPE", {3, buildRope}},

      {"Conv", {2, buildConvolution}},
      {"FusedConvBiasAct", {4, buildConvolution}},
      {"Pool", {1, buildPool}},
  };
  // clang-format on
}

} // namespace

const RlxOp *findRlxOp(StringRef name) {
  static const llvm::StringMap<RlxOp> ops = createOpTable();
  auto found = ops.find(name);
  return found == ops.end() ? nullptr : &found->second;
}

std::string findUnsupportedKind(const std::string &op,
                                const JsonField &fields) {
  if (op == "Binary")
    return findBinary(fields.getVariantName()) ? "" : fields.getVariantName();
  if (op == "Compare")
    return findComparison(fields.getVariantName()) ? ""
                                                   : fields.getVariantName();
  JsonField kind = op == "Activation" ? fields : fields["activation"];
  if (op != "Activation" && !kind)
    return "";
  return findActivation(kind.getVariantName()) ? "" : kind.getVariantName();
}

} // namespace rlx::graph
