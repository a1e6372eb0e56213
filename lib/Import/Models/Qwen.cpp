// Qwen2, Qwen3 and Qwen3 MoE.
#include "lib/Import/Layers/MixtureOfExperts.h"
#include "lib/Import/Layers/Transformer.h"
#include "lib/Import/Models/Architectures.h"

#include <nlohmann/json.hpp>

namespace rlx::graph {

void normalizeQwen(Checkpoint &checkpoint) {
  checkpoint.setDefaults({{"max_position_embeddings", 32768},
                          {"rms_norm_eps", 1e-6},
                          {"rope_theta", 1e4}});
  if (checkpoint.architecture == "qwen3")
    checkpoint.setDefaults({{"head_dim", 128}});
}

void buildQwen2(Decoder &decoder) { buildTransformer(decoder, {}); }

void buildQwen3(Decoder &decoder) {
  buildTransformer(decoder, {.hasQkNorm = true});
}

void buildQwen3Moe(Decoder &decoder) {
  const bool shouldRenormalize =
      decoder.checkpoint.find<bool>({"expert_weights_norm", "norm_topk_prob"})
          .value_or(decoder.checkpoint.isGguf());
  auto mlp = [&](Tensor x, int64_t layer) {
    MixtureOfExperts experts(decoder, layer);
    experts.shouldRenormalize = shouldRenormalize;
    return experts.hasRouter() ? experts(x) : decoder.applyGatedMlp(x, layer);
  };
  buildTransformer(decoder, {.hasQkNorm = true, .mlp = mlp});
}

} // namespace rlx::graph
