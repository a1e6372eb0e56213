#include "runtime/ModelFiles/Safetensors.h"

#include "lib/Import/Checkpoint/HuggingFace.h"

namespace rlx {
namespace {

namespace fs = std::filesystem;

/// A tensor of any type, and the file that holds it.
struct StoredTensor {
  SafeTensor tensor;
  std::shared_ptr<const MappedFile> file;
};
using TensorMap = std::map<std::string, StoredTensor>;

/// Early versions of transformers saved these, which the config determines.
bool isDerivedBuffer(std::string_view name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         name.ends_with(".rotary_emb.inv_freq");
}

std::string removeLanguageModelPrefix(std::string_view name) {
  constexpr std::string_view kOuter = "model.", kModule = "language_model.";
  const size_t start = name.starts_with(kOuter) ? kOuter.size() : 0;
  std::string result(name);
  while (std::string_view(result).substr(start).starts_with(kModule))
    result.erase(start, kModule.size());
  return result;
}

/// Gives the language model's tensors the names that they have in a text-only
/// model. Transformers keeps the multimodal prefix when it loads a multimodal
/// checkpoint as a text-only model and saves it again.
TensorMap selectLanguageModel(const TensorMap &all, bool isMultimodal) {
  TensorMap selected;
  bool hasPrefix = false;
  for (const auto &[name, stored] : all) {
    const std::string textName = removeLanguageModelPrefix(name);
    hasPrefix |= textName != name;
    const bool isOtherModality =
        isMultimodal && textName == name && !name.starts_with("lm_head.");
    if (!isOtherModality && !selected.emplace(textName, stored).second)
      fail({.hint = "save the model again"},
           "tensor '{}' is stored under two names", textName);
  }
  return hasPrefix ? selected : all;
}

std::set<std::string> listShards(Directory &directory) {
  if (directory.has("model.safetensors"))
    return {"model.safetensors"};
  const char *indexName = "model.safetensors.index.json";
  Metadata index = directory.readJson(indexName);
  if (!index.has("weight_map"))
    fail({.hint = "download the weights in safetensors form"},
         "it has neither a model.safetensors nor an index of shards");
  return withErrorFile(directory.path / indexName, [&] {
    std::set<std::string> names;
    auto map = index.get<Metadata>("weight_map");
    for (const std::string &tensor : map.keys())
      names.insert(map.get<std::string>(tensor));
    for (const std::string &name : names) {
      if (name != fs::path(name).filename())
        fail({.hint = "download it again"},
             "its shard '{}' is outside the directory", name);
      if (!directory.has(name))
        fail({.hint = formatText("download all {}", names.size())},
             "its shard {} is missing", name);
    }
    return names;
  });
}

TensorMap readShards(Directory &directory) {
  TensorMap all;
  for (const std::string &name : listShards(directory)) {
    const auto file = directory.map(name);
    for (const SafeTensor &tensor : readSafetensors(*file))
      if (!isDerivedBuffer(tensor.name) &&
          !all.emplace(tensor.name, StoredTensor{tensor, file}).second)
        fail({.file = file->path(), .hint = "download them again"},
             "tensor '{}' is in two shards", tensor.name);
  }
  return all;
}

} // namespace

WeightStore readLanguageModelWeights(Directory &directory, bool isMultimodal,
                                     bool allowsU8) {
  const TensorMap all =
      selectLanguageModel(readShards(directory), isMultimodal);
  WeightStore tensors;
  std::set<std::string> unsupported;
  for (const auto &[name, stored] : all) {
    const auto &[storedName, type, shape, bytes] = stored.tensor;
    const Encoding *encoding = findEncoding(type);
    if (!encoding || !(encoding->isFloat() || (allowsU8 && type == "u8")))
      unsupported.insert(formatType(type));
    else if (bytes.empty())
      fail({.hint = "download it again"}, "tensor '{}' has a dimension of 0",
           storedName);
    else
      tensors[name] = {encoding, shape, bytes, stored.file};
  }
  if (!unsupported.empty())
    fail({.hint = "use weights in F32, F16 or BF16, or a GGUF"},
         "these encodings are not supported: {}",
         formatList({unsupported.begin(), unsupported.end()}));
  return tensors;
}

} // namespace rlx
