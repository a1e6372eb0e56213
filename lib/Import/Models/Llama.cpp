// Llama, Mistral and Mixtral, which are one architecture in a GGUF.
#include "lib/Import/Layers/MixtureOfExperts.h"
#include "lib/Import/Layers/Transformer.h"
#include "lib/Import/Models/Architectures.h"

#include <nlohmann/json.hpp>

namespace rlx::graph {
namespace {

/// Conversion to GGUF permutes the rows of the query and key matrices.
RopeStyle getRopeStyle(const Decoder &decoder) {
  return decoder.checkpoint.isGguf() ? RopeStyle::GptJ : RopeStyle::NeoX;
}

} // namespace

/// The `text_config` of a multimodal model omits values that equal these.
void normalizeLlama(Checkpoint &checkpoint) {
  checkpoint.setDefaults({{"hidden_size", 4096},
                          {"intermediate_size", 11008},
                          {"num_hidden_layers", 32},
                          {"num_attention_heads", 32},
                          {"max_position_embeddings", 2048},
                          {"rms_norm_eps", 1e-6},
                          {"rope_theta", 1e4}});
}

void normalizeMistral(Checkpoint &checkpoint) {
  checkpoint.setDefaults({{"intermediate_size", 14336},
                          {"num_key_value_heads", 8},
                          {"max_position_embeddings", 131072},
                          {"sliding_window", 4096}});
  normalizeLlama(checkpoint);
}

void normalizeMixtral(Checkpoint &checkpoint) {
  checkpoint.setDefaults({{"rms_norm_eps", 1e-5},
                          {"rope_theta", 1e6},
                          {"sliding_window", nullptr}});
  normalizeMistral(checkpoint);
}

void buildLlama(Decoder &decoder) {
  if (decoder.checkpoint.find<int64_t>({"expert_count", ""}) > 0)
    return buildMixtral(decoder);
  buildTransformer(decoder, {.ropeStyle = getRopeStyle(decoder)});
}

void buildMistral(Decoder &decoder) {
  buildTransformer(decoder, {.supportsSlidingWindow = true});
}

void buildMixtral(Decoder &decoder) {
  auto mlp = [&](Tensor x, int64_t layer) {
    MixtureOfExperts experts(decoder, layer, "block_sparse_moe.");
    // Transformers 5 may save the experts under "mlp.".
    return experts.hasRouter() ? experts(x)
                               : MixtureOfExperts(decoder, layer)(x);
  };
  buildTransformer(decoder,
                   {.ropeStyle = getRopeStyle(decoder),
                    .supportsSlidingWindow = !decoder.checkpoint.isGguf(),
                    .mlp = mlp});
}

} // namespace rlx::graph
