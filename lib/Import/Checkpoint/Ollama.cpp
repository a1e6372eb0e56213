// Ollama's library has GGUFs from its own converter, which differ from those of
// llama.cpp's.
#include "lib/Import/Checkpoint/Checkpoint.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace rlx {
namespace {

using Json = nlohmann::json;

/// Returns whether there were any.
bool dropEncoderTensors(Checkpoint &checkpoint) {
  return std::erase_if(checkpoint.tensors, [](const NamedTensor &tensor) {
    return std::ranges::any_of(
        std::array{"v.", "a.", "mm.", "model.vision_tower."},
        [&](const char *prefix) { return tensor.first.starts_with(prefix); });
  });
}

void renameTensors(Checkpoint &checkpoint) {
  std::vector<std::pair<std::string, std::string>> renames;
  for (const auto &[name, data] : checkpoint.tensors)
    for (const auto &[from, to] :
         {std::pair<std::string_view, const char *>(".ssm_dt", ".ssm_dt.bias"),
          {".ffn_gate_inp.per_expert_scale", ".ffn_down_exps.scale"}})
      if (name.ends_with(from))
        renames.emplace_back(name,
                             name.substr(0, name.size() - from.size()) + to);
  for (const auto &[from, to] : renames)
    checkpoint.renameTensor(from, to);
}

/// Returns whether there were any.
bool renameKeys(Checkpoint &checkpoint) {
  Json renamed = Json::object();
  for (const auto &[from, to] :
       {std::pair("rope.global.freq_base", "rope.freq_base"),
        {"rope.local.freq_base", "rope.freq_base_swa"},
        {"rope.scaling.extrapolation_factor", "rope.scaling.yarn_ext_factor"},
        {"rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast"},
        {"rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow"},
        {"norm_top_k_prob", "expert_weights_norm"}})
    if (Json value = checkpoint.findJson({from, ""}); !value.is_null())
      renamed[checkpoint.getKey({to, ""})] = std::move(value);
  checkpoint.setDefaults(renamed);
  return !renamed.empty();
}

/// Ollama's engine hard-coded these values, so its files omit them.
void completeGemma3Config(Checkpoint &checkpoint) {
  checkpoint.setDefaults({{"gemma3.attention.layer_norm_rms_epsilon", 1e-6},
                          {"gemma3.rope.freq_base", 1e6}});
  // Every size but 1B, whose context is shorter.
  if (checkpoint.find<int64_t>({"context_length", ""}) >= 131072)
    checkpoint.setDefaults({{"gemma3.rope.scaling.type", "linear"},
                            {"gemma3.rope.scaling.factor", 8}});

  // The vocabulary ends with image tokens that have no embedding.
  const NamedTensor *table = checkpoint.findTensor({"token_embd.weight", ""});
  if (!table)
    return;
  const int64_t rowCount = table->second.getRowCount();
  Json truncated = Json::object();
  for (const char *key : {"tokenizer.ggml.tokens", "tokenizer.ggml.scores",
                          "tokenizer.ggml.token_type"})
    if (const Json array = checkpoint.findJson({key, ""});
        array.is_array() && std::ssize(array) > rowCount)
      truncated[key] = Json(array.begin(), array.begin() + rowCount);
  checkpoint.updateConfig(truncated);
}

} // namespace

void convertOllamaLayout(Checkpoint &checkpoint) {
  const Metadata &config = checkpoint.config;
  const bool hadEncoders = dropEncoderTensors(checkpoint);
  const bool hadOllamaKeys = renameKeys(checkpoint);
  renameTensors(checkpoint);
  if (checkpoint.architecture == "gemma3" &&
      (hadEncoders || hadOllamaKeys ||
       !config.has("gemma3.attention.layer_norm_rms_epsilon")))
    completeGemma3Config(checkpoint);
  // Ollama labels Gemma 4's BPE vocabulary as SentencePiece.
  if (checkpoint.architecture == "gemma4" &&
      config.find<std::string>("tokenizer.ggml.model") == "llama" &&
      config.has("tokenizer.ggml.merges"))
    checkpoint.updateConfig({{"tokenizer.ggml.model", "gemma4"}});
}

} // namespace rlx
