#include "lib/Import/Models/Architectures.h"
#include "lib/Import/Models/Gemma.h"

#include <nlohmann/json.hpp>

#include <cmath>

namespace rlx::graph {
namespace {

double readQueryScalar(Decoder &decoder, int64_t headSize) {
  Checkpoint &checkpoint = decoder.checkpoint;
  if (!checkpoint.isGguf())
    return checkpoint.getPositive({"", "query_pre_attn_scalar"});
  // A GGUF has no key for it. It is the head size in all but the 27B model,
  // which alone has 62 layers.
  return decoder.layerCount == 62
             ? std::max<int64_t>(decoder.hiddenSize.value /
                                     checkpoint.getCountAtLayer(kHeadCount, 0),
                                 1)
             : headSize;
}

} // namespace

void normalizeGemma3(Checkpoint &checkpoint) {
  setGemmaDefaults(checkpoint);
  checkpoint.setDefaults({{"num_hidden_layers", 26},
                          {"sliding_window", 4096},
                          {"query_pre_attn_scalar", 256}});
}

void buildGemma3(Decoder &decoder) {
  rejectExperts(decoder.checkpoint);
  decoder.normWeightOffset = decoder.checkpoint.isGguf() ? 0 : 1;
  const Dimension headSize = readHeadSize(decoder);
  Gemma gemma(decoder, headSize, headSize);
  gemma.slidingAttention.scale = gemma.fullAttention.scale =
      1 / std::sqrt(readQueryScalar(decoder, headSize.value));
  Tensor x = gemma.embedTokens();
  for (int64_t index = 0; index < decoder.layerCount; ++index) {
    x = gemma.addAttention(x, index, [&](Tensor y, int64_t layer) {
      return SelfAttention(decoder, layer, gemma.getAttentionOptions(layer))(y);
    });
    x = gemma.addMlp(x, index, [&](Tensor y, int64_t layer) {
      return decoder.applyGatedMlp(y, layer, geluTanh);
    });
  }
  gemma.buildHead(decoder.selectOutputRows(x));
}

} // namespace rlx::graph
