// Phi-3 and Phi-4: Llama with fused QKV and gate/up matrices.
#include "lib/Import/Layers/Transformer.h"
#include "lib/Import/Models/Architectures.h"

#include <nlohmann/json.hpp>

namespace rlx::graph {

void normalizePhi3(Checkpoint &checkpoint) {
  checkpoint.setDefaults({{"max_position_embeddings", 4096},
                          {"original_max_position_embeddings", 4096},
                          {"rms_norm_eps", 1e-5},
                          {"rope_theta", 1e4}});
  // The first releases labelled LongRoPE as "su" or "yarn".
  const char *key = "rope_scaling.rope_type";
  if (checkpoint.find<std::string>({"", key}) == "yarn")
    checkpoint.updateConfig({{key, "longrope"}});
}

void buildPhi3(Decoder &decoder) {
  rejectExperts(decoder.checkpoint);
  auto mlp = [&](Tensor x, int64_t layer) {
    const Dimension size = decoder.readIntermediateSize(layer);
    decoder.splitFusedLinear(
        getLayerName(layer, {"ffn_up", "mlp.gate_up_proj"}),
        {{getMlpName(layer, "gate"), size}, {getMlpName(layer, "up"), size}});
    return decoder.applyGatedMlp(x, layer);
  };
  buildTransformer(decoder, {.supportsSlidingWindow = true, .mlp = mlp});
}

} // namespace rlx::graph
