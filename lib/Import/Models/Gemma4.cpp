// Depending on its size, Gemma 4 adds to Gemma 3: larger heads in the
// full-attention layers, keys that also serve as values, final layers that
// share the KV caches of earlier ones, per-layer embeddings, and experts.

#include "lib/Import/Layers/MixtureOfExperts.h"
#include "lib/Import/Layers/Normalization.h"
#include "lib/Import/Models/Architectures.h"
#include "lib/Import/Models/Gemma.h"
#include "runtime/Format/Step.h"

#include "llvm/ADT/StringExtras.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <numbers>

namespace rlx::graph {
namespace {

const FormatName kSharedLayerCount{"attention.shared_kv_layers",
                                   "num_kv_shared_layers"};

/// The first layer that has no KV cache of its own.
int64_t readFirstSharedLayer(Checkpoint &checkpoint) {
  const int64_t layerCount = checkpoint.getLayerCount();
  const int64_t sharedCount =
      checkpoint.find<int64_t>(kSharedLayerCount).value_or(0);
  if (sharedCount < 0 || sharedCount >= layerCount)
    fail({.hint = "convert the model again"}, "'{}' is {} for {} layers",
         checkpoint.getKey(kSharedLayerCount), sharedCount, layerCount);
  return layerCount - sharedCount;
}

class Gemma4 {
public:
  explicit Gemma4(Decoder &decoder)
      : decoder(decoder), checkpoint(decoder.checkpoint),
        gemma(decoder, readHeadSize(decoder, "_swa"),
              checkpoint.isGguf()
                  ? readHeadSize(decoder)
                  : decoder.readDimension({"", "global_head_dim"})),
        firstSharedLayer(readFirstSharedLayer(checkpoint)) {
    gemma.slidingAttention.scale = gemma.fullAttention.scale = 1;
  }

  void build() {
    Tensor x = gemma.embedTokens();
    buildPerLayerInputs(x);
    for (int64_t index = 0; index < decoder.layerCount; ++index) {
      if (index == firstSharedLayer)
        x = restrictToOutputRows(x);
      x = gemma.addAttention(x, index, [&](Tensor y, int64_t layer) {
        return applyAttention(y, layer);
      });
      x = gemma.addMlp(x, index, [&](Tensor y, int64_t layer) {
        return applyMlp(x, y, layer);
      });
      if (perLayerInputs)
        x = x + applyPerLayerEmbedding(x, index);
      if (const NamedTensor *factor = checkpoint.findTensor(getLayerName(
              index, {"layer_output_scale.weight", "layer_scalar"})))
        x = x * decoder.loadScale(*factor);
    }
    gemma.buildHead(firstSharedLayer < decoder.layerCount
                        ? x
                        : decoder.selectOutputRows(x));
  }

private:
  /// The remaining layers write no KV cache, so they need only the output rows.
  /// That saves nearly half of the prefill of the smaller models.
  Tensor restrictToOutputRows(Tensor x) {
    for (RopeTables *rope :
         {&gemma.slidingAttention.rope, &gemma.fullAttention.rope})
      for (Tensor *table : {&rope->cos, &rope->sin})
        if (*table)
          *table = decoder.selectOutputRows(*table);
    return decoder.selectOutputRows(x);
  }

  Tensor applyAttention(Tensor x, int64_t layer) {
    SelfAttention attention(decoder, layer, gemma.getAttentionOptions(layer));
    Tensor queries = attention.applyNormAndRope(attention.project(x, "q"), "q");
    Tensor &cache = latestCaches[gemma.isSliding(layer)];
    if (layer < firstSharedLayer)
      cache = updateCache(attention, x, layer);
    else
      checkSharedCache(attention, cache, layer);
    return attention.projectOutput(attention.attend(queries, cache));
  }

  Tensor updateCache(SelfAttention &attention, Tensor x, int64_t layer) {
    Tensor keys = attention.project(x, "k");
    const bool usesKeysAsValues =
        checkpoint.isGguf()
            ? !checkpoint.findTensor(attention.getProjectionName("v") +
                                     ".weight")
            : !gemma.isSliding(layer) &&
                  checkpoint.find<bool>({"", "attention_k_eq_v"}) == true;
    const int64_t headSize = attention.options.headSize.value;
    Tensor ones = decoder.createVector("ones." + std::to_string(headSize),
                                       std::vector<float>(headSize, 1));
    Tensor values = rmsNorm(usesKeysAsValues ? keys : attention.project(x, "v"),
                            ones, decoder.readRmsNormEpsilon());
    return attention.storeKeysAndValues(attention.applyNormAndRope(keys, "k"),
                                        values);
  }

  void checkSharedCache(SelfAttention &attention, Tensor cache, int64_t layer) {
    if (!cache || llvm::cast<KvCacheType>(cache.getType()).getHeadCount() !=
                      attention.kvHeadCount.value)
      fail({.hint = "convert the model again"},
           "'{}' makes layer {} share a KV cache, but no earlier layer has the "
           "same type and KV head count",
           checkpoint.getKey(kSharedLayerCount), layer);
    // Checkpoints may store these, though the model never reads them.
    for (const FormatName &name :
         {attention.getProjectionName("k"), attention.getProjectionName("v"),
          getLayerName(layer, {"attn_k_norm", "self_attn.k_norm"})})
      checkpoint.findTensor(name + ".weight");
  }

  Tensor applyMlp(Tensor x, Tensor normalized, int64_t layer) {
    auto getName = [&](const char *gguf, const char *huggingFace) {
      return getLayerName(layer, {gguf, huggingFace});
    };
    Tensor dense = decoder.applyGatedMlp(normalized, layer, geluTanh);
    const FormatName routerName = getName("ffn_gate_inp", "router.proj");
    if (!checkpoint.findTensor(routerName + ".weight"))
      return dense;
    dense = decoder.applyRmsNorm(
        dense, getName("post_ffw_norm_1", "post_feedforward_layernorm_1"));
    MixtureOfExperts experts(decoder, layer, "");
    experts.routerName = routerName;
    Tensor routerScale = decoder.loadVector(
        checkpoint.getTensor(getName("ffn_gate_inp.scale", "router.scale")),
        decoder.hiddenSize);
    Tensor routerLogits =
        scale(experts.computeRouterLogits(
                  rmsNorm(x, routerScale, decoder.readRmsNormEpsilon())),
              1 / std::sqrt(decoder.hiddenSize.value));
    Tensor assignments = experts.selectTopK(
        routerLogits, decoder.loadVector(checkpoint.getTensor(getName(
                                             "ffn_down_exps.scale",
                                             "router.per_expert_scale")),
                                         experts.expertCount));
    Tensor routed = experts.applyExperts(
        decoder.applyRmsNorm(
            x, getName("pre_ffw_norm_2", "pre_feedforward_layernorm_2")),
        assignments, geluTanh);
    return dense + decoder.applyRmsNorm(
                       routed, getName("post_ffw_norm_2",
                                       "post_feedforward_layernorm_2"));
  }

  /// Each layer's extra input is the scaled sum of a table lookup and a
  /// projection of the token embeddings `x`.
  void buildPerLayerInputs(Tensor x) {
    const FormatName key{"embedding_length_per_layer_input",
                         "hidden_size_per_layer_input"};
    if (checkpoint.find<int64_t>(key).value_or(0) == 0)
      return;
    perLayerSize = decoder.readDimension(key);
    const Dimension totalSize =
        Dimension{decoder.layerCount, "the layer count"} * perLayerSize;
    const Shape shape{kSymbolic, decoder.layerCount, perLayerSize.value};
    Tensor table = decoder.loadMatrix(
        {"per_layer_token_embd.weight", "model.embed_tokens_per_layer.weight"},
        decoder.getVocabularySize(), totalSize);
    Tensor embedded = scale(
        reshape(gatherRows(table, decoder.getTokenInput(step::kTokens)), shape),
        std::sqrt(perLayerSize.value));
    Tensor projected = scale(
        decoder.applyLinear(
            x, {"per_layer_model_proj", "model.per_layer_model_projection"},
            totalSize, decoder.hiddenSize),
        1 / std::sqrt(decoder.hiddenSize.value));
    projected = decoder.applyRmsNorm(
        reshape(projected, shape),
        {"per_layer_proj_norm", "model.per_layer_projection_norm"});
    perLayerInputs =
        reshape(scale(projected + embedded, 1 / std::numbers::sqrt2),
                {kSymbolic, totalSize.value});
  }

  Tensor applyPerLayerEmbedding(Tensor x, int64_t layer) {
    Tensor input = slice(perLayerInputs, 1, layer * perLayerSize.value,
                         perLayerSize.value);
    if (layer >= firstSharedLayer)
      input = decoder.selectOutputRows(input);
    Tensor gate = geluTanh(decoder.applyLinear(
        x, getLayerName(layer, {"inp_gate", "per_layer_input_gate"}),
        perLayerSize, decoder.hiddenSize));
    Tensor y = decoder.applyLinear(
        gate * input, getLayerName(layer, {"proj", "per_layer_projection"}),
        decoder.hiddenSize, perLayerSize);
    return decoder.applyRmsNorm(
        y, getLayerName(layer, {"post_norm", "post_per_layer_input_norm"}));
  }

  Decoder &decoder;
  Checkpoint &checkpoint;
  Gemma gemma;
  const int64_t firstSharedLayer;
  /// Of the last full-attention layer, and of the last sliding-window layer.
  std::array<Tensor, 2> latestCaches;
  Dimension perLayerSize;
  Tensor perLayerInputs;
};

/// Transformers 5 saves the sizes of the full-attention layers under this key.
void applyPerLayerConfig(Checkpoint &checkpoint,
                         const std::vector<bool> &isSliding,
                         std::vector<int64_t> &kvHeadCounts) {
  const FormatName key{"", "per_layer_config"};
  const Metadata layers = checkpoint.find<Metadata>(key).value_or(Metadata());
  std::optional<int64_t> fullHeadSize;
  for (const std::string &index : layers.keys()) {
    size_t layer = 0;
    const auto overrides = layers.get<Metadata>(index);
    if (!llvm::to_integer(index, layer, 10) || layer >= isSliding.size())
      checkpoint.rejectFeature(key, "the layer index '" + index + "'");
    for (const std::string &name : overrides.keys())
      if (name == "num_key_value_heads")
        kvHeadCounts[layer] = overrides.get<int64_t>(name);
      else if (name == "head_dim" && !isSliding[layer])
        fullHeadSize = overrides.get<int64_t>(name);
      else
        checkpoint.rejectFeature(key, "a per-layer '" + name + "'");
  }
  if (fullHeadSize)
    checkpoint.updateConfig({{"global_head_dim", *fullHeadSize}});
}

} // namespace

/// Expands the sizes that differ between layers to arrays, as in a GGUF.
void normalizeGemma4(Checkpoint &checkpoint) {
  setGemmaDefaults(checkpoint);
  checkpoint.setDefaults({{"num_hidden_layers", 30},
                          {"sliding_window", 512},
                          {"global_head_dim", 512},
                          {"hidden_size_per_layer_input", 256}});
  if (!checkpoint.config.has("rope_scaling.rope_type"))
    checkpoint.setDefaults({{"rope_scaling.rope_type", "proportional"},
                            {"partial_rotary_factor", 0.25}});
  auto getCount = [&](const char *key, std::optional<int64_t> fallback = {}) {
    return checkpoint.getCount({"", key}, fallback);
  };
  auto isEnabled = [&](const char *key) {
    return checkpoint.find<bool>({"", key}) == true;
  };
  const int64_t firstSharedLayer = readFirstSharedLayer(checkpoint);
  const int64_t kvHeadCount = getCount("num_key_value_heads");
  const int64_t fullKvHeadCount =
      isEnabled("attention_k_eq_v")
          ? getCount("num_global_key_value_heads", kvHeadCount)
          : kvHeadCount;
  const int64_t mlpSize = getCount("intermediate_size");
  const int64_t sharedMlpSize =
      isEnabled("use_double_wide_mlp") ? 2 * mlpSize : mlpSize;
  const std::vector<bool> isSliding = readGemmaSlidingLayers(checkpoint);
  std::vector<int64_t> kvHeadCounts, mlpSizes;
  for (int64_t layer = 0; layer < std::ssize(isSliding); ++layer) {
    kvHeadCounts.push_back(isSliding[layer] ? kvHeadCount : fullKvHeadCount);
    mlpSizes.push_back(layer < firstSharedLayer ? mlpSize : sharedMlpSize);
  }
  applyPerLayerConfig(checkpoint, isSliding, kvHeadCounts);
  checkpoint.updateConfig(
      {{"num_key_value_heads", kvHeadCounts}, {"intermediate_size", mlpSizes}});
}

/// Its language model is Gemma 4 without per-layer embeddings.
void normalizeGemma4Unified(Checkpoint &checkpoint) {
  checkpoint.setDefaults(
      {{"max_position_embeddings", 262144}, {"sliding_window", 1024}});
  checkpoint.updateConfig({{"hidden_size_per_layer_input", 0}});
  normalizeGemma4(checkpoint);
}

void buildGemma4(Decoder &decoder) { Gemma4(decoder).build(); }

} // namespace rlx::graph
