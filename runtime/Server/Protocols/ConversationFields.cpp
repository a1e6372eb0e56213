#include "runtime/Server/Protocols/ConversationFields.h"

#include "runtime/Support/Strings.h"

namespace rlx::server {
namespace {

constexpr size_t kMaxToolCount = 512;

/// A name is a part of the call's syntax, so its characters are restricted.
std::string readToolName(FieldReader &function) {
  std::string name = function.readRequiredString("name");
  if (name.empty() || name.size() > 128 ||
      !std::ranges::all_of(name, [](unsigned char character) {
        return std::isalnum(character) || character == '_' ||
               character == '-' || character == '.';
      }))
    function.reject("name",
                    "must be 1 to 128 letters, digits, '_', '-' or '.'");
  return name;
}

/// The name in {"function": {"name"}} or in {"name"}.
std::string readToolReference(FieldReader &reference) {
  FieldReader function =
      reference.has("function") ? reference.readObject("function") : reference;
  return readToolName(function);
}

void readAllowedTools(FieldReader fields, Conversation &conversation) {
  if (fields.readEnum("mode", {"auto", "required"}) == "required")
    conversation.toolChoice = ToolChoice::Required;
  Json allowed = Json::array();
  fields.readObjects("tools", [&](FieldReader &reference) {
    if (const auto type = reference.readString("type");
        type && type != "function" && type != "custom")
      return reference.skip(*type);
    const std::string name = readToolReference(reference);
    const Json *function = findTool(conversation.tools, name);
    if (!function)
      fields.reject("tools", "names '" + name + "', which is not a tool");
    if (!findTool(allowed, name))
      allowed.push_back({{"type", "function"}, {"function", *function}});
  });
  conversation.tools = std::move(allowed);
}

/// A model may have written anything, and clients send that back. Templates
/// need an object, so other text becomes the value of one argument.
Json convertArguments(Json arguments) {
  if (arguments.is_object())
    return arguments;
  const std::string text = arguments.is_string() ? arguments.get<std::string>()
                                                 : toCompactJson(arguments);
  if (arguments.is_null() || trimLeadingWhitespace(text).empty())
    return Json::object();
  try {
    if (Json parsed = parseRequestJson(text, "arguments"); parsed.is_object())
      return parsed;
  } catch (const Error &) { // NOLINT(bugprone-empty-catch)
  }
  return {{"INVALID_JSON", text}};
}

} // namespace

std::string readRole(FieldReader &message) {
  const std::string role = message.readEnum(
      "role", {"system", "developer", "user", "assistant", "tool"});
  if (role.empty())
    message.reject("role", "is required");
  return role == "developer" ? "system" : role;
}

void appendTextPart(std::string &text, std::string_view part) {
  text.append(text.empty() ? "" : "\n").append(part);
}

std::string readTextContent(FieldReader &fields, const std::string &key) {
  if (!fields.peek(key).is_array())
    return fields.readString(key).value_or("");
  std::string text;
  fields.readObjects(key, [&](FieldReader &part) {
    const std::string type =
        part.readEnum("type", {"text", "input_text", "output_text",
                               "reasoning_text", "summary_text", "refusal"});
    appendTextPart(text,
                   part.readRequiredString(type == "refusal" ? type : "text"));
    part.ignore({"annotations", "cache_control", "citations", "logprobs"});
  });
  return text;
}

void addTool(FieldReader &function, const std::string &schemaKey,
             Conversation &conversation) {
  if (conversation.tools.size() == kMaxToolCount)
    throw HttpError(
        400, formatText("'tools' may have {} entries at most", kMaxToolCount),
        "tools");
  // Templates require fields that are optional in the APIs.
  Json definition = Json::object();
  definition["name"] = readToolName(function);
  definition["description"] = function.readString("description").value_or("");
  Json schema = function.take(schemaKey);
  if (schema.empty())
    schema = {{"type", "object"}, {"properties", Json::object()}};
  else if (!schema.is_object())
    function.reject(schemaKey, "must be a JSON Schema object");
  definition["parameters"] = std::move(schema);
  if (function.has("strict"))
    definition["strict"] = function.readBool("strict");
  conversation.tools.push_back(
      {{"type", "function"}, {"function", std::move(definition)}});
}

void readOpenAiTools(FieldReader &fields, Conversation &conversation) {
  fields.readObjects("tools", [&](FieldReader &tool) {
    if (const auto type = tool.readString("type"); type && type != "function")
      return tool.skip(*type);
    if (!tool.has("function"))
      tool.reject("function", "must be a JSON object");
    FieldReader function = tool.readObject("function");
    addTool(function, "parameters", conversation);
  });
}

void readOpenAiToolChoice(FieldReader &fields, Conversation &conversation) {
  conversation.allowsParallelCalls =
      fields.readBool("parallel_tool_calls", true);
  if (!fields.peek("tool_choice").is_object()) {
    const std::string mode =
        fields.readEnum("tool_choice", {"none", "auto", "required"});
    conversation.toolChoice = mode == "none"       ? ToolChoice::None
                              : mode == "required" ? ToolChoice::Required
                                                   : ToolChoice::Auto;
    return;
  }
  FieldReader choice = fields.readObject("tool_choice");
  if (choice.readEnum("type", {"function", "custom", "allowed_tools"}) ==
      "allowed_tools")
    return readAllowedTools(choice.has("allowed_tools")
                                ? choice.readObject("allowed_tools")
                                : choice,
                            conversation);
  conversation.toolChoice = ToolChoice::Required;
  conversation.forcedToolName = readToolReference(choice);
}

void addToolCall(FieldReader &function, const std::string &argumentsKey,
                 const std::string &id, Json &message) {
  const std::string name = function.readRequiredString("name");
  message["tool_calls"].push_back(
      {{"id", id},
       {"type", "function"},
       {"function",
        {{"name", name},
         {"arguments", convertArguments(function.take(argumentsKey))}}}});
}

void readReasoningEffort(FieldReader &fields, const std::string &key,
                         Conversation &conversation) {
  const std::string effort = fields.readEnum(
      key, {"none", "minimal", "low", "medium", "high", "xhigh", "max"});
  if (effort.empty())
    return;
  conversation.reasoningEffort = effort;
  conversation.enablesReasoning = effort != "none";
}

void readTemplateFields(FieldReader &fields, const std::string &key,
                        Conversation &conversation) {
  if (conversation.messages.empty())
    fields.reject(key, "must have at least one message");
  fields.requireNeutral("chat_template", nullptr);
  if (Json variables = fields.take("chat_template_kwargs");
      variables.is_object())
    conversation.variables = std::move(variables);
  else if (!variables.is_null())
    fields.reject("chat_template_kwargs", "must be an object");
  for (const char *name : {"messages", "tools", "continue_final_message"})
    if (conversation.variables.contains(name))
      fields.reject("chat_template_kwargs", formatText("cannot hold {}", name));
}

bool endsInAssistantText(const Conversation &conversation) {
  const Json &message = conversation.messages.back();
  return message["role"] == "assistant" &&
         !message["content"].get_ref<const std::string &>().empty() &&
         !message.contains("tool_calls");
}

} // namespace rlx::server
