#include "runtime/Server/Generation/ChatPrompt.h"

#include "rlx/chat.h"
#include "runtime/Server/Http/HttpError.h"

#include <span>

namespace rlx::server {
namespace {

std::string &getContent(Json &message) {
  return message["content"].get_ref<std::string &>();
}

/// Joins each run of adjacent messages that have `role`.
void mergeAdjacentMessages(Json &messages, const char *role) {
  Json merged = Json::array();
  for (Json &message : messages)
    if (!merged.empty() && message["role"] == role &&
        merged.back()["role"] == role)
      getContent(merged.back()).append("\n\n").append(getContent(message));
    else
      merged.push_back(std::move(message));
  messages = std::move(merged);
}

/// Gives the user the system messages from `firstIndex` on. Returns whether
/// there were any.
bool convertSystemMessages(Json &messages, size_t firstIndex) {
  bool hasChanged = false;
  for (size_t index = firstIndex; index < messages.size(); ++index)
    if (messages[index]["role"] == "system") {
      messages[index]["role"] = "user";
      hasChanged = true;
    }
  if (hasChanged)
    mergeAdjacentMessages(messages, "user");
  return hasChanged;
}

/// Many templates reject a system message after the first, and some any.
std::vector<int32_t> tokenizeWithFallbacks(const ServedModel &model,
                                           Json &variables) {
  for (std::optional<Error> firstError;;) {
    try {
      return api::collectTokens(rlx_tokenize_chat, model.artifact,
                                toCompactJson(variables));
    } catch (const Error &error) {
      if (!firstError)
        firstError = error;
      if (error.code != ErrorCode::InvalidInput ||
          !(convertSystemMessages(variables["messages"], 1) ||
            convertSystemMessages(variables["messages"], 0)))
        throw Error(*firstError);
    }
  }
}

/// A template silently omits the fields that it does not read.
void checkTemplateSupport(std::string_view chatTemplate,
                          const Conversation &conversation) {
  const auto &[messages, tools] =
      std::tie(conversation.messages, conversation.tools);
  if (!chatTemplate.contains("tool_call"))
    for (const Json &message : messages)
      if (message.contains("tool_calls"))
        throw HttpError(400,
                        "the conversation cannot have tool calls: this model's "
                        "chat template would leave them out",
                        "messages");
  if (!tools.empty() && !chatTemplate.contains("tools") &&
      (messages[0]["role"] != "system" ||
       !messages[0]["content"].get<std::string>().contains(
           tools[0]["function"]["name"].get<std::string>())))
    throw HttpError(400,
                    "'tools' are not shown by this model's chat template; "
                    "describe them by name in a system message too",
                    "tools");
}

void configureTools(std::string_view chatTemplate, Conversation &conversation,
                    OutputParserConfig &parserConfig) {
  if (conversation.toolChoice == ToolChoice::None)
    conversation.tools.clear();
  if (conversation.tools.empty()) {
    if (conversation.toolChoice == ToolChoice::Required)
      throw HttpError(400, "'tool_choice' must be none or auto without tools",
                      "tool_choice");
    return;
  }
  parserConfig.toolCallFormat = findToolCallFormat(chatTemplate);
  if (!parserConfig.toolCallFormat)
    throw HttpError(400,
                    "'tools' is not supported: this model's chat template has "
                    "no known way to call them",
                    "tools");
  parserConfig.allowsParallelCalls = conversation.allowsParallelCalls;
  parserConfig.tools = conversation.tools;
  if (conversation.forcedToolName.empty())
    return;
  const Json *function =
      findTool(conversation.tools, conversation.forcedToolName);
  if (!function)
    throw HttpError(400, "'tool_choice' names a function that is not a tool",
                    "tool_choice");
  parserConfig.tools =
      Json::array({Json{{"type", "function"}, {"function", *function}}});
}

/// The request's own variables take precedence.
void addReasoningVariables(std::string_view chatTemplate,
                           const Conversation &conversation, Json &variables) {
  const bool hasSwitch = chatTemplate.contains("enable_thinking");
  if (conversation.enablesReasoning) {
    variables.emplace("enable_thinking", *conversation.enablesReasoning);
    // As DeepSeek's and Granite's templates name it.
    variables.emplace("thinking", *conversation.enablesReasoning);
  }
  // A template with a switch may reject "none" as a level.
  if (!conversation.reasoningEffort.empty() &&
      !(hasSwitch && conversation.enablesReasoning == false))
    variables.emplace("reasoning_effort", conversation.reasoningEffort);
}

/// Whether the reply starts inside reasoning that the prompt has opened.
bool endsInReasoning(const ServedModel &model, std::span<const int32_t> prompt,
                     const ReasoningFormat &format) {
  std::string suffix;
  for (const int32_t token : prompt.last(std::min<size_t>(prompt.size(), 32)))
    suffix += model.getTokenBytes(token);
  return hasOpenReasoning(format, suffix);
}

} // namespace

ChatPrompt renderConversation(const ServedModel &model,
                              Conversation conversation) {
  const std::string_view chatTemplate =
      api::fromC(model.getInfo().chat_template);
  if (chatTemplate.empty())
    fail({.hint = "use /v1/completions"}, "this model has no chat template");
  ChatPrompt prompt;
  OutputParserConfig &parserConfig = prompt.parserConfig;
  mergeAdjacentMessages(conversation.messages, "system");
  configureTools(chatTemplate, conversation, parserConfig);
  checkTemplateSupport(chatTemplate, conversation);

  Json variables = std::move(conversation.variables);
  addReasoningVariables(chatTemplate, conversation, variables);
  std::string continuedText;
  if (conversation.continuesFinalMessage) {
    continuedText = getContent(conversation.messages.back());
    variables["continue_final_message"] = true;
  }
  if (!conversation.tools.empty())
    variables["tools"] = std::move(conversation.tools);
  variables["messages"] = std::move(conversation.messages);
  prompt.tokens = tokenizeWithFallbacks(model, variables);

  const ReasoningFormat *format = findReasoningFormat(chatTemplate);
  if (!format)
    return prompt;
  const bool isOpen = endsInReasoning(model, prompt.tokens, *format) ||
                      (continuedText.contains(format->startTag) &&
                       !continuedText.contains(format->endTag));
  if (isOpen && conversation.enablesReasoning == false &&
      continuedText.empty()) {
    // The template has no switch, so its reasoning is closed while empty.
    prompt.tokens.append_range(api::collectTokens(
        rlx_tokenize, model.artifact, formatText("\n{}\n\n", format->endTag),
        RLX_NO_BOS | RLX_SPECIAL));
  } else if (isOpen || continuedText.empty()) {
    parserConfig.reasoningFormat = format;
    parserConfig.prefill = isOpen ? format->startTag : "";
  }
  return prompt;
}

} // namespace rlx::server
