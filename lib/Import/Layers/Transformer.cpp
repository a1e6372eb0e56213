#include "lib/Import/Layers/Transformer.h"

#include <nlohmann/json.hpp>

namespace rlx::graph {
namespace {

const FormatName kLayerTypes{"attention.sliding_window_pattern", "layer_types"};

} // namespace

void rejectExperts(Checkpoint &checkpoint) {
  if (FormatName key{"expert_count", ""}; checkpoint.find<int64_t>(key) > 0)
    checkpoint.rejectFeature(key, "a mixture of experts");
}

void rejectSlidingWindow(Checkpoint &checkpoint) {
  if (FormatName key{"", "use_sliding_window"};
      checkpoint.find<bool>(key) == true)
    checkpoint.rejectFeature(key, "a sliding window");
  if (FormatName key{kSlidingWindow.gguf, ""};
      checkpoint.find<int64_t>(key) > 0 &&
      checkpoint.find<int64_t>(key) <
          checkpoint.find<int64_t>({"context_length", ""}))
    checkpoint.rejectFeature(key, "a sliding window");
  if (llvm::is_contained(findSlidingLayers(checkpoint).value_or({}), true))
    checkpoint.rejectFeature(kLayerTypes, "a sliding window");
}

void requireActivation(Checkpoint &checkpoint, const FormatName &key,
                       const std::vector<std::string> &supported) {
  if (auto name = checkpoint.find<std::string>(key);
      name && !llvm::is_contained(supported, *name))
    checkpoint.rejectFeature(key, "an activation other than " +
                                      formatList(supported));
}

void requireSilu(Checkpoint &checkpoint) {
  requireActivation(checkpoint, {"hidden_activation", "hidden_act"},
                    {"silu", "swish"});
}

std::optional<std::vector<bool>> findSlidingLayers(Checkpoint &checkpoint) {
  // A GGUF may have a period under this key instead.
  const auto found =
      checkpoint.config.json().find(checkpoint.getKey(kLayerTypes));
  if (found == checkpoint.config.json().end() || !found->is_array())
    return std::nullopt;
  std::vector<bool> isSliding;
  for (const auto &type : checkpoint.findJson(kLayerTypes)) {
    isSliding.push_back(type == "sliding_attention" || type == true ||
                        type == 1);
    if (!isSliding.back() && type != "full_attention" && type != false &&
        type != 0)
      checkpoint.rejectFeature(
          kLayerTypes, "the layer type " +
                           type.dump(-1, ' ', false,
                                     nlohmann::json::error_handler_t::replace));
  }
  checkpoint.checkPerLayerSize(kLayerTypes, isSliding.size());
  return isSliding;
}

int64_t readSlidingWindow(Decoder &decoder) {
  const int64_t size =
      decoder.checkpoint.find<int64_t>(kSlidingWindow).value_or(0);
  return size == 0 || size >= decoder.getTrainedContext()
             ? 0
             : decoder.checkpoint.getCount(kSlidingWindow);
}

Tensor buildPreNormLayers(Decoder &decoder, Tensor x, Sublayer attention,
                          Sublayer mlp) {
  for (int64_t layer = 0; layer < decoder.layerCount; ++layer) {
    auto addResidual = [&](Sublayer sublayer, const FormatName &norm) {
      x = x +
          sublayer(decoder.applyRmsNorm(x, getLayerName(layer, norm)), layer);
    };
    addResidual(attention, {"attn_norm", "input_layernorm"});
    addResidual(mlp, {"ffn_norm", "post_attention_layernorm"});
  }
  return x;
}

void buildTransformer(Decoder &decoder, const TransformerOptions &options) {
  Checkpoint &checkpoint = decoder.checkpoint;
  if (!options.mlp)
    rejectExperts(checkpoint);
  if (!options.supportsSlidingWindow)
    rejectSlidingWindow(checkpoint);
  requireSilu(checkpoint);
  const int64_t window =
      options.supportsSlidingWindow ? readSlidingWindow(decoder) : 0;
  const auto slidingLayers = findSlidingLayers(checkpoint);

  Tensor embedded = decoder.embedTokens();
  AttentionOptions attention = readAttentionOptions(decoder, options.ropeStyle);
  attention.hasQkNorm = options.hasQkNorm;
  decoder.buildHead(buildPreNormLayers(
      decoder, embedded,
      [&](Tensor x, int64_t layer) {
        attention.window =
            !slidingLayers || (*slidingLayers)[layer] ? window : 0;
        return SelfAttention(decoder, layer, attention)(x);
      },
      [&](Tensor x, int64_t layer) {
        return options.mlp ? options.mlp(x, layer)
                           : decoder.applyGatedMlp(x, layer);
      }));
}

} // namespace rlx::graph
