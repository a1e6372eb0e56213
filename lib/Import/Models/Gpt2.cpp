// GPT-2: learned position embeddings, layer norms, and an MLP with no gate.
#include "lib/Import/Layers/Normalization.h"
#include "lib/Import/Layers/Transformer.h"
#include "lib/Import/Models/Architectures.h"
#include "lib/Weights/Values.h"
#include "runtime/Format/Step.h"

#include <nlohmann/json.hpp>

#include <regex>

namespace rlx::graph {
namespace {

/// Splits the columns of `matrix` into `partCount` equal parts, and transposes
/// one of them.
WeightData transposePart(WeightData matrix, int64_t part, int64_t partCount) {
  const int64_t stride = matrix.getColumnCount(), rows = stride / partCount;
  matrix.bytes =
      matrix.bytes.subspan(matrix.encoding->getRowBytes(part * rows));
  matrix.shape[1] = rows;
  return createStridedView(matrix, {rows, matrix.shape[0]}, {1, stride}, rows);
}

Tensor applyLayerNorm(Decoder &decoder, Tensor x, const FormatName &name) {
  Checkpoint &checkpoint = decoder.checkpoint;
  auto load = [&](const char *suffix) {
    return decoder.loadVector(checkpoint.getTensor(name + suffix),
                              decoder.hiddenSize);
  };
  const double epsilon = checkpoint.getPositive(
      {"attention.layer_norm_epsilon", "layer_norm_epsilon"});
  Tensor normalized = layerNorm(x, load(".weight"), epsilon);
  return normalized + load(".bias");
}

Tensor embedPositions(Decoder &decoder) {
  const Dimension count =
      decoder.readDimension({"context_length", "max_position_embeddings"});
  decoder.builder.model.hasFixedContext = true;
  // A speculatively launched step, which is discarded, may be out of range.
  Tensor rows =
      minimum(decoder.getTokenInput(step::kPositions), count.value - 1);
  return gatherRows(
      decoder.loadMatrix({"position_embd.weight", "model.wpe.weight"}, count,
                         decoder.hiddenSize),
      rows);
}

} // namespace

/// Renames keys and tensors to those of the other architectures, and transposes
/// the Conv1D matrices to one row per output.
void normalizeGpt2(Checkpoint &checkpoint) {
  auto getCount = [&](const char *key, int64_t fallback) {
    return checkpoint.getCount({"", key}, fallback);
  };
  const int64_t hiddenSize = getCount("n_embd", 768);
  checkpoint.setDefaults(
      {{"hidden_size", hiddenSize},
       {"intermediate_size", getCount("n_inner", 4 * hiddenSize)},
       {"num_hidden_layers", getCount("n_layer", 12)},
       {"num_attention_heads", getCount("n_head", 12)},
       {"max_position_embeddings", getCount("n_positions", 1024)},
       {"layer_norm_epsilon", 1e-5}});

  const std::vector<std::pair<std::regex, const char *>> renames = {
      {std::regex(R"(^(transformer\.)?(?=h\.|w|ln_f))"), "model."},
      {std::regex(R"(\.h\.)"), ".layers."},
      {std::regex(R"(\.wte\.)"), ".embed_tokens."},
      {std::regex(R"(attn\.c_attn)"), "self_attn.qkv_proj"},
      {std::regex(R"(attn\.c_proj)"), "self_attn.o_proj"},
      {std::regex("c_fc"), "up_proj"},
      {std::regex("c_proj"), "down_proj"}};
  for (const NamedTensor &tensor : std::exchange(checkpoint.tensors, {})) {
    const WeightData &data = tensor.second;
    std::string name = tensor.first;
    for (const auto &[pattern, replacement] : renames)
      name = std::regex_replace(name, pattern, replacement);
    const size_t qkvOffset = name.find("qkv_proj.weight");
    if (!name.ends_with("_proj.weight") || data.shape.size() != 2) {
      checkpoint.tensors[name] = data;
    } else if (qkvOffset == std::string::npos) {
      checkpoint.tensors[name] = transposePart(data, 0, 1);
    } else {
      requireShape(tensor, {hiddenSize, 3 * hiddenSize}, "'n_embd'");
      for (int part = 0; part < 3; ++part)
        checkpoint
            .tensors[std::string(name).replace(qkvOffset, 3, 1, "qkv"[part])] =
            transposePart(data, part, 3);
    }
  }
}

void buildGpt2(Decoder &decoder) {
  Checkpoint &checkpoint = decoder.checkpoint;
  rejectExperts(checkpoint);
  rejectSlidingWindow(checkpoint);
  requireActivation(checkpoint, {"hidden_activation", "activation_function"},
                    {"gelu_new", "gelu_pytorch_tanh"});
  for (auto [key, supported] :
       {std::pair("scale_attn_weights", true),
        std::pair("scale_attn_by_inverse_layer_idx", false)})
    if (checkpoint.find<bool>({"", key}) == !supported)
      checkpoint.rejectFeature({"", key}, "a non-standard attention scale");

  Tensor x = decoder.embedTokens();
  x = x + embedPositions(decoder);
  const AttentionOptions options{readHeadSize(decoder)};
  for (int64_t layer = 0; layer < decoder.layerCount; ++layer) {
    auto normalize = [&](const FormatName &name) {
      return applyLayerNorm(decoder, x, getLayerName(layer, name));
    };
    x = x + SelfAttention(decoder, layer,
                          options)(normalize({"attn_norm", "ln_1"}));
    Tensor up = decoder.applyLinear(
        normalize({"ffn_norm", "ln_2"}), getMlpName(layer, "up"),
        decoder.readIntermediateSize(layer), decoder.hiddenSize);
    x = x + decoder.applyDown(geluTanh(up), layer);
  }
  decoder.outputLogits(
      decoder.applyLmHead(applyLayerNorm(decoder, decoder.selectOutputRows(x),
                                         {"output_norm", "model.ln_f"}),
                          /*isTiedByDefault=*/true));
}

} // namespace rlx::graph
