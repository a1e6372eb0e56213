// POST /v1/chat/completions
#include "runtime/Server/Generation/RandomId.h"
#include "runtime/Server/Protocols/ConversationFields.h"
#include "runtime/Server/Protocols/GenerationFields.h"
#include "runtime/Server/Protocols/OpenAiChoices.h"

namespace rlx::server {
namespace {

class OpenAiChatWriter final : public OpenAiChoicesWriter {
public:
  using OpenAiChoicesWriter::OpenAiChoicesWriter;

  void begin(size_t choiceCount, const Usage &, std::string &output) override {
    finishReasons.resize(choiceCount);
    choices.resize(choiceCount);
    // OpenAI's client stores the choices in the order that they first appear.
    if (isStreaming)
      for (size_t index = 0; index < choiceCount; ++index)
        appendChunk(index, output);
  }

private:
  struct Choice {
    ChoiceBuffer buffer;
    bool hasSentRole = false;
    size_t sentCallCount = 0;
  };

  size_t addDelta(const Delta &delta) override {
    return choices[delta.choiceIndex].buffer.add(delta, model);
  }

  std::string formatCalls(Choice &choice, const std::vector<ToolCall> &calls) {
    Json list = Json::array();
    for (const ToolCall &call : calls) {
      list.push_back({{"id", generateToolCallId()},
                      {"type", "function"},
                      {"function",
                       {{"name", call.name},
                        {"arguments", toCompactJson(call.arguments)}}}});
      if (isStreaming)
        list.back()["index"] = choice.sentCallCount++;
    }
    return toCompactJson(list);
  }

  void takeChoice(size_t index, std::string &output) override {
    Choice &choice = choices[index];
    const ChoiceBuffer buffer = std::exchange(choice.buffer, {});
    const bool isFirst = !std::exchange(choice.hasSentRole, true);
    output += isStreaming ? R"("delta":{)" : R"("message":{"refusal":null,)";
    if (isFirst)
      output += R"("role":"assistant",)";
    if (!buffer.content.empty() || (isFirst && buffer.calls.empty()))
      appendAll(output, R"("content":)", quoteJson(buffer.content), ",");
    else if (isFirst)
      output += R"("content":null,)";
    if (!buffer.reasoning.empty())
      appendAll(output, R"("reasoning_content":)", quoteJson(buffer.reasoning),
                ",");
    if (!buffer.calls.empty())
      appendAll(output, R"("tool_calls":)", formatCalls(choice, buffer.calls));
    if (output.back() == ',')
      output.pop_back();
    if (hasLogprobs && !(isStreaming && isFirst))
      appendAll(output, R"(},"logprobs":{"content":[)", buffer.logprobs,
                R"(],"refusal":null})");
    else
      output += R"(},"logprobs":null)";
  }

  std::vector<Choice> choices;
};

Json readOpenAiMessage(FieldReader &fields) {
  const std::string role = readRole(fields);
  if (role != "assistant" && !fields.has("content"))
    fields.reject("content", "is required");
  std::string content = readTextContent(fields, "content");
  content += fields.readString("refusal").value_or("");
  Json message = {{"role", role}, {"content", std::move(content)}};
  // As other servers name it.
  if (const auto text = fields.readString("reasoning"))
    message["reasoning_content"] = *text;
  for (const char *key : {"name", "tool_call_id", "reasoning_content"})
    if (const auto text = fields.readString(key))
      message[key] = *text;
  fields.readObjects("tool_calls", [&](FieldReader &call) {
    call.requireNeutral("type", "function");
    call.ignore({"index"});
    FieldReader function = call.readObject("function");
    addToolCall(function, "arguments", call.readString("id").value_or(""),
                message);
  });
  fields.requireNeutral("function_call", nullptr);
  fields.requireNeutral("audio", nullptr);
  fields.ignore({"annotations", "cache_control"});
  return message;
}

} // namespace

Conversation readOpenAiConversation(FieldReader &fields) {
  Conversation conversation;
  bool isPrefix = false;
  fields.readObjects("messages", [&](FieldReader &message) {
    conversation.messages.push_back(readOpenAiMessage(message));
    // As Mistral's and DeepSeek's APIs mark a message to continue.
    isPrefix = message.readBool("prefix");
  });
  readTemplateFields(fields, "messages", conversation);
  readOpenAiTools(fields, conversation);
  readOpenAiToolChoice(fields, conversation);
  fields.requireNeutral("functions", Json::array());
  fields.readEnum("function_call", {"none", "auto"});
  readReasoningEffort(fields, "reasoning_effort", conversation);
  // Templates that know neither ignore them.
  for (const char *key : {"documents", "verbosity"})
    if (fields.has(key))
      conversation.variables.emplace(key, fields.take(key));
  if (!fields.readBool("add_generation_prompt", true))
    conversation.variables["add_generation_prompt"] = false;
  if (fields.readBool("continue_final_message") || isPrefix) {
    const Json &message = conversation.messages.back();
    if (message["role"] != "assistant" || message.contains("tool_calls"))
      fields.reject("continue_final_message",
                    "needs a final assistant message without tool calls");
    conversation.continuesFinalMessage = true;
  }
  return conversation;
}

AdapterResult readOpenAiChat(const ServedModel &model, FieldReader &fields) {
  Request request{.conversation = readOpenAiConversation(fields)};
  readLogprobFields(fields, request);
  fields.requireNeutral("modalities", Json::array({"text"}));
  fields.requireNeutral("audio", nullptr);
  fields.requireNeutral("echo", false);
  auto writer = std::make_unique<OpenAiChatWriter>(model, fields, request,
                                                   /*isChat=*/true);
  return GenerationCall{std::move(request), std::move(writer)};
}

} // namespace rlx::server
