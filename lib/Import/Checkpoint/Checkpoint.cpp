#include "lib/Import/Checkpoint/Checkpoint.h"

#include "lib/Import/Checkpoint/HarmlessKeys.h"
#include "lib/Weights/Values.h"
#include "runtime/Format/Signature.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <limits>

namespace rlx {
namespace {

using Json = nlohmann::json;

/// Far above any real size, and low enough that products cannot overflow.
constexpr int64_t kMaxCount = 1 << 24;
/// Importers allocate per-layer arrays before any tensor confirms the count.
constexpr int64_t kMaxLayerCount = 4096;

int64_t checkCount(const std::string &key, int64_t value,
                   int64_t maxValue = kMaxCount) {
  if (value < 1 || value > maxValue)
    fail({.hint = "convert the model again"},
         "'{}' is {}, but it must be from 1 to {}", key, value, maxValue);
  return value;
}

template <typename T>
T getOrFallback(Checkpoint &checkpoint, const FormatName &key,
                std::optional<T> fallback) {
  const std::optional<T> value = checkpoint.find<T>(key);
  if (value || fallback)
    return value ? *value : *fallback;
  const std::string name = checkpoint.getKey(key);
  fail({.hint = checkpoint.isGguf() ? "convert the model again"
                                    : "set it in config.json"},
       "'{}' is {}", name,
       checkpoint.config.json().contains(name) ? "null" : "missing");
}

bool isHarmless(const Checkpoint &checkpoint, std::string key,
                const Json &value) {
  auto consumePrefix = [&](std::string_view prefix) {
    const bool hasPrefix = key.starts_with(prefix);
    key.erase(0, hasPrefix ? prefix.size() : 0);
    return hasPrefix;
  };
  using enum KeyScope;
  const KeyScope scope =
      checkpoint.isGguf()
          ? (consumePrefix(checkpoint.architecture + ".") ? GgufArchitecture
                                                          : GgufGlobal)
          : (consumePrefix(kGenerationPrefix) ? GenerationConfig : ModelConfig);
  return isHarmlessKey(scope, key, value);
}

} // namespace

std::string Checkpoint::getKey(const FormatName &key) const {
  if (!isGguf() || key.gguf.starts_with("general.") ||
      key.gguf.starts_with("tokenizer."))
    return getName(key);
  return architecture + "." + key.gguf;
}

Json Checkpoint::findJson(const FormatName &key) {
  if (getName(key).empty())
    return {};
  return config.json().value(*usedKeys.insert(getKey(key)).first, Json());
}

FormatName Checkpoint::selectKey(std::initializer_list<FormatName> keys) const {
  return *std::find_if(keys.begin(), keys.end() - 1, [&](const auto &key) {
    return !getName(key).empty() && config.has(getKey(key));
  });
}

int64_t Checkpoint::getCount(const FormatName &key,
                             std::optional<int64_t> fallback) {
  return checkCount(getKey(key), getOrFallback(*this, key, fallback));
}

int64_t Checkpoint::getCountAtLayer(const FormatName &key, int64_t layer,
                                    std::optional<int64_t> fallback) {
  const auto values = find<std::vector<int64_t>>(key);
  if (!values)
    return getCount(key, fallback);
  if (values->size() == 1)
    return checkCount(getKey(key), values->front());
  checkPerLayerSize(key, values->size());
  return checkCount(getKey(key), (*values)[layer]);
}

int64_t Checkpoint::getLayerCount() {
  const FormatName key{"block_count", "num_hidden_layers"};
  return checkCount(getKey(key), getCount(key), kMaxLayerCount);
}

void Checkpoint::checkPerLayerSize(const FormatName &key, size_t size) {
  if (std::cmp_not_equal(size, getLayerCount()))
    fail({.hint = "convert the model again"},
         "'{}' has {} elements for {} layers", getKey(key), size,
         getLayerCount());
}

double Checkpoint::getPositive(const FormatName &key,
                               std::optional<double> fallback) {
  const double value = getOrFallback(*this, key, fallback);
  if (!(value > 0 && value <= std::numeric_limits<float>::max()))
    fail({.hint = "convert the model again"},
         "'{}' is {}, but it must be a finite number above 0", getKey(key),
         value);
  return value;
}

void Checkpoint::setDefaults(const Json &defaults) {
  Json absent = Json::object();
  for (const auto &[key, value] : defaults.items())
    if (!config.json().contains(key))
      absent[*usedKeys.insert(key).first] = value;
  updateConfig(absent);
}

void Checkpoint::updateConfig(const Json &values) {
  // A GGUF's config holds its vocabulary, so avoid a needless copy.
  if (values.empty())
    return;
  Json updated = config.json();
  updated.update(values);
  config = Metadata(std::move(updated));
}

const NamedTensor *Checkpoint::findTensor(const FormatName &tensor) {
  auto found = tensors.find(getName(tensor));
  if (getName(tensor).empty() || found == tensors.end())
    return nullptr;
  usedTensors.insert(found->first);
  return &*found;
}

const NamedTensor &Checkpoint::getTensor(const FormatName &tensor) {
  if (const NamedTensor *found = findTensor(tensor))
    return *found;
  fail({.hint = "download or convert the model again"},
       "it has no tensor '{}', which a {} model with its config needs",
       getName(tensor), architecture);
}

void Checkpoint::renameTensor(const std::string &from, const std::string &to) {
  if (from == to || !tensors.contains(from))
    return;
  if (tensors.contains(to))
    fail({.hint = "convert the model again"}, "it has both '{}' and '{}'", from,
         to);
  auto node = tensors.extract(from);
  node.key() = to;
  tensors.insert(std::move(node));
}

void Checkpoint::rejectFeature(const FormatName &key,
                               const std::string &feature) const {
  fail({.hint = "use another model"},
       "'{}' selects {}, which is not supported in a {} model", getKey(key),
       feature, architecture);
}

void Checkpoint::rejectUnusedKeys(
    std::span<const std::string> ignoredKeys) const {
  std::vector<std::string> unused;
  for (const auto &[key, value] : config.json().items())
    if (!usedKeys.contains(key) && !isHarmless(*this, key, value) &&
        std::ranges::none_of(ignoredKeys, [&](const std::string &glob) {
          return matchesGlob(glob, key);
        }))
      unused.push_back(key);
  if (!unused.empty())
    fail({.hint = "if a key does not affect inference, pass --ignore-key KEY"},
         "these metadata keys are unsupported in a {} model, and ignoring them "
         "could change its output: {}",
         architecture, formatList(unused));
}

void Checkpoint::rejectUnusedTensors() const {
  std::vector<std::string> unused;
  for (const auto &[name, data] : tensors)
    if (!usedTensors.contains(name))
      unused.push_back(name);
  if (!unused.empty())
    fail({.hint = formatText("use a standard {} model", architecture)},
         "a {} model with its config has no use for these tensors, and "
         "ignoring them could change its output: {}",
         architecture, formatList(unused, 8));
}

void requireShape(const NamedTensor &tensor, const std::vector<int64_t> &shape,
                  const std::string &source) {
  if (tensor.second.shape != shape)
    fail({.hint = "convert the model again"},
         "tensor '{}' is {}, but from {} it should be {}", tensor.first,
         describeShape(tensor.second.shape), source, describeShape(shape));
}

std::vector<float> readFloats(const NamedTensor &tensor) {
  const auto &[name, data] = tensor;
  if (!data.encoding->isFloat())
    fail({.hint = "quantise the model again"},
         "tensor '{}' is {}, but only matrices may be quantised", name,
         data.encoding->name);
  return readFloats(data);
}

std::string formatList(const std::vector<std::string> &items, size_t limit) {
  std::string text;
  for (size_t index = 0; index < std::min(limit, items.size()); ++index)
    text += (index ? ", " : "") + items[index];
  if (items.size() > limit)
    text += " and " + std::to_string(items.size() - limit) + " more";
  return text;
}

} // namespace rlx
