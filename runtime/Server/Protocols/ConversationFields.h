// The parts of a conversation that several protocols share.
#pragma once

#include "runtime/Server/Protocols/Adapters.h"

namespace rlx::server {

/// The field `role`. "developer" becomes "system", which more templates know.
std::string readRole(FieldReader &message);
/// The field `key`, which is absent, a string or a list of text parts.
std::string readTextContent(FieldReader &fields, const std::string &key);
/// Appends `part` to `text`, on a new line unless `text` is empty.
void appendTextPart(std::string &text, std::string_view part);

/// Adds the function that has the fields "name", "description", "strict" and
/// `schemaKey`.
void addTool(FieldReader &function, const std::string &schemaKey,
             Conversation &conversation);
/// OpenAI's `tools`, each with its "function". Other types are skipped.
void readOpenAiTools(FieldReader &fields, Conversation &conversation);
/// OpenAI's `tool_choice` and `parallel_tool_calls`, in the form of either API.
/// Call it after the tools are read.
void readOpenAiToolChoice(FieldReader &fields, Conversation &conversation);
/// Adds to `message` an earlier call of the function that has the fields "name"
/// and `argumentsKey`, which is an object or its JSON.
void addToolCall(FieldReader &function, const std::string &argumentsKey,
                 const std::string &id, Json &message);

/// A level such as "high", or "none".
void readReasoningEffort(FieldReader &fields, const std::string &key,
                         Conversation &conversation);
/// Call it after the messages are read. Throws if the field `key` gave none.
void readTemplateFields(FieldReader &fields, const std::string &key,
                        Conversation &conversation);
/// Whether the last message is the assistant's, and has text but no calls.
bool endsInAssistantText(const Conversation &conversation);

} // namespace rlx::server
