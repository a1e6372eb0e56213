#include "runtime/Chat/Conversation.h"

#include "runtime/Chat/Jinja/Render.h"
#include "runtime/Support/ParseJson.h"

namespace rlx {
namespace {

using Json = nlohmann::ordered_json;
using jinja::Text;
using jinja::Value;

/// Some templates build a control token from a role: '<|' + role + '|>'.
bool isStandardRole(const Json &role) {
  return role == "system" || role == "user" || role == "assistant" ||
         role == "tool" || role == "developer";
}

Value convertToValue(const Json &json) {
  if (json.is_null())
    return Value(Value::None);
  if (json.is_boolean())
    return Value::makeBool(json.get<bool>());
  if (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX)
    fail("the conversation has an integer that does not fit 64 bits");
  if (json.is_number())
    return json.is_number_float() ? Value::makeFloat(json.get<double>())
                                  : Value::makeInt(json.get<int64_t>());
  if (json.is_string())
    return Text(json.get<std::string>(), /*isUntrusted=*/true);
  jinja::Values items;
  for (auto item = json.begin(); item != json.end(); ++item) {
    if (json.is_object())
      items.emplace_back(Text(item.key(), /*isUntrusted=*/true));
    if (json.is_object() && item.key() == "role" && isStandardRole(*item))
      items.emplace_back(Text(item->get<std::string>()));
    else
      items.push_back(convertToValue(*item));
  }
  return {json.is_object() ? Value::Dict : Value::List, std::move(items)};
}

Json parseConversation(std::string_view text) {
  if (text.size() > jinja::kMaxValueBytes)
    fail("the conversation exceeds the limit of {} MiB",
         jinja::kMaxValueBytes >> 20);
  Json json = parseJsonWithLimits<Json>({.depth = jinja::kMaxNestingDepth},
                                        text, "the conversation");
  if (!json.is_object() || !json["messages"].is_array())
    fail("a conversation must be a JSON object with a list of \"messages\"");
  return json;
}

constexpr std::string_view kContinuationMarker = "CONTINUE_FINAL_MESSAGE_TAG ";

/// Appends the marker to the last message, if the conversation continues it.
bool markFinalMessage(Json &conversation) {
  if (conversation.value("continue_final_message", Json()) != true)
    return false;
  Json &messages = conversation["messages"];
  if (messages.empty() || !messages.back().is_object() ||
      !messages.back()["content"].is_string())
    fail("continue_final_message needs a last message whose content is text");
  messages.back()["content"].get_ref<std::string &>() += kContinuationMarker;
  conversation["add_generation_prompt"] = false;
  return true;
}

/// Ends `text` where the last message does. As in transformers, a template that
/// trims the marker's space would have trimmed the message too.
Text truncateAtMarker(const Text &text) {
  size_t end = text.bytes.rfind(
      kContinuationMarker.substr(0, kContinuationMarker.size() - 1));
  if (end == std::string::npos)
    fail("the chat template omits the last message, so it cannot be continued");
  if (!std::string_view(text.bytes)
           .substr(end)
           .starts_with(kContinuationMarker))
    while (end > 0 && text.untrustedMask[end - 1] &&
           std::isspace(uint8_t(text.bytes[end - 1])))
      --end;
  return text.substr(0, end);
}

} // namespace

std::vector<int32_t> encodeConversation(const Tokenizer &tokenizer,
                                        std::string_view json) {
  if (tokenizer.getChatTemplate().empty())
    fail({.hint = "give it plain text"}, "the model has no chat template");
  jinja::Values variables{Text("add_generation_prompt"),
                          Value::makeBool(true),
                          Text("tools"),
                          Value(Value::None),
                          Text("documents"),
                          Value(Value::None)};
  if (tokenizer.getBos())
    setEntry(variables, Text("bos_token"),
             Text(tokenizer.getPiece(*tokenizer.getBos())));
  if (tokenizer.getEos())
    setEntry(variables, Text("eos_token"),
             Text(tokenizer.getPiece(*tokenizer.getEos())));
  Json parsed = parseConversation(json);
  const bool continuesFinalMessage = markFinalMessage(parsed);
  const Value conversation = convertToValue(std::exchange(parsed, {}));
  for (size_t index = 0; index < conversation.items->size(); index += 2)
    setEntry(variables, (*conversation.items)[index],
             (*conversation.items)[index + 1]);

  Text text;
  try {
    text = jinja::renderTemplate(tokenizer.getChatTemplate(),
                                 std::move(variables));
  } catch (const Error &error) {
    fail({.hint = "change the conversation, or give a raw prompt"},
         "the chat template failed: {}", error.message);
  }
  if (continuesFinalMessage)
    text = truncateAtMarker(text);
  return tokenizer.encode(
      text.bytes, {.special = true, .untrustedMask = text.untrustedMask});
}

} // namespace rlx
