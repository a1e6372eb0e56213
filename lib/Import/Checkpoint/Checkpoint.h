// A language model's config and tensors, independent of the file format.
#pragma once

#include "lib/Weights/WeightStore.h"
#include "runtime/ModelFiles/Metadata.h"

#include <filesystem>
#include <set>

namespace rlx {

/// Sampling parameters that the model's publisher recommends.
struct RecommendedSampling {
  std::optional<float> temperature;
  std::optional<int32_t> topK;
  std::optional<float> topP;
  std::optional<float> minP;
  std::optional<float> repetitionPenalty;
};

/// The name of a config key or a tensor in each format; empty if the format has
/// none. A GGUF key omits its architecture prefix.
struct FormatName {
  std::string gguf;
  std::string huggingFace;

  FormatName operator+(const FormatName &suffix) const {
    auto join = [](const std::string &left, const std::string &right) {
      return left.empty() || right.empty() ? "" : left + right;
    };
    return {join(gguf, suffix.gguf), join(huggingFace, suffix.huggingFace)};
  }
  FormatName operator+(const char *suffix) const {
    return *this + FormatName{suffix, suffix};
  }
};

/// Prefixes the keys of generation_config.json in `Checkpoint::config`.
constexpr std::string_view kGenerationPrefix = "generation_config.";

using NamedTensor = WeightStore::value_type;

/// Records which keys and tensors the importer reads, so that the others can be
/// rejected: ignoring one could change the model's output. Errors use the
/// file's own names.
class Checkpoint {
public:
  enum class Format : uint8_t { Gguf, HuggingFace };

  Format format = Format::Gguf;
  std::string architecture;
  std::string name;
  Metadata config;
  WeightStore tensors;
  /// The blob for a `Tokenizer`, if there is a vocabulary.
  std::vector<std::byte> tokenizer;
  std::vector<std::filesystem::path> files;

  bool isGguf() const { return format == Format::Gguf; }
  const std::string &getName(const FormatName &name) const {
    return isGguf() ? name.gguf : name.huggingFace;
  }
  /// The key in `config`. Adds the architecture prefix to a GGUF key that is
  /// not under "general." or "tokenizer.".
  std::string getKey(const FormatName &key) const;

  /// Empty if the key is absent or null.
  template <typename T>
  std::optional<T> find(const FormatName &key) {
    if (getName(key).empty())
      return std::nullopt;
    return config.find<T>(*usedKeys.insert(getKey(key)).first);
  }
  /// For a key with several valid types. JSON null if the key is absent.
  nlohmann::json findJson(const FormatName &key);
  /// The first of `keys` that has a value, or else the last.
  FormatName selectKey(std::initializer_list<FormatName> keys) const;

  /// An integer of at least 1. Without a `fallback` the key is required.
  int64_t getCount(const FormatName &key, std::optional<int64_t> fallback = {});
  /// The same for a key that is either a scalar or a per-layer array.
  int64_t getCountAtLayer(const FormatName &key, int64_t layer,
                          std::optional<int64_t> fallback = {});
  int64_t getLayerCount();
  /// Throws unless the array at `key` has one element per layer.
  void checkPerLayerSize(const FormatName &key, size_t size);
  /// A finite number greater than 0.
  double getPositive(const FormatName &key,
                     std::optional<double> fallback = {});

  /// Adds the entries of `defaults` whose keys are absent. An explicit null
  /// stays null, as in transformers.
  void setDefaults(const nlohmann::json &defaults);
  /// Adds or replaces the entries of `values`.
  void updateConfig(const nlohmann::json &values);

  /// Null if there is none.
  const NamedTensor *findTensor(const FormatName &tensor);
  const NamedTensor &getTensor(const FormatName &tensor);
  /// Throws if `to` exists already.
  void renameTensor(const std::string &from, const std::string &to);

  /// Throws, because `key` selects the unsupported `feature`.
  [[noreturn]] void rejectFeature(const FormatName &key,
                                  const std::string &feature) const;
  /// Throws unless each unread key is harmless or matches one of the globs in
  /// `ignoredKeys`.
  void rejectUnusedKeys(std::span<const std::string> ignoredKeys) const;
  void rejectUnusedTensors() const;

private:
  std::set<std::string> usedKeys;
  std::set<std::string> usedTensors;
};

/// Throws unless the tensor has `shape`, which follows from the keys that
/// `source` names.
void requireShape(const NamedTensor &tensor, const std::vector<int64_t> &shape,
                  const std::string &source);

/// Throws if the tensor is quantised.
std::vector<float> readFloats(const NamedTensor &tensor);

/// The first `limit` of `items`, separated by commas.
std::string formatList(const std::vector<std::string> &items,
                       size_t limit = 32);

/// Throws for an unsupported architecture. Readers call it early, because that
/// error explains any that would follow.
using ArchitectureCheck = void (*)(Checkpoint::Format, std::string_view);

/// A non-empty `preTokenizer` overrides the file's.
Checkpoint readGgufCheckpoint(const std::filesystem::path &path,
                              ArchitectureCheck check,
                              std::string_view preTokenizer);
Checkpoint readHuggingFaceCheckpoint(const std::filesystem::path &path,
                                     ArchitectureCheck check);

/// Rewrites the keys and tensor names that Ollama's converter writes to those
/// of llama.cpp's, and drops the embedded vision and audio encoders.
void convertOllamaLayout(Checkpoint &checkpoint);

/// Throws if a value is out of range.
RecommendedSampling readRecommendedSampling(Checkpoint &checkpoint);
/// The tokens that the model must never generate.
std::vector<int64_t> readSuppressedTokens(Checkpoint &checkpoint);

} // namespace rlx
