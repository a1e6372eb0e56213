// POST /api/chat and /api/generate
#include "runtime/Server/Generation/RandomId.h"
#include "runtime/Server/Protocols/ConversationFields.h"
#include "runtime/Server/Protocols/GenerationFields.h"
#include "runtime/Server/Protocols/JsonText.h"

#include <ctime>

namespace rlx::server {
namespace {

/// A stream has one JSON object on each line.
class OllamaWriter final : public ResponseWriter {
public:
  OllamaWriter(const ServedModel &model, bool isChat, bool isStreaming)
      : model(model), isChat(isChat), isStreaming(isStreaming),
        commonFields(formatOpenObject(
            {{"model", model.name},
             {"created_at", formatTimestamp(std::time(nullptr))}})) {}

  std::string_view getStreamContentType() const override {
    return "application/x-ndjson";
  }

  void begin(size_t, const Usage &, std::string &) override {}

  void writeDelta(const Delta &delta, std::string &output) override {
    const size_t addedBytes = buffer.add(delta, model);
    isTruncated = delta.finishReason == FinishReason::Length;
    if (!isStreaming)
      bufferedBytes += addedBytes;
    else if (addedBytes > 0 || !delta.calls.empty())
      writeLine(R"({"done":false})", output);
  }

  void finish(const Usage &usage, std::string &output) override {
    const auto toNanoseconds = [](double seconds) {
      // Clients divide by these.
      return std::max<int64_t>(1, seconds * 1e9);
    };
    writeLine(
        toCompactJson(
            {{"done", true},
             {"done_reason", isTruncated ? "length" : "stop"},
             {"total_duration", toNanoseconds(usage.totalSeconds)},
             {"load_duration", 0},
             {"prompt_eval_count", usage.promptTokenCount},
             {"prompt_eval_duration", toNanoseconds(usage.firstTokenSeconds)},
             {"eval_count", usage.completionTokenCount},
             {"eval_duration",
              toNanoseconds(usage.totalSeconds - usage.firstTokenSeconds)}}),
        output);
  }

  void writeError(const HttpError &error, std::string &output) override {
    appendAll(output, toCompactJson(describeOllamaError(error)), "\n");
  }

  /// Writes the buffered output, and the fields of the JSON object `status`.
  void writeLine(std::string_view status, std::string &output) {
    const ChoiceBuffer choice = std::exchange(buffer, {});
    appendAll(output, commonFields,
              isChat ? R"("message":{"role":"assistant","content":)"
                     : R"("response":)",
              quoteJson(choice.content));
    if (!choice.reasoning.empty())
      appendAll(output, R"(,"thinking":)", quoteJson(choice.reasoning));
    Json calls;
    for (const ToolCall &call : choice.calls)
      calls.push_back({{"id", generateToolCallId()},
                       {"function",
                        {{"index", callCount++},
                         {"name", call.name},
                         {"arguments", call.arguments}}}});
    if (!calls.empty())
      appendAll(output, R"(,"tool_calls":)", toCompactJson(calls));
    output += isChat ? "}," : ",";
    if (!choice.logprobs.empty())
      appendAll(output, R"("logprobs":[)", choice.logprobs, "],");
    appendAll(output, status.substr(1), "\n");
  }

private:
  const ServedModel &model;
  bool isChat;
  bool isStreaming;
  std::string commonFields;
  ChoiceBuffer buffer;
  size_t callCount = 0;
  bool isTruncated = false;
};

/// Calls often have no id in this API. Templates need ids, so calls are
/// numbered, and each result answers the earliest unanswered call.
void readOllamaMessages(FieldReader &fields, Json &messages) {
  size_t callCount = 0;
  std::deque<std::string> unansweredIds;
  fields.readObjects("messages", [&](FieldReader &item) {
    item.requireNeutral("images", Json::array());
    const std::string role = readRole(item);
    Json message = {{"role", role},
                    {"content", readTextContent(item, "content")}};
    if (const auto text = item.readString("thinking"))
      message["reasoning_content"] = *text;
    if (const auto name = item.readString("tool_name"))
      message["name"] = *name;
    if (role != "tool")
      unansweredIds.clear();
    item.readObjects("tool_calls", [&](FieldReader &call) {
      unansweredIds.push_back(
          call.readString("id").value_or(formatText("{:09}", callCount++)));
      FieldReader function = call.readObject("function");
      addToolCall(function, "arguments", unansweredIds.back(), message);
      function.ignore({"index"});
      call.ignore({"type"});
    });
    if (role == "tool" && !unansweredIds.empty()) {
      message["tool_call_id"] = unansweredIds.front();
      unansweredIds.pop_front();
    }
    if (const auto id = item.readString("tool_call_id"))
      message["tool_call_id"] = *id;
    messages.push_back(std::move(message));
  });
}

AdapterResult readOllamaParameters(const ServedModel &model,
                                   FieldReader &fields, Request request,
                                   bool isChat) {
  request.isStreaming = fields.readBool("stream", true);
  if (request.conversation && fields.peek("think").is_string())
    readReasoningEffort(fields, "think", *request.conversation);
  else if (request.conversation && fields.has("think"))
    request.conversation->enablesReasoning = fields.readBool("think");
  if (const Json &format = fields.peek("format"); format == "json")
    request.constraint = {RLX_GRAMMAR_JSON_OBJECT, "", "format"};
  else if (!format.is_string() || !format.get<std::string>().empty())
    readSchema(fields, "format", request);
  readLogprobFields(fields, request);
  FieldReader options = fields.readObject("options");
  readGenerationFields(model, options, request);
  readMaxTokens(options, "num_predict", request);
  if (const auto salt = fields.readString("cache_salt"))
    request.cacheSalt += *salt;
  // These configure how Ollama loads a model.
  options.ignore({"num_ctx", "num_keep", "num_batch", "num_gpu", "main_gpu",
                  "num_thread", "use_mmap", "use_mlock", "numa", "low_vram"});
  fields.ignore({"format", "think", "keep_alive"});
  auto writer =
      std::make_unique<OllamaWriter>(model, isChat, request.isStreaming);
  return GenerationCall{std::move(request), std::move(writer)};
}

/// A request without input asks Ollama to load the model.
std::string formatLoadResponse(const ServedModel &model, FieldReader &fields,
                               bool isChat) {
  fields.ignore({"keep_alive", "stream", "options"});
  std::string output;
  OllamaWriter(model, isChat, false)
      .writeLine(R"({"done":true,"done_reason":"load"})", output);
  output.pop_back();
  return output;
}

} // namespace

Json describeOllamaError(const HttpError &error) {
  return {{"error", error.what()}};
}

AdapterResult readOllamaChat(const ServedModel &model, FieldReader &fields) {
  Conversation conversation;
  readOllamaMessages(fields, conversation.messages);
  if (conversation.messages.empty())
    return formatLoadResponse(model, fields, /*isChat=*/true);
  conversation.continuesFinalMessage = endsInAssistantText(conversation);
  readOpenAiTools(fields, conversation);
  return readOllamaParameters(model, fields,
                              {.conversation = std::move(conversation)},
                              /*isChat=*/true);
}

AdapterResult readOllamaGenerate(const ServedModel &model,
                                 FieldReader &fields) {
  fields.requireNeutral("images", Json::array());
  fields.requireNeutral("context", Json::array());
  fields.requireNeutral("template", "");
  const std::string prompt = fields.readString("prompt").value_or("");
  const std::string suffix = fields.readString("suffix").value_or("");
  const std::string system = fields.readString("system").value_or("");
  const bool isRaw = fields.readBool("raw");
  if (prompt.empty() && suffix.empty())
    return formatLoadResponse(model, fields, /*isChat=*/false);
  Request request{.inputField = "prompt"};
  if (!suffix.empty()) {
    request.prompts = {{buildInfillPrompt(model, fields, prompt, suffix)}};
  } else if (isRaw ||
             (model.getInfo().chat_template.size == 0 && system.empty())) {
    request.prompts = {{tokenizeField(model, fields, "prompt", prompt,
                                      isRaw ? RLX_SPECIAL : 0)}};
  } else {
    Json &messages = request.conversation.emplace().messages;
    if (!system.empty())
      messages.push_back({{"role", "system"}, {"content", system}});
    messages.push_back({{"role", "user"}, {"content", prompt}});
  }
  return readOllamaParameters(model, fields, std::move(request),
                              /*isChat=*/false);
}

} // namespace rlx::server
