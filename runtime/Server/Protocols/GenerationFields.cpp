#include "runtime/Server/Protocols/GenerationFields.h"

#include "runtime/Server/Generation/RandomId.h"

#include <charconv>

namespace rlx::server {
namespace {

constexpr size_t kMaxStopCount = 64;
constexpr size_t kMaxStopBytes = 256;
constexpr size_t kMaxCacheSaltBytes = 1024;
constexpr double kMaxBias = 100;
/// Finite, and far below any logit.
constexpr float kBanBias = -1e9F;

std::string describeTokenRange(const ServedModel &model) {
  return formatText("from 0 to {}", model.getInfo().vocabulary - 1);
}

bool isTokenId(const ServedModel &model, const Json &value) {
  return value.is_number_unsigned() &&
         value.get<uint64_t>() < uint64_t(model.getInfo().vocabulary);
}

/// OpenAI's {"id": bias}, or llama.cpp's [[id or text, bias or false]].
std::vector<rlx_token_score> readBiases(const ServedModel &model,
                                        FieldReader &fields) {
  const Json value = fields.take("logit_bias");
  if (!value.is_null() && !value.is_structured())
    fields.reject("logit_bias", "must be an object or a list of pairs");
  std::map<int32_t, float> biases;
  for (const auto &[key, entry] : value.items()) {
    const std::string path = "logit_bias." + key;
    Json target;
    if (uint32_t id = 0; value.is_object()) {
      const char *end = key.data() + key.size();
      if (std::from_chars(key.data(), end, id) == std::from_chars_result{end})
        target = id;
    } else if (entry.is_array() && entry.size() == 2) {
      target = entry[0];
    }
    if (!target.is_string() && !isTokenId(model, target))
      fields.reject(path, "must be a token id " + describeTokenRange(model));
    const Json &bias = value.is_object() ? entry : entry[1];
    if (bias != false &&
        !(bias.is_number() && std::abs(bias.get<double>()) <= kMaxBias))
      fields.reject(path, formatText("must be a number from {} to {}, or false",
                                     -kMaxBias, kMaxBias));
    for (const int32_t token :
         target.is_string()
             ? tokenizeField(model, fields, path, target.get<std::string>(),
                             RLX_NO_BOS)
             : std::vector{target.get<int32_t>()})
      biases[token] = bias.is_number() ? bias.get<float>() : kBanBias;
  }
  std::vector<rlx_token_score> scores;
  for (const auto &[token, bias] : biases)
    scores.push_back({token, bias});
  return scores;
}

void readPenalties(const ServedModel &model, FieldReader &fields,
                   SamplingParameters &sampling) {
  for (const char *key : {"repeat_penalty", "repetition_penalty"})
    // A smaller one could overflow the logits.
    if (const auto penalty = fields.readNumber(key, 0.01, 100))
      sampling.repetitionPenalty = penalty;
  sampling.frequencyPenalty =
      fields.readNumber("frequency_penalty", -2, 2).value_or(0);
  sampling.presencePenalty =
      fields.readNumber("presence_penalty", -2, 2).value_or(0);
  const int64_t window =
      fields.readInteger("repeat_last_n", -1, INT32_MAX).value_or(-1);
  if (window == 0) {
    sampling.repetitionPenalty = 1;
    sampling.frequencyPenalty = sampling.presencePenalty = 0;
  } else if (window > 0 && window < model.contextLength &&
             sampling.repetitionPenalty.value_or(1) != 1) {
    fields.reject("repeat_last_n", "must be -1 or 0, since the repetition "
                                   "penalty covers the whole context");
  }
}

void readSampling(const ServedModel &model, FieldReader &fields,
                  SamplingParameters &sampling) {
  // For llama.cpp, a negative temperature is greedy too.
  if (const auto temperature = fields.readNumber("temperature", -1, 100))
    sampling.temperature = std::max(*temperature, 0.F);
  if (const auto topK = fields.readInteger("top_k", -1, INT32_MAX))
    sampling.topK = std::max<int32_t>(*topK, 0);
  sampling.topP = fields.readNumber("top_p", 0, 1);
  sampling.minP = fields.readNumber("min_p", 0, 1);
  if (const auto seed = fields.readInteger("seed", INT64_MIN, INT64_MAX);
      seed != -1)
    sampling.seed = seed;
  readPenalties(model, fields, sampling);
  sampling.biases = readBiases(model, fields);
  sampling.allowedTokens = readTokenIds(model, fields, "allowed_token_ids",
                                        fields.take("allowed_token_ids"));
}

/// Samplers that rlx lacks are accepted only while they are switched off.
void rejectOtherSamplers(FieldReader &fields) {
  for (const char *key :
       {"mirostat", "mirostat_mode", "dry_multiplier", "xtc_probability",
        "dynatemp_range", "top_a", "smoothing_factor", "no_repeat_ngram_size",
        "epsilon_cutoff", "eta_cutoff", "penalty_alpha", "n_probs"})
    fields.requireNeutral(key, 0);
  for (const char *key : {"typical_p", "tfs_z", "tfs", "num_beams"})
    fields.requireNeutral(key, 1);
  for (const char *key : {"bad_words", "banned_strings", "lora"})
    fields.requireNeutral(key, Json::array());
  for (const char *key : {"use_beam_search", "return_tokens_as_token_ids"})
    fields.requireNeutral(key, false);
  for (const char *key : {"prompt_logprobs", "logits_processors"})
    fields.requireNeutral(key, nullptr);
  if (fields.readNumber("top_n_sigma", -1, 100) > 0)
    fields.reject("top_n_sigma", "is not supported, except as -1 or 0");
  // These only tune the samplers above.
  fields.ignore({"mirostat_tau", "mirostat_eta", "dry_base",
                 "dry_allowed_length", "dry_penalty_last_n",
                 "dry_sequence_breakers", "xtc_threshold", "dynatemp_exponent",
                 "length_penalty", "early_stopping"});
}

void setConstraint(const FieldReader &fields, const std::string &key,
                   rlx_grammar_kind kind, std::string source,
                   Request &request) {
  if (request.constraint.kind != RLX_GRAMMAR_TEXT)
    fields.reject(key, formatText("cannot be combined with '{}'",
                                  request.constraint.field));
  request.constraint = {kind, std::move(source), fields.getPath(key)};
}

void readGrammarText(FieldReader &fields, const std::string &key,
                     rlx_grammar_kind kind, Request &request) {
  if (std::string text = fields.readString(key).value_or(""); !text.empty())
    setConstraint(fields, key, kind, std::move(text), request);
}

/// vLLM's fields "json", "regex", "grammar" and "choice", each after `prefix`.
void readStructuredOutputs(FieldReader &fields, const std::string &prefix,
                           Request &request) {
  readSchema(fields, prefix + "json", request);
  readGrammarText(fields, prefix + "regex", RLX_GRAMMAR_REGEX, request);
  readGrammarText(fields, prefix + "grammar", RLX_GRAMMAR_EBNF, request);
  const Json choices = fields.take(prefix + "choice");
  if (choices.is_null())
    return;
  if (!choices.is_array() || choices.empty() ||
      !std::ranges::all_of(choices, &Json::is_string))
    fields.reject(prefix + "choice", "must be a list of strings");
  std::string grammar;
  for (const Json &choice : choices)
    grammar += (grammar.empty() ? "root ::= " : " | ") + toCompactJson(choice);
  setConstraint(fields, prefix + "choice", RLX_GRAMMAR_EBNF, grammar, request);
}

void readGrammarFields(FieldReader &fields, Request &request) {
  readSchema(fields, "json_schema", request);
  readGrammarText(fields, "grammar", RLX_GRAMMAR_EBNF, request);
  readGrammarText(fields, "ebnf", RLX_GRAMMAR_EBNF, request);
  readGrammarText(fields, "regex", RLX_GRAMMAR_REGEX, request);
  fields.requireNeutral("grammar_lazy", false);
  readStructuredOutputs(fields, "guided_", request);
  FieldReader outputs = fields.readObject("structured_outputs");
  readStructuredOutputs(outputs, "", request);
  if (outputs.readBool("json_object"))
    setConstraint(outputs, "json_object", RLX_GRAMMAR_JSON_OBJECT, "", request);
  outputs.requireNeutral("structural_tag", nullptr);
}

} // namespace

void readGenerationFields(const ServedModel &model, FieldReader &fields,
                          Request &request) {
  readSampling(model, fields, request.sampling);
  rejectOtherSamplers(fields);
  readGrammarFields(fields, request);
  StopConditions &stop = request.stop;
  readStopStrings(fields, "stop", request);
  stop.includesString = fields.readBool("include_stop_str_in_output");
  stop.tokens = readTokenIds(model, fields, "stop_token_ids",
                             fields.take("stop_token_ids"));
  if (stop.tokens.size() > kMaxStopCount)
    fields.reject("stop_token_ids",
                  formatText("may have {} ids at most", kMaxStopCount));
  stop.minTokenCount =
      fields.readInteger("min_tokens", 0, INT32_MAX).value_or(0);
  stop.ignoresEos = fields.readBool("ignore_eos");
  request.printsControlTokens = !fields.readBool("skip_special_tokens", true);
  if (const auto count =
          fields.readInteger("truncate_prompt_tokens", -1, INT32_MAX))
    request.maxPromptTokenCount = *count < 0 ? model.contextLength - 1 : *count;
  request.cacheSalt = fields.readString("cache_salt").value_or("");
  if (request.cacheSalt.size() > kMaxCacheSaltBytes)
    fields.reject("cache_salt",
                  formatText("may have {} bytes at most", kMaxCacheSaltBytes));
  if (!fields.readBool("cache_prompt", true))
    request.cacheSalt = generateId(32);
}

void readMaxTokens(FieldReader &fields, const std::string &key,
                   Request &request) {
  if (const auto count = fields.readInteger(key, -2, INT64_MAX))
    request.stop.maxTokenCount =
        *count < 0 ? INT32_MAX : std::min<int64_t>(*count, INT32_MAX);
}

void readStopStrings(FieldReader &fields, const std::string &key,
                     Request &request) {
  // Iterating over a string gives the string itself.
  for (const Json &stop : fields.take(key)) {
    const auto *text = stop.get_ptr<const std::string *>();
    if (!text || text->size() > kMaxStopBytes ||
        request.stop.strings.size() == kMaxStopCount)
      fields.reject(key,
                    formatText("must be up to {} strings of up to {} bytes",
                               kMaxStopCount, kMaxStopBytes));
    if (!text->empty())
      request.stop.strings.push_back(*text);
  }
}

void readLogprobFields(FieldReader &fields, Request &request) {
  const int64_t count =
      fields.readInteger("top_logprobs", 0, RLX_MAX_TOP_LOGPROBS).value_or(0);
  if (fields.readBool("logprobs"))
    request.topLogprobCount = count;
  else if (count > 0)
    fields.reject("top_logprobs", "needs 'logprobs' to be true");
}

void readSchema(FieldReader &fields, const std::string &key, Request &request) {
  const Json schema = fields.take(key);
  if (!schema.is_null())
    setConstraint(fields, key, RLX_GRAMMAR_JSON_SCHEMA,
                  schema.is_string() ? schema.get<std::string>()
                                     : toCompactJson(schema),
                  request);
}

void readResponseFormat(FieldReader &fields, const std::string &key,
                        Request &request) {
  FieldReader format = fields.readObject(key);
  const std::string type =
      format.readEnum("type", {"text", "json_object", "json_schema"});
  FieldReader owner =
      format.has("json_schema") ? format.readObject("json_schema") : format;
  // A schema is enforced whether or not it is strict.
  owner.ignore({"name", "description", "strict"});
  if (type != "text" && owner.has("schema"))
    readSchema(owner, "schema", request);
  else if (type.starts_with("json"))
    setConstraint(fields, key, RLX_GRAMMAR_JSON_OBJECT, "", request);
}

std::vector<int32_t> readTokenIds(const ServedModel &model,
                                  const FieldReader &fields,
                                  const std::string &key, const Json &value) {
  if (!(value.is_null() || value.is_array()) ||
      !std::ranges::all_of(
          value, [&](const Json &token) { return isTokenId(model, token); }))
    fields.reject(key,
                  "must be a list of token ids " + describeTokenRange(model));
  return {value.begin(), value.end()};
}

std::vector<int32_t> tokenizeField(const ServedModel &model,
                                   const FieldReader &fields,
                                   const std::string &key,
                                   std::string_view text, uint32_t flags) {
  if (!model.getInfo().has_tokenizer)
    fields.reject(key, "cannot be text: this model has no tokenizer");
  return api::collectTokens(rlx_tokenize, model.artifact, text, flags);
}

std::vector<int32_t> buildInfillPrompt(const ServedModel &model,
                                       const FieldReader &fields,
                                       std::string_view prefix,
                                       std::string_view suffix) {
  const auto tokenize = [&](std::string_view text, uint32_t flags) {
    return tokenizeField(model, fields, "suffix", text, flags);
  };
  // Qwen's and CodeGemma's spelling, and StarCoder's.
  for (const char *bar : {"|", ""}) {
    std::vector<int32_t> markers;
    for (const char *name : {"prefix", "suffix", "middle"})
      markers.append_range(tokenize(formatText("<{0}fim_{1}{0}>", bar, name),
                                    RLX_NO_BOS | RLX_SPECIAL));
    if (markers.size() != 3)
      continue;
    std::vector<int32_t> prompt = tokenize("", 0);
    prompt.push_back(markers[0]);
    prompt.append_range(tokenize(prefix, RLX_NO_BOS));
    prompt.push_back(markers[1]);
    prompt.append_range(tokenize(suffix, RLX_NO_BOS));
    prompt.push_back(markers[2]);
    return prompt;
  }
  fields.reject("suffix", "is not supported: this model has no known "
                          "fill-in-the-middle tokens");
}

} // namespace rlx::server
