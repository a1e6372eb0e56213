#include "lib/Import/Layers/MixtureOfExperts.h"

#include "runtime/Format/Panels.h"

#include <cstring>

namespace rlx::graph {
namespace {

/// Published models have at most 512 experts, and 10 per token.
constexpr int64_t kMaxExpertCount = 2048, kMaxExpertsPerToken = 32;

Dimension readFirstDimension(Decoder &decoder,
                             std::initializer_list<FormatName> keys,
                             int64_t layer) {
  return decoder.readLayerDimension(decoder.checkpoint.selectKey(keys), layer);
}

WeightData sliceRows(WeightData matrix, int64_t first, int64_t count) {
  matrix.bytes = matrix.bytes.subspan(first * matrix.getRowBytes(),
                                      count * matrix.getRowBytes());
  matrix.shape = {count, matrix.getColumnCount()};
  return matrix;
}

/// `parts` have one shape and encoding.
WeightData concatenateRows(std::vector<WeightData> parts) {
  const int64_t partRows = parts[0].getRowCount();
  const int64_t rowBytes = parts[0].getRowBytes();
  WeightData result{parts[0].encoding,
                    {partRows * std::ssize(parts), parts[0].getColumnCount()}};
  result.derive = [=, parts = std::move(parts)](int64_t first, int64_t count,
                                                std::byte *out) {
    for (int64_t row = first; row < first + count; ++row, out += rowBytes)
      std::memcpy(out, &parts[row / partRows].bytes[row % partRows * rowBytes],
                  rowBytes);
  };
  return result;
}

} // namespace

MixtureOfExperts::MixtureOfExperts(Decoder &decoder, int64_t layer,
                                   const std::string &modulePath)
    : expertCount(readFirstDimension(
          decoder, {{"", "num_local_experts"}, {"expert_count", "num_experts"}},
          layer)),
      routerName(getLayerName(layer, {"ffn_gate_inp", modulePath + "gate"})),
      decoder(decoder), checkpoint(decoder.checkpoint), layer(layer),
      modulePath(modulePath) {
  for (const char *key : {"expert_gating_func", "expert_group_count"})
    if (checkpoint.find<int64_t>({key, ""}) > 1)
      checkpoint.rejectFeature({key, ""},
                               "a router other than an ungrouped softmax");
  shouldRenormalize =
      checkpoint.find<bool>({"expert_weights_norm", ""}).value_or(true);
}

bool MixtureOfExperts::hasRouter() {
  return checkpoint.findTensor(routerName + ".weight");
}

Tensor MixtureOfExperts::computeRouterLogits(Tensor x) {
  return decoder.applyLinear(x, routerName, expertCount, decoder.hiddenSize);
}

Tensor MixtureOfExperts::selectTopK(Tensor routerLogits, Tensor expertScales) {
  const Dimension topK = readFirstDimension(
      decoder,
      {{"", "top_k_experts"}, {"expert_used_count", "num_experts_per_tok"}},
      layer);
  if (expertCount.value > kMaxExpertCount)
    fail({.hint = "use another model"}, "{} is {}, but the maximum is {}",
         expertCount.source, expertCount.value, kMaxExpertCount);
  if (topK.value > std::min(expertCount.value, kMaxExpertsPerToken))
    fail({.hint = "use another model"},
         "{} is {}, but the maximum is min({}={}, {})", topK.source, topK.value,
         expertCount.source, expertCount.value, kMaxExpertsPerToken);
  return decoder.builder.make<MoeTopKOp>(
      routerLogits.deriveType(
          {kSymbolic, topK.value},
          decoder.builder.getType<AssignmentType>(expertCount.value, 1)),
      routerLogits, expertScales, shouldRenormalize);
}

Tensor MixtureOfExperts::applyExperts(Tensor x, Tensor assignments,
                                      ActivationFunction activation) {
  const Dimension &hiddenSize = decoder.hiddenSize;
  const Dimension size = readFirstDimension(
      decoder,
      {{"expert_feed_forward_length", "moe_intermediate_size"},
       {"", "expert_intermediate_size"},
       {"feed_forward_length", "intermediate_size"}},
      layer);
  Tensor gate =
      activation(applyGroupedMatmul(x, assignments, "gate", size, hiddenSize));
  Tensor y = gate * applyGroupedMatmul(x, assignments, "up", size, hiddenSize);
  // With the routing weights applied first, the combine step is a plain sum.
  y = y * decoder.builder.make<MoeWeightsOp>(assignments);
  return applyGroupedMatmul(y, assignments, "down", hiddenSize, size);
}

Tensor MixtureOfExperts::applyGroupedMatmul(Tensor x, Tensor assignments,
                                            const std::string &role,
                                            const Dimension &rows,
                                            const Dimension &columns) {
  if (rows.value % kPanelRows != 0)
    fail({.hint = "use another model"},
         "{} is {}, but experts need a multiple of {}", rows.source, rows.value,
         kPanelRows);
  ModelBuilder &builder = decoder.builder;
  const auto [name, data] = stackExperts(role, rows, columns);
  auto weight = builder.getWeight(name, data).getDefiningOp<WeightOp>();
  weight.setPanels(true);
  if (role == "down")
    return builder.make<GroupedMatMulReduceOp>(x, weight, assignments);
  return builder.make<GroupedMatMulOp>(x, weight, assignments);
}

/// A checkpoint has one tensor per role, one for gate and up together, or one
/// per expert and role.
NamedTensor MixtureOfExperts::stackExperts(const std::string &role,
                                           const Dimension &rows,
                                           const Dimension &columns) {
  auto getStackedName = [&](const std::string &name) {
    return getLayerName(layer, {"ffn_" + name + "_exps.weight",
                                modulePath + "experts." + name + "_proj"});
  };
  const int64_t count = expertCount.value;
  const std::string source = (expertCount * rows * columns).source;
  const std::string name = checkpoint.getName(getStackedName(role));
  if (const NamedTensor *tensor = checkpoint.findTensor(getStackedName(role))) {
    requireShape(*tensor, {count, rows.value, columns.value}, source);
    return {name, sliceRows(tensor->second, 0, count * rows.value)};
  }

  std::vector<WeightData> parts;
  if (const NamedTensor *fused =
          checkpoint.findTensor(getStackedName("gate_up"));
      fused && role != "down") {
    requireShape(*fused, {count, 2 * rows.value, columns.value}, source);
    for (int64_t expert = 0; expert < count; ++expert)
      parts.push_back(sliceRows(fused->second,
                                (2 * expert + (role == "up")) * rows.value,
                                rows.value));
    return {name, concatenateRows(std::move(parts))};
  }

  auto getExpertName = [&](int64_t expert, const std::string &submodule) {
    const std::string index = std::to_string(expert);
    return getLayerName(layer,
                        {"ffn_" + role + "." + index,
                         modulePath + "experts." + index + "." + submodule}) +
           ".weight";
  };
  std::string submodule = role == "gate" ? "w1" : role == "up" ? "w3" : "w2";
  if (!checkpoint.findTensor(getExpertName(0, submodule)))
    submodule = role + "_proj";
  // With no layout present, report the most common name as missing.
  if (!checkpoint.findTensor(getExpertName(0, submodule)))
    checkpoint.getTensor(getStackedName(role));
  for (int64_t expert = 0; expert < count; ++expert) {
    const NamedTensor &tensor =
        checkpoint.getTensor(getExpertName(expert, submodule));
    requireShape(tensor, {rows.value, columns.value}, source);
    parts.push_back(tensor.second);
    if (tensor.second.encoding != parts[0].encoding)
      fail({.hint = "quantise the model again"},
           "tensor '{}' is {}, but the layer's first expert is {}",
           tensor.first, tensor.second.encoding->name, parts[0].encoding->name);
  }
  return {name, concatenateRows(std::move(parts))};
}

} // namespace rlx::graph
