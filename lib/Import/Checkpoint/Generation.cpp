// Generation parameters: generation_config.json and its GGUF equivalents.
#include "lib/Import/Checkpoint/Checkpoint.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace rlx {
namespace {

FormatName getSamplingKey(const char *gguf, const char *huggingFace) {
  return FormatName{"general.sampling.", std::string(kGenerationPrefix)} +
         FormatName{gguf, huggingFace};
}

std::optional<float> findInRange(Checkpoint &checkpoint, const FormatName &key,
                                 double minValue, double maxValue) {
  const auto value = checkpoint.find<double>(key);
  if (value && !(*value >= minValue && *value <= maxValue))
    fail({.hint = "correct or remove it"},
         "'{}' is {}, but it must be from {} to {}", checkpoint.getKey(key),
         *value, minValue, maxValue);
  return value;
}

} // namespace

RecommendedSampling readRecommendedSampling(Checkpoint &checkpoint) {
  RecommendedSampling sampling{
      .temperature = findInRange(
          checkpoint, getSamplingKey("temp", "temperature"), 0, 1000),
      .topP = findInRange(checkpoint, getSamplingKey("top_p", "top_p"), 0, 1),
      .minP = findInRange(checkpoint, getSamplingKey("min_p", "min_p"), 0, 1),
      .repetitionPenalty = findInRange(
          checkpoint, getSamplingKey("penalty_repeat", "repetition_penalty"),
          0.001, 1000)};
  // Publishers write -1 or 0 for no limit.
  if (auto topK = checkpoint.find<int64_t>(getSamplingKey("top_k", "top_k")))
    sampling.topK = std::clamp<int64_t>(*topK, 0, INT32_MAX);
  if (checkpoint.find<bool>(getSamplingKey("", "do_sample")) == false)
    sampling.temperature = 0;

  // The runtime penalises the whole sequence, which llama.cpp writes as -1. Any
  // other window stays unread, and so is rejected, if there is a penalty.
  const FormatName window = getSamplingKey("penalty_last_n", "");
  if (checkpoint.isGguf() &&
      checkpoint.config.find<int64_t>(checkpoint.getKey(window)) == 0)
    sampling.repetitionPenalty.reset();
  if (sampling.repetitionPenalty.value_or(1) == 1)
    checkpoint.find<int64_t>(window);
  return sampling;
}

std::vector<int64_t> readSuppressedTokens(Checkpoint &checkpoint) {
  std::vector<int64_t> tokens =
      checkpoint
          .find<std::vector<int64_t>>(
              {"tokenizer.ggml.suppress_tokens",
               getSamplingKey("", "suppress_tokens").huggingFace})
          .value_or({});
  // A banned sequence of several tokens is unsupported, so that key then stays
  // unread.
  const FormatName badWords = getSamplingKey("", "bad_words_ids");
  const auto words =
      checkpoint.config.json().value(badWords.huggingFace, nlohmann::json());
  if (words.is_array() && std::ranges::all_of(words, [](const auto &word) {
        return word.is_array() && word.size() == 1 &&
               word.front().is_number_integer();
      }))
    for (const auto &word : checkpoint.findJson(badWords))
      tokens.push_back(word.front());
  return tokens;
}

} // namespace rlx
