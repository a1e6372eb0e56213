#include "runtime/Chat/OutputParsers/ToolCalls.h"

#include "runtime/Chat/OutputParsers/Arguments.h"

namespace rlx::server {
namespace {

const Json &requireTool(const Json &tools, std::string_view name) {
  const Json *tool = findTool(tools, name);
  if (!tool)
    fail("the tool '{}' is not in 'tools'", name);
  return *tool;
}

ToolCall makeToolCall(const Json &tools, std::string_view name,
                      Json arguments) {
  requireTool(tools, name);
  if (arguments.is_string())
    arguments = parseJson(arguments.get<std::string>(), "a call");
  if (!arguments.is_object())
    fail("a call's arguments are not an object");
  return {std::string(name), std::move(arguments)};
}

ToolCall unpackEnvelope(const ToolCallFormat &format, const Json &tools,
                        Json call) {
  if (!call.is_object() || !call[format.nameKey].is_string())
    fail("a call has no name");
  const std::string name = call[format.nameKey];
  for (const char *key : {"arguments", "parameters"})
    if (call.contains(key))
      return makeToolCall(tools, name, std::move(call[key]));
  for (const char *key : {"id", "tool_call_id", "type"})
    call.erase(key);
  if (call.size() > 1)
    fail("a call has arguments under an unknown key");
  return makeToolCall(tools, name, Json::object());
}

ToolCall readCall(Cursor &cursor, const ToolCallFormat &format,
                  const Json &tools) {
  if (format.fallbackStartTag.empty() || !cursor.skip(format.fallbackStartTag))
    cursor.expect(format.callStart);
  if (format.syntax == ArgumentSyntax::Envelope) {
    Json call = cursor.readJson();
    cursor.skipTags(format.callEnd);
    return unpackEnvelope(format, tools, std::move(call));
  }
  const std::string_view name = cursor.readUntilDelimiter("<>[{\"`\n");
  // Some of Mistral's models write an id here.
  if (cursor.skip("[CALL_ID]"))
    cursor.readUntilDelimiter("[{");
  cursor.skipTags(format.nameEnd);
  Json arguments =
      format.syntax == ArgumentSyntax::Json ? cursor.readJson()
      : format.syntax == ArgumentSyntax::Gemma
          ? readGemmaArguments(cursor)
          : readTaggedArguments(cursor, format,
                                requireTool(tools, name).at("parameters"));
  // Only an end tag shows that no tagged argument is missing.
  if (!cursor.skipTags(format.callEnd) &&
      format.syntax == ArgumentSyntax::Tagged)
    fail("a call has no end tag");
  return makeToolCall(tools, name, std::move(arguments));
}

/// One call, or all those of a section.
std::vector<ToolCall> readCalls(Cursor &cursor, const ToolCallFormat &format,
                                const Json &tools) {
  std::vector<ToolCall> calls;
  cursor.expect(format.sectionStart);
  do {
    calls.push_back(readCall(cursor, format, tools));
    cursor.skipTags(format.separator);
  } while (!format.sectionStart.empty() &&
           cursor.isAt(format.callStart.empty() ? "{" : format.callStart));
  cursor.skipTags(format.sectionEnd);
  return calls;
}

enum class Match : uint8_t { None, Partial, Complete };

/// How the start of `text` matches the tags of `markup`.
Match matchTags(std::string_view text, std::string_view markup) {
  Cursor cursor(text);
  for (const std::string_view tag : splitTags(markup))
    if (!cursor.skip(tag))
      return tag.starts_with(trimLeadingWhitespace(cursor.getRemainder()))
                 ? Match::Partial
                 : Match::None;
  return Match::Complete;
}

} // namespace

const Json *findTool(const Json &tools, std::string_view name) {
  for (const Json &tool : tools)
    if (tool.at("function").at("name").get_ref<const std::string &>() == name)
      return &tool["function"];
  return nullptr;
}

CallStart findCallStart(const ToolCallFormat &format, std::string_view text) {
  const char first = format.startTag[0];
  for (size_t offset = text.find(first); offset != text.npos;
       offset = text.find(first, offset + 1)) {
    const std::string_view rest = text.substr(offset);
    Match match = matchTags(rest, format.startTag);
    if (match == Match::Complete)
      match = matchTags(
          rest,
          formatText("{}\n{}\n{}", format.sectionStart, format.callStart,
                     format.syntax == ArgumentSyntax::Envelope ? "{" : ""));
    if (!format.fallbackStartTag.empty())
      match = std::max(match, matchTags(rest, format.fallbackStartTag));
    if (match != Match::None)
      return {offset, match == Match::Complete};
  }
  return {text.size()};
}

std::string extractToolCalls(const ToolCallFormat &format,
                             std::string_view text, const Json &tools,
                             std::vector<ToolCall> &calls) {
  std::string content;
  while (true) {
    const CallStart start = findCallStart(format, text);
    const std::string_view precedingText =
        trimTrailingWhitespace(text.substr(0, start.offset));
    if (!start.isComplete || (format.isOnlyAtStart && !precedingText.empty()))
      return content += trimTrailingWhitespace(text);
    Cursor cursor(text.substr(start.offset));
    try {
      calls.append_range(readCalls(cursor, format, tools));
    } catch (const Error &) {
      return content += text;
    }
    content += precedingText;
    text = cursor.getRemainder();
  }
}

} // namespace rlx::server
