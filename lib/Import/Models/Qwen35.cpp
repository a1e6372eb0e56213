// Qwen3.5: most layers are Gated DeltaNets, and the others gated attention.
#include "lib/Import/Layers/GatedDeltaNet.h"
#include "lib/Import/Layers/MixtureOfExperts.h"
#include "lib/Import/Layers/Transformer.h"
#include "lib/Import/Models/Architectures.h"

#include <nlohmann/json.hpp>

namespace rlx::graph {
namespace {

/// Marks the tensors of the multi-token prediction (MTP) layers as used, and
/// returns the count of the layers before them.
int64_t skipMtpLayers(Decoder &decoder) {
  Checkpoint &checkpoint = decoder.checkpoint;
  const FormatName key{"nextn_predict_layers", ""};
  const int64_t mtpLayerCount = checkpoint.find<int64_t>(key).value_or(0);
  if (mtpLayerCount < 0 || mtpLayerCount >= decoder.layerCount)
    fail({.hint = "convert the model again"}, "'{}' is {} of {} blocks",
         checkpoint.getKey(key), mtpLayerCount, decoder.layerCount);
  const int64_t layerCount = decoder.layerCount - mtpLayerCount;
  for (const auto &[name, data] : checkpoint.tensors) {
    llvm::StringRef suffix = name;
    int64_t layer = 0;
    if (name.starts_with("mtp.") || name.starts_with("model.mtp.") ||
        (suffix.consume_front("blk.") && !suffix.consumeInteger(10, layer) &&
         layer >= layerCount && layer < decoder.layerCount))
      checkpoint.findTensor({name, name});
  }
  return layerCount;
}

bool isRecurrent(Checkpoint &checkpoint, int64_t layer) {
  auto getElement = [&](const FormatName &key, const auto &values) {
    if (values.size() != 1)
      checkpoint.checkPerLayerSize(key, values.size());
    return values[values.size() == 1 ? 0 : layer];
  };
  if (const FormatName key{"attention.recurrent_layers", ""};
      const auto flags = checkpoint.find<std::vector<bool>>(key))
    return getElement(key, *flags);
  if (const FormatName key{"", "layer_types"};
      const auto types = checkpoint.find<std::vector<std::string>>(key)) {
    const std::string type = getElement(key, *types);
    if (type != "linear_attention" && type != "full_attention")
      checkpoint.rejectFeature(key, "the layer type '" + type + "'");
    return type == "linear_attention";
  }
  const FormatName kvHeadKey{"attention.head_count_kv", ""};
  if (const auto counts = checkpoint.find<std::vector<int64_t>>(kvHeadKey);
      counts && llvm::is_contained(*counts, 0))
    return getElement(kvHeadKey, *counts) == 0;
  const int64_t interval = checkpoint.getCount(
      {"full_attention_interval", "full_attention_interval"}, 4);
  return (layer + 1) % interval != 0;
}

/// The expert that processes every token, scaled by its own sigmoid gate.
Tensor applySharedExpert(Decoder &decoder, int64_t layer, Tensor x) {
  const Dimension &hiddenSize = decoder.hiddenSize;
  const Dimension size = decoder.readDimension(
      {"expert_shared_feed_forward_length", "shared_expert_intermediate_size"});
  auto project = [&](Tensor input, const std::string &role,
                     const Dimension &rows, const Dimension &columns) {
    const FormatName name{"ffn_" + role + "_shexp",
                          "mlp.shared_expert." + role + "_proj"};
    return decoder.applyLinear(input, getLayerName(layer, name), rows, columns);
  };
  const FormatName name =
      getLayerName(layer, {"ffn_gate_inp_shexp", "mlp.shared_expert_gate"});
  NamedTensor row = decoder.checkpoint.getTensor(name + ".weight");
  if (row.second.shape.size() == 1)
    row.second.shape = {1, row.second.getColumnCount()};
  requireShape(row, {1, hiddenSize.value}, hiddenSize.source);
  Tensor expertWeight = sigmoid(decoder.applyLinear(
      x, decoder.builder.getWeight(row.first, row.second), name));
  Tensor gate = silu(project(x, "gate", size, hiddenSize));
  Tensor y = gate * project(x, "up", size, hiddenSize);
  return project(y, "down", hiddenSize, size) * expertWeight;
}

void buildHybrid(Decoder &decoder, Sublayer mlp) {
  Checkpoint &checkpoint = decoder.checkpoint;
  requireSilu(checkpoint);
  decoder.normWeightOffset = checkpoint.isGguf() ? 0 : 1;
  // No layer reads this key if all are recurrent.
  checkpoint.findJson({"attention.head_count_kv", "num_key_value_heads"});

  Tensor x = decoder.embedTokens();
  AttentionOptions options = readAttentionOptions(decoder, RopeStyle::NeoX);
  options.hasQkNorm = options.hasOutputGate = true;
  const int64_t layerCount = skipMtpLayers(decoder);
  for (int64_t layer = 0; layer < layerCount; ++layer) {
    Tensor y = decoder.applyRmsNorm(
        x, getLayerName(layer, {"attn_norm", "input_layernorm"}));
    x = x + (isRecurrent(checkpoint, layer)
                 ? applyGatedDeltaNet(decoder, layer, y)
                 : SelfAttention(decoder, layer, options)(y));
    y = decoder.applyRmsNorm(
        x, getLayerName(layer,
                        {"post_attention_norm", "post_attention_layernorm"}));
    x = x + mlp(y, layer);
  }
  decoder.buildHead(x);
}

} // namespace

void normalizeQwen35(Checkpoint &checkpoint) {
  checkpoint.setDefaults({{"head_dim", 256}, {"partial_rotary_factor", 0.25}});
  normalizeQwen(checkpoint);
}

void buildQwen35(Decoder &decoder) {
  rejectExperts(decoder.checkpoint);
  buildHybrid(decoder, [&](Tensor x, int64_t layer) {
    return decoder.applyGatedMlp(x, layer);
  });
}

void buildQwen35Moe(Decoder &decoder) {
  buildHybrid(decoder, [&](Tensor x, int64_t layer) {
    Tensor routed = MixtureOfExperts(decoder, layer)(x);
    return routed + applySharedExpert(decoder, layer, x);
  });
}

} // namespace rlx::graph
