// The one request type, to which every protocol's adapter converts its own.
#pragma once

#include "rlx/grammar.h"
#include "runtime/Support/Json.h"

#include <optional>

namespace rlx::server {

enum class ToolChoice : uint8_t { None, Auto, Required };

/// The input of a chat template.
struct Conversation {
  /// In OpenAI's chat format, except that each "content" is a string and each
  /// call's "arguments" an object.
  Json messages = Json::array();
  /// Each is {"type": "function", "function": {"name", "description",
  /// "parameters", "strict"}}.
  Json tools = Json::array();
  ToolChoice toolChoice = ToolChoice::Auto;
  /// If not empty, the only tool that may be called.
  std::string forcedToolName;
  bool allowsParallelCalls = true;
  /// By default as the template decides.
  std::optional<bool> enablesReasoning;
  /// Empty by default.
  std::string reasoningEffort;
  /// Whether the reply extends the last message, which is the assistant's.
  bool continuesFinalMessage = false;
  /// More variables for the template.
  Json variables = Json::object();
};

/// What the reply's content must match.
struct Constraint {
  rlx_grammar_kind kind = RLX_GRAMMAR_TEXT;
  std::string source;
  /// The field that gave it, for messages.
  std::string field;
};

/// Unset fields take the model's recommended values.
struct SamplingParameters {
  std::optional<float> temperature;
  std::optional<int32_t> topK;
  std::optional<float> topP;
  std::optional<float> minP;
  std::optional<float> repetitionPenalty;
  float frequencyPenalty = 0;
  float presencePenalty = 0;
  /// Random by default. Choice i of a prompt uses `seed` + i.
  std::optional<uint64_t> seed;
  std::vector<rlx_token_score> biases;
  /// If not empty, only these tokens are sampled.
  std::vector<int32_t> allowedTokens;
};

struct StopConditions {
  /// By default, and at most, the rest of the context.
  std::optional<int32_t> maxTokenCount;
  /// Nothing but `maxTokenCount` ends a shorter reply.
  int32_t minTokenCount = 0;
  /// Matched in the content, and not in reasoning or calls.
  std::vector<std::string> strings;
  bool includesString = false;
  /// In addition to the model's stop tokens.
  std::vector<int32_t> tokens;
  bool ignoresEos = false;
};

struct Prompt {
  std::vector<int32_t> tokens;
  /// The text that was tokenized, if the request echoes it.
  std::optional<std::string> text;
};

struct Request {
  static constexpr size_t kMaxChoiceCount = 128;

  size_t getChoiceCount() const { return prompts.size() * choicesPerPrompt; }

  /// If set, `PreparedRequest` renders it into `prompts`.
  std::optional<Conversation> conversation;
  std::vector<Prompt> prompts;
  /// The field that gave the input, for messages.
  std::string inputField = "messages";
  /// Keeps at most this many tokens of the end of each prompt.
  std::optional<int32_t> maxPromptTokenCount;
  int32_t choicesPerPrompt = 1;
  SamplingParameters sampling;
  StopConditions stop;
  Constraint constraint;
  /// If set, each token's log-probability is reported, with this many
  /// alternatives.
  std::optional<int32_t> topLogprobCount;
  /// Whether each choice starts with its prompt.
  bool echoesPrompt = false;
  bool printsControlTokens = false;
  bool isStreaming = false;
  /// Requests share cached prefixes only if this and their API key are equal.
  std::string cacheSalt;
};

} // namespace rlx::server
