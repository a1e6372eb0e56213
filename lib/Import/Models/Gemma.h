// What Gemma 3 and Gemma 4 share.
#pragma once

#include "lib/Import/Layers/Transformer.h"

namespace rlx::graph {

void setGemmaDefaults(Checkpoint &checkpoint);

/// Whether each layer has sliding-window attention.
std::vector<bool> readGemmaSlidingLayers(Checkpoint &checkpoint);

/// Sliding-window layers have a separate, unscaled rope, and every sublayer has
/// an RMS norm both before and after it.
class Gemma {
public:
  Gemma(Decoder &decoder, const Dimension &slidingHeadSize,
        const Dimension &fullHeadSize);

  bool isSliding(int64_t layer) const { return slidingLayers[layer]; }
  const AttentionOptions &getAttentionOptions(int64_t layer) const {
    return isSliding(layer) ? slidingAttention : fullAttention;
  }

  Tensor embedTokens();
  // Both return x + postNorm(sublayer(preNorm(x))).
  Tensor addAttention(Tensor x, int64_t layer, Sublayer sublayer);
  Tensor addMlp(Tensor x, int64_t layer, Sublayer sublayer);
  /// `x` holds only the output rows.
  void buildHead(Tensor x);

  AttentionOptions slidingAttention, fullAttention;

private:
  Decoder &decoder;
  std::vector<bool> slidingLayers;
};

} // namespace rlx::graph
