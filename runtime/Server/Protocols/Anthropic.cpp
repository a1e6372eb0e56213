// POST /v1/messages and /v1/messages/count_tokens
#include "runtime/Server/Generation/ChatPrompt.h"
#include "runtime/Server/Generation/RandomId.h"
#include "runtime/Server/Protocols/ConversationFields.h"
#include "runtime/Server/Protocols/GenerationFields.h"
#include "runtime/Server/Protocols/JsonText.h"

namespace rlx::server {
namespace {

class AnthropicWriter final : public ResponseWriter {
public:
  AnthropicWriter(const ServedModel &model, bool isStreaming)
      : isStreaming(isStreaming) {
    id = "msg_" + generateId(24);
    message = {{"id", id},
               {"type", "message"},
               {"role", "assistant"},
               {"model", model.name},
               {"content", Json::array()},
               {"stop_reason", nullptr},
               {"stop_sequence", nullptr}};
  }

  void begin(size_t, const Usage &usage, std::string &output) override {
    message["usage"] = describeUsage(usage);
    emit("message_start", {{"message", message}}, output);
  }

  void writeDelta(const Delta &delta, std::string &output) override {
    writeText("thinking", delta.reasoning, output);
    writeText("text", delta.content, output);
    for (const ToolCall &call : delta.calls) {
      openBlock({{"type", "tool_use"},
                 {"id", generateToolCallId()},
                 {"name", call.name},
                 {"input", Json::object()}},
                output);
      writeBlockDelta("input_json", "partial_json",
                      toCompactJson(call.arguments), output);
      message["content"].back()["input"] = call.arguments;
    }
    using enum FinishReason;
    if (const FinishReason reason = delta.finishReason; reason != Unfinished)
      message["stop_reason"] = reason == Length       ? "max_tokens"
                               : reason == ToolCalls  ? "tool_use"
                               : reason == StopString ? "stop_sequence"
                                                      : "end_turn";
    if (delta.finishReason == StopString)
      message["stop_sequence"] = delta.stopString;
  }

  void finish(const Usage &usage, std::string &output) override {
    closeBlock(output);
    message["usage"] = describeUsage(usage);
    emit("message_delta",
         {{"delta",
           {{"stop_reason", message["stop_reason"]},
            {"stop_sequence", message["stop_sequence"]}}},
          {"usage", message["usage"]}},
         output);
    emit("message_stop", Json::object(), output);
    if (!isStreaming)
      output = toCompactJson(message) + "\n";
  }

  void writeError(const HttpError &error, std::string &output) override {
    emit("error", describeAnthropicError(error), output);
  }

private:
  static Json describeUsage(const Usage &usage) {
    return {{"input_tokens", usage.promptTokenCount - usage.cachedTokenCount},
            {"cache_creation_input_tokens", 0},
            {"cache_read_input_tokens", usage.cachedTokenCount},
            {"output_tokens", usage.completionTokenCount}};
  }

  void emit(const char *type, const Json &fields, std::string &output) const {
    if (!isStreaming)
      return;
    Json event = {{"type", type}};
    event.update(fields);
    appendEvent(output, type, toCompactJson(event));
  }

  void closeBlock(std::string &output) {
    if (blockCount > 0)
      emit("content_block_stop", {{"index", blockCount - 1}}, output);
  }

  void openBlock(Json block, std::string &output) {
    closeBlock(output);
    emit("content_block_start",
         {{"index", blockCount++}, {"content_block", block}}, output);
    blockType = block["type"];
    message["content"].push_back(std::move(block));
  }

  void writeBlockDelta(std::string_view type, std::string_view key,
                       std::string_view text, std::string &output) const {
    if (isStreaming)
      appendAll(output, "event: content_block_delta\ndata: ",
                R"({"type":"content_block_delta","index":)",
                std::to_string(blockCount - 1), R"(,"delta":{"type":")", type,
                R"(_delta",")", key, R"(":)", quoteJson(text), "}}\n\n");
  }

  /// `type` is also the key of the block's text.
  void writeText(const char *type, const std::string &text,
                 std::string &output) {
    if (text.empty())
      return;
    if (blockType != type) {
      Json block = {{"type", type}, {type, ""}};
      // Clients require the field, and the server does not check it.
      if (block.contains("thinking"))
        block["signature"] = "";
      openBlock(std::move(block), output);
    }
    writeBlockDelta(type, type, text, output);
    if (isStreaming)
      return;
    message["content"].back()[type].get_ref<std::string &>() += text;
    bufferedBytes += text.size();
  }

  bool isStreaming;
  Json message;
  size_t blockCount = 0;
  std::string blockType;
};

/// Each tool result becomes a message of its own, before the user's text.
void readAnthropicTurn(FieldReader &fields, Json &messages) {
  Json message = {{"role", readRole(fields)}, {"content", ""}};
  if (!fields.peek("content").is_array()) {
    message["content"] = fields.readRequiredString("content");
    return messages.push_back(std::move(message));
  }
  const size_t messageCount = messages.size();
  fields.readObjects("content", [&](FieldReader &block) {
    const std::string type =
        block.readEnum("type", {"text", "thinking", "redacted_thinking",
                                "tool_use", "tool_result"});
    if (type == "tool_use") {
      addToolCall(block, "input", block.readRequiredString("id"), message);
    } else if (type == "tool_result") {
      const std::string id = block.readRequiredString("tool_use_id");
      const std::string text = (block.readBool("is_error") ? "Error: " : "") +
                               readTextContent(block, "content");
      messages.push_back(
          {{"role", "tool"}, {"content", text}, {"tool_call_id", id}});
    } else if (type != "redacted_thinking") {
      const bool isThinking = type == "thinking";
      const char *key = isThinking ? "reasoning_content" : "content";
      message.emplace(key, "");
      appendTextPart(message[key].get_ref<std::string &>(),
                     block.readRequiredString(isThinking ? type : "text"));
    }
    block.ignore({"cache_control", "citations", "signature", "data"});
  });
  if (messages.size() == messageCount ||
      !message["content"].get_ref<std::string &>().empty())
    messages.push_back(std::move(message));
}

void readAnthropicTools(FieldReader &fields, Conversation &conversation) {
  fields.readObjects("tools", [&](FieldReader &tool) {
    if (const auto type = tool.readString("type"); type && type != "custom")
      return tool.skip(*type);
    addTool(tool, "input_schema", conversation);
    tool.ignore({"cache_control", "eager_input_streaming"});
  });
  FieldReader choice = fields.readObject("tool_choice");
  const std::string type =
      choice.readEnum("type", {"auto", "any", "tool", "none"});
  if (type == "none")
    conversation.toolChoice = ToolChoice::None;
  else if (type == "any" || type == "tool")
    conversation.toolChoice = ToolChoice::Required;
  if (type == "tool")
    conversation.forcedToolName = choice.readRequiredString("name");
  conversation.allowsParallelCalls =
      !choice.readBool("disable_parallel_tool_use");
}

Conversation readAnthropicConversation(FieldReader &fields) {
  Conversation conversation;
  if (const std::string text = readTextContent(fields, "system"); !text.empty())
    conversation.messages.push_back({{"role", "system"}, {"content", text}});
  fields.readObjects("messages", [&](FieldReader &message) {
    readAnthropicTurn(message, conversation.messages);
  });
  readTemplateFields(fields, "messages", conversation);
  conversation.continuesFinalMessage = endsInAssistantText(conversation);
  readAnthropicTools(fields, conversation);
  FieldReader outputConfig = fields.readObject("output_config");
  readReasoningEffort(outputConfig, "effort", conversation);
  // In this API, a model reasons only on request.
  FieldReader thinking = fields.readObject("thinking");
  conversation.enablesReasoning =
      thinking.readString("type").value_or("disabled") != "disabled";
  thinking.ignore({"budget_tokens", "display"});
  fields.ignore({"metadata", "service_tier", "cache_control"});
  return conversation;
}

} // namespace

Json describeAnthropicError(const HttpError &error) {
  const int status = error.status;
  const char *type = status == 401   ? "authentication_error"
                     : status == 403 ? "permission_error"
                     : status == 404 ? "not_found_error"
                     : status == 413 ? "request_too_large"
                     : status == 429 ? "rate_limit_error"
                     : status == 503 ? "overloaded_error"
                     : status >= 500 ? "api_error"
                                     : "invalid_request_error";
  return {{"type", "error"},
          {"error", {{"type", type}, {"message", error.what()}}}};
}

AdapterResult readAnthropicMessage(const ServedModel &model,
                                   FieldReader &fields) {
  Request request{.conversation = readAnthropicConversation(fields),
                  .isStreaming = fields.readBool("stream")};
  FieldReader outputConfig = fields.readObject("output_config");
  readResponseFormat(outputConfig, "format", request);
  readResponseFormat(fields, "output_format", request);
  readGenerationFields(model, fields, request);
  readMaxTokens(fields, "max_tokens", request);
  readStopStrings(fields, "stop_sequences", request);
  auto writer = std::make_unique<AnthropicWriter>(model, request.isStreaming);
  return GenerationCall{std::move(request), std::move(writer)};
}

AdapterResult countAnthropicTokens(const ServedModel &model,
                                   FieldReader &fields) {
  const ChatPrompt prompt =
      renderConversation(model, readAnthropicConversation(fields));
  return toCompactJson({{"input_tokens", prompt.tokens.size()}});
}

} // namespace rlx::server
