#include "lib/Import/Checkpoint/HuggingFace.h"

#include "lib/Import/Checkpoint/HarmlessKeys.h"
#include "lib/Import/Checkpoint/ModelDirectory.h"

#include <nlohmann/json.hpp>

namespace rlx {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

/// These files change what the weights beside them mean.
void rejectWeightTransforms(const Directory &directory) {
  for (const char *name : {"adapter_config.json", "adapter_model.safetensors",
                           "adapter_model.bin"})
    if (directory.has(name))
      fail({.hint = "merge it with PEFT's merge_and_unload(), or move the "
                    "adapter_* files away to bake the base model"},
           "it contains the PEFT adapter file {}, which is not supported",
           name);
  if (const char *name = "hadamard_packing.json"; directory.has(name))
    fail({.hint = "use the model's original weights"},
         "it contains {}: Hadamard-rotated weights are not supported", name);
}

/// A multimodal model keeps its language model's config in `text_config`.
Json mergeTextConfig(const Metadata &config) {
  Json merged = config.json();
  merged.erase("text_config");
  if (auto text = config.find<Metadata>("text_config"))
    merged.update(text->json());
  return merged;
}

/// Renames `type`, the older spelling of `rope_type`. Transformers saves both
/// if it has converted the value, and `rope_type` then applies.
Json normalizeRopeType(Json rope) {
  if (rope.contains("type")) {
    rope.emplace("rope_type", Json(rope["type"]));
    rope.erase("type");
  }
  return rope;
}

/// Gives the rope parameters one spelling for all versions of transformers:
/// `rope_theta`, `rope_local_base_freq`, `partial_rotary_factor` and
/// `rope_scaling.*`.
void flattenRopeParameters(Json &config) {
  const Metadata original(config);
  for (const char *group : {"rope_scaling", "rope_parameters"}) {
    config.erase(group);
    const auto parameters = original.find<Metadata>(group).value_or(Metadata());
    Json rope = normalizeRopeType(parameters.json());
    // With parameters per layer type, the plain keys are those of full
    // attention.
    if (auto full = parameters.find<Metadata>("full_attention")) {
      rope.erase("full_attention");
      rope.erase("sliding_attention");
      rope.update(normalizeRopeType(full->json()));
      const Json sliding =
          normalizeRopeType(parameters.find<Metadata>("sliding_attention")
                                .value_or(Metadata())
                                .json());
      for (const auto &[key, value] : sliding.items())
        if (key != "rope_type" || value != "default")
          rope[key == "rope_theta" ? "rope_local_base_freq"
                                   : "sliding_attention." + key] = value;
    }
    for (const auto &[key, value] : rope.items()) {
      const bool isScaling = key != "rope_theta" &&
                             key != "rope_local_base_freq" &&
                             key != "partial_rotary_factor";
      Json &entry = config[isScaling ? "rope_scaling." + key : key];
      if (!entry.is_null() && entry != value)
        fail({.hint = "remove the wrong one"},
             "config.json gives '{}' two values, {} and {}", key, entry.dump(),
             value.dump());
      entry = value;
    }
  }
}

/// Adds the generation parameters to `config` under `kGenerationPrefix`. As in
/// transformers, those in config.json apply only without
/// generation_config.json.
void mergeGenerationConfig(Json &config, Directory &directory) {
  using enum KeyScope;
  const char *name = "generation_config.json";
  const bool hasFile = directory.has(name);
  Json generation = directory.readJson(name).json();
  for (const Json original = config;
       const auto &[key, value] : original.items()) {
    if (!isKnownKey(GenerationConfig, key) || isKnownKey(ModelConfig, key))
      continue;
    if (!hasFile && !isHarmlessKey(GenerationConfig, key, value))
      generation[key] = value;
    config.erase(key);
  }
  for (const auto &[key, value] : generation.items())
    config[std::string(kGenerationPrefix) + key] = value;
}

} // namespace

bool Directory::has(const std::string &name) const {
  std::error_code error;
  return fs::exists(fs::symlink_status(path / name, error));
}

std::shared_ptr<const MappedFile> Directory::map(const std::string &name) {
  // Any text is a valid template, so parsing would not reject a foreign file.
  if (name.ends_with(".jinja"))
    requireInModelDirectory(path / name, path / "config.json");
  return std::make_shared<const MappedFile>(files.emplace_back(path / name));
}

Metadata Directory::readJson(const std::string &name) {
  if (!has(name))
    return {};
  return withErrorFile(path / name,
                       [&] { return parseJsonObject(map(name)->bytes()); });
}

Checkpoint readHuggingFaceCheckpoint(const fs::path &path,
                                     ArchitectureCheck check) {
  Directory directory{path};
  rejectWeightTransforms(directory);
  const Metadata outerConfig = directory.readJson("config.json");
  Json config = mergeTextConfig(outerConfig);
  const Metadata textConfig(config);
  if (!textConfig.has("model_type"))
    fail({.hint = "name a Hugging Face model's directory or a GGUF file"},
         "it is a directory without a config.json that has a 'model_type'");
  Checkpoint checkpoint;
  checkpoint.format = Checkpoint::Format::HuggingFace;
  checkpoint.architecture = textConfig.get<std::string>("model_type");
  check(checkpoint.format, checkpoint.architecture);
  auto quantisation = textConfig.find<Metadata>("quantization_config");
  const bool isBitNet =
      checkpoint.architecture == "bitnet" && quantisation &&
      quantisation->find<std::string>("quant_method") == "bitnet";
  if (quantisation && !isBitNet)
    fail({.hint = "use the model's original weights or a GGUF of it"},
         "its config.json has a 'quantization_config', which is not supported");
  checkpoint.tensors =
      readLanguageModelWeights(directory, outerConfig.has("text_config"),
                               /*allowsU8=*/isBitNet);
  flattenRopeParameters(config);
  mergeGenerationConfig(config, directory);
  checkpoint.config = Metadata(std::move(config));

  using Tokens = std::vector<int64_t>;
  const std::string eosKey = "eos_token_id";
  Tokens stopTokens =
      checkpoint.config.find<Tokens>(std::string(kGenerationPrefix) + eosKey)
          .or_else([&] { return outerConfig.find<Tokens>(eosKey); })
          .or_else([&] { return textConfig.find<Tokens>(eosKey); })
          .value_or({});
  checkpoint.tokenizer = buildHuggingFaceTokenizer(
      directory, std::move(stopTokens), textConfig.find<int64_t>("vocab_size"));
  checkpoint.files = directory.files;
  return checkpoint;
}

} // namespace rlx
