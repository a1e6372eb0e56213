#include "lib/Import/Models/Gemma.h"

#include <nlohmann/json.hpp>

#include <cmath>

namespace rlx::graph {

void setGemmaDefaults(Checkpoint &checkpoint) {
  checkpoint.setDefaults({{"hidden_size", 2304},
                          {"intermediate_size", 9216},
                          {"num_attention_heads", 8},
                          {"num_key_value_heads", 4},
                          {"head_dim", 256},
                          {"max_position_embeddings", 131072},
                          {"rms_norm_eps", 1e-6},
                          {"rope_theta", 1e6},
                          {"rope_local_base_freq", 1e4}});
}

std::vector<bool> readGemmaSlidingLayers(Checkpoint &checkpoint) {
  std::vector<bool> isSliding = findSlidingLayers(checkpoint).value_or({});
  if (isSliding.empty()) {
    const int64_t period = checkpoint.getCount(
        {"attention.sliding_window_pattern", "sliding_window_pattern"}, 6);
    for (int64_t layer = 0; layer < checkpoint.getLayerCount(); ++layer)
      isSliding.push_back((layer + 1) % period != 0);
  }
  // llama.cpp's converter omits the window if no layer has one.
  if (checkpoint.find<int64_t>(kSlidingWindow).value_or(0) == 0 &&
      checkpoint.isGguf())
    isSliding.assign(isSliding.size(), false);
  return isSliding;
}

Gemma::Gemma(Decoder &decoder, const Dimension &slidingHeadSize,
             const Dimension &fullHeadSize)
    : slidingAttention{.headSize = slidingHeadSize, .hasQkNorm = true},
      fullAttention{.headSize = fullHeadSize, .hasQkNorm = true},
      decoder(decoder),
      slidingLayers(readGemmaSlidingLayers(decoder.checkpoint)) {
  Checkpoint &checkpoint = decoder.checkpoint;
  requireActivation(checkpoint, {"hidden_activation", "hidden_activation"},
                    {"gelu_pytorch_tanh"});
  if (FormatName key{"attn_logit_softcapping", "attn_logit_softcapping"};
      checkpoint.find<double>(key) > 0)
    checkpoint.rejectFeature(key, "soft-capped attention scores");
  // The value "vision" applies only to image tokens.
  const FormatName bidirectional{"", "use_bidirectional_attention"};
  if (auto value = checkpoint.findJson(bidirectional);
      value == true || value == "all")
    checkpoint.rejectFeature(bidirectional, "bidirectional attention");

  const RopeParameters slidingRope =
      readSlidingRope(checkpoint, slidingHeadSize.value);
  fullAttention.rope = buildRopeTables(decoder, RopeStyle::NeoX,
                                       readRope(decoder, fullHeadSize.value));
  if (!llvm::is_contained(slidingLayers, true))
    return;
  slidingAttention.window = checkpoint.getCount(kSlidingWindow);
  slidingAttention.rope =
      buildRopeTables(decoder, RopeStyle::NeoX, slidingRope, "rope.local");
}

Tensor Gemma::embedTokens() {
  return scale(decoder.embedTokens(), std::sqrt(decoder.hiddenSize.value));
}

Tensor Gemma::addAttention(Tensor x, int64_t layer, Sublayer sublayer) {
  const FormatName preNorm{"attn_norm", "input_layernorm"};
  const FormatName postNorm{"post_attention_norm", "post_attention_layernorm"};
  Tensor y =
      sublayer(decoder.applyRmsNorm(x, getLayerName(layer, preNorm)), layer);
  return x + decoder.applyRmsNorm(y, getLayerName(layer, postNorm));
}

Tensor Gemma::addMlp(Tensor x, int64_t layer, Sublayer sublayer) {
  const FormatName preNorm{"ffn_norm", "pre_feedforward_layernorm"};
  const FormatName postNorm{"post_ffw_norm", "post_feedforward_layernorm"};
  Tensor y =
      sublayer(decoder.applyRmsNorm(x, getLayerName(layer, preNorm)), layer);
  return x + decoder.applyRmsNorm(y, getLayerName(layer, postNorm));
}

void Gemma::buildHead(Tensor x) {
  Tensor logits =
      decoder.applyLmHead(decoder.applyFinalNorm(x), /*isTiedByDefault=*/true);
  if (FormatName key{"final_logit_softcapping", "final_logit_softcapping"};
      decoder.checkpoint.find<double>(key).value_or(0) != 0)
    logits = softcap(logits, decoder.checkpoint.getPositive(key));
  decoder.outputLogits(logits);
}

} // namespace rlx::graph
