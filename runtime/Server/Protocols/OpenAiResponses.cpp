// POST /v1/responses, without stored state.
#include "runtime/Server/Protocols/ConversationFields.h"
#include "runtime/Server/Protocols/GenerationFields.h"
#include "runtime/Server/Protocols/OpenAiResponsesWriter.h"

namespace rlx::server {
namespace {

std::string qualifyToolName(const std::string &namespaceName,
                            const std::string &name) {
  return namespaceName.empty() ? name : namespaceName + "." + name;
}

/// Reasoning, text and calls are separate items, which make one message.
Json &getAssistantMessage(Json &messages, bool canFollowCalls) {
  if (messages.empty() || messages.back()["role"] != "assistant" ||
      (!canFollowCalls && messages.back().contains("tool_calls")))
    messages.push_back({{"role", "assistant"}, {"content", ""}});
  return messages.back();
}

void readInputCall(FieldReader &item, bool isCustom, Json &messages) {
  Json &message = getAssistantMessage(messages, /*canFollowCalls=*/true);
  const std::string id = item.readRequiredString("call_id");
  Json function = {
      {"name", qualifyToolName(item.readString("namespace").value_or(""),
                               item.readRequiredString("name"))},
      {"arguments", isCustom ? Json{{"input", item.readRequiredString("input")}}
                             : item.take("arguments")}};
  FieldReader fields(function, item.getPath("call"));
  addToolCall(fields, "arguments", id, message);
}

void readInputItem(FieldReader &item, Json &messages) {
  const std::string type = item.readEnum(
      "type", {"message", "reasoning", "function_call", "function_call_output",
               "custom_tool_call", "custom_tool_call_output"});
  if (type.ends_with("_output")) {
    const std::string id = item.readRequiredString("call_id");
    messages.push_back({{"role", "tool"},
                        {"content", readTextContent(item, "output")},
                        {"tool_call_id", id}});
  } else if (type.ends_with("_call")) {
    readInputCall(item, type == "custom_tool_call", messages);
  } else if (type == "reasoning") {
    const std::string summary = readTextContent(item, "summary");
    const std::string text = readTextContent(item, "content");
    if (!text.empty() || !summary.empty())
      getAssistantMessage(messages, false)["reasoning_content"] =
          text.empty() ? summary : text;
  } else if (const std::string role = readRole(item); role == "assistant") {
    const std::string text = readTextContent(item, "content");
    appendTextPart(
        getAssistantMessage(messages, true)["content"].get_ref<std::string &>(),
        text);
  } else {
    const std::string text = readTextContent(item, "content");
    messages.push_back({{"role", role}, {"content", text}});
  }
  item.ignore({"id", "status", "phase", "encrypted_content"});
}

/// The model sees each function and custom tool as a function. Hosted tools are
/// skipped.
void readResponsesTool(FieldReader &tool, const std::string &namespaceName,
                       Conversation &conversation, DeclaredTools &declared) {
  const std::string type = tool.readString("type").value_or("function");
  if (type == "namespace" && namespaceName.empty()) {
    const std::string name = tool.readRequiredString("name");
    tool.ignore({"description"});
    return tool.readObjects("tools", [&](FieldReader &member) {
      readResponsesTool(member, name, conversation, declared);
    });
  }
  if (type != "function" && type != "custom")
    return tool.skip(type);
  addTool(tool, "parameters", conversation);
  Json &function = conversation.tools.back()["function"];
  const std::string name = function["name"];
  function["name"] = qualifyToolName(namespaceName, name);
  declared[function["name"]] = {name, namespaceName, type == "custom"};
  if (type != "custom")
    return;
  Json input = {{"type", "string"}};
  if (const auto grammar = tool.readObject("format").readString("definition"))
    input["description"] = "Text that matches this grammar:\n" + *grammar;
  function["parameters"] = {{"type", "object"},
                            {"properties", {{"input", input}}},
                            {"required", Json::array({"input"})}};
  tool.ignore({"format"});
}

Conversation readResponsesConversation(FieldReader &fields,
                                       DeclaredTools &declared) {
  Conversation conversation;
  Json &messages = conversation.messages;
  if (const auto instructions = fields.readString("instructions"))
    messages.push_back({{"role", "system"}, {"content", *instructions}});
  if (fields.peek("input").is_string())
    messages.push_back({{"role", "user"}, {"content", fields.take("input")}});
  fields.readObjects("input",
                     [&](FieldReader &item) { readInputItem(item, messages); });
  readTemplateFields(fields, "input", conversation);
  fields.readObjects("tools", [&](FieldReader &tool) {
    readResponsesTool(tool, "", conversation, declared);
  });
  readOpenAiToolChoice(fields, conversation);
  FieldReader reasoning = fields.readObject("reasoning");
  readReasoningEffort(reasoning, "effort", conversation);
  reasoning.ignore({"summary", "generate_summary"});
  return conversation;
}

} // namespace

AdapterResult readOpenAiResponse(const ServedModel &model,
                                 FieldReader &fields) {
  for (const char *key : {"previous_response_id", "conversation", "prompt"})
    if (fields.has(key))
      fields.reject(key, "is not supported, since the server stores nothing; "
                         "send the whole conversation as 'input'");
  fields.requireNeutral("background", false);
  Json echoedFields = Json::object();
  for (const char *key :
       {"instructions", "max_output_tokens", "metadata", "parallel_tool_calls",
        "reasoning", "temperature", "text", "tool_choice", "tools", "top_p"})
    if (fields.has(key))
      echoedFields[key] = fields.peek(key);

  DeclaredTools declared;
  Request request{.conversation = readResponsesConversation(fields, declared),
                  .inputField = "input",
                  .isStreaming = fields.readBool("stream")};
  FieldReader text = fields.readObject("text");
  readResponseFormat(text, "format", request);
  if (text.has("verbosity"))
    request.conversation->variables.emplace("verbosity",
                                            text.take("verbosity"));
  readGenerationFields(model, fields, request);
  readMaxTokens(fields, "max_output_tokens", request);
  const int64_t topCount =
      fields.readInteger("top_logprobs", 0, RLX_MAX_TOP_LOGPROBS).value_or(0);
  if (const Json included = fields.take("include");
      topCount > 0 ||
      std::ranges::contains(included, Json("message.output_text.logprobs")))
    request.topLogprobCount = topCount;
  fields.ignore({"user", "metadata", "store", "safety_identifier",
                 "service_tier", "prompt_cache_key", "prompt_cache_retention",
                 "prompt_cache_options", "stream_options", "max_tool_calls",
                 "truncation"});
  auto writer = std::make_unique<OpenAiResponsesWriter>(
      model, request.isStreaming, std::move(echoedFields), std::move(declared));
  return GenerationCall{std::move(request), std::move(writer)};
}

} // namespace rlx::server
