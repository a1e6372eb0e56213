#include "runtime/Chat/OutputParsers/Arguments.h"

#include "runtime/Support/JsonReference.h"

#include <set>

namespace rlx::server {
namespace {

/// JSON if `text` is valid JSON, and otherwise a string.
Json readUnquoted(std::string_view text) {
  // Templates print these as Python does, and models follow them.
  if (text == "True" || text == "False")
    return text == "True";
  if (text == "None")
    return nullptr;
  return Json::accept(text) ? parseJson(text, "a call") : Json(text);
}

/// Null if there is none.
const Json &getMember(const Json &owner, std::string_view key) {
  static const Json absent;
  return owner.contains(key) ? owner[key] : absent;
}

/// `schemas`, and all that their references and combinators reach.
std::vector<const Json *> expandSchemas(const Json &root,
                                        std::vector<const Json *> schemas) {
  std::set<const Json *> visited(std::from_range, schemas);
  const auto addSchema = [&](const Json *schema) {
    if (schema && visited.insert(schema).second)
      schemas.push_back(schema);
  };
  for (size_t index = 0; index < schemas.size(); ++index) {
    const Json &schema = *schemas[index];
    for (const char *key : {"anyOf", "oneOf", "allOf"})
      for (const Json &option : getMember(schema, key))
        addSchema(&option);
    addSchema(resolveJsonReference(root, getMember(schema, "$ref")));
  }
  return schemas;
}

/// The schemas that describe the parameter `name`.
std::vector<const Json *> findParameterSchemas(const Json &parameters,
                                               std::string_view name) {
  std::vector<const Json *> schemas;
  for (const Json *object : expandSchemas(parameters, {&parameters})) {
    const Json &declared = getMember(getMember(*object, "properties"), name);
    const Json &schema = declared.is_null()
                             ? getMember(*object, "additionalProperties")
                             : declared;
    if (schema.is_object())
      schemas.push_back(&schema);
  }
  return expandSchemas(parameters, std::move(schemas));
}

/// The names of the types that a parameter's schema allows.
std::set<std::string> collectTypes(const Json &parameters,
                                   std::string_view name) {
  std::set<std::string> types;
  for (const Json *schema : findParameterSchemas(parameters, name)) {
    // A scalar iterates as a list of itself.
    for (const Json &type : getMember(*schema, "type"))
      if (type.is_string())
        types.insert(type.get<std::string>());
    for (const Json &value : getMember(*schema, "enum"))
      types.insert(value.type_name());
    if (schema->contains("const"))
      types.insert((*schema)["const"].type_name());
    if (getMember(*schema, "nullable") == true)
      types.insert("null");
  }
  return types;
}

/// Whether some end tags of a call come next, and then another call or nothing.
bool isAtCallBoundary(Cursor cursor, const ToolCallFormat &format) {
  if (!cursor.skipTags(format.callEnd))
    return false;
  cursor.skipTags(format.sectionEnd);
  return trimLeadingWhitespace(cursor.getRemainder()).empty() ||
         cursor.skipTags(format.callStart);
}

bool isAtCallEnd(const Cursor &cursor, const ToolCallFormat &format) {
  return cursor.isAt(*splitTags(format.callEnd).begin());
}

/// Whether `text` starts with a `valueEnd` that the next tag follows. Any other
/// is part of the value.
bool isValueEnd(std::string_view text, const ToolCallFormat &format) {
  if (!text.starts_with(format.parameter.valueEnd))
    return false;
  const Cursor cursor(text.substr(format.parameter.valueEnd.size()));
  return cursor.isAt(format.parameter.nameStart) ||
         isAtCallEnd(cursor, format) || isAtCallBoundary(cursor, format);
}

std::string_view readParameterName(Cursor &cursor, const ParameterTags &tags) {
  cursor.expect(tags.nameStart);
  return cursor.readUntilDelimiter("<>\"\n");
}

/// The size of the value at the start of `text`, or npos.
size_t findValueEnd(std::string_view text, const ToolCallFormat &format,
                    const Json &parameters) {
  const ParameterTags &tags = format.parameter;
  // A value may contain whole parameters, such as an example of a call.
  size_t depth = 0;
  for (size_t at = text.find('<'); at != text.npos;
       at = text.find('<', at + 1)) {
    const std::string_view rest = text.substr(at);
    if (depth == 0 && isValueEnd(rest, format))
      return at;
    depth += rest.starts_with(tags.nameStart);
    depth -= depth > 0 && rest.starts_with(tags.valueEnd);
  }
  // The tags do not balance, so the model may have omitted `valueEnd`.
  for (size_t at = text.find('<'); at != text.npos;
       at = text.find('<', at + 1)) {
    const std::string_view rest = text.substr(at);
    const bool isLineStart = at > 0 && text[at - 1] == '\n';
    Cursor cursor(rest);
    if (isValueEnd(rest, format))
      return at;
    if (rest.starts_with(tags.nameStart)) {
      if (isLineStart || getMember(parameters, "properties")
                             .contains(readParameterName(cursor, tags)))
        return at;
    } else if (isAtCallBoundary(cursor, format) ||
               (isLineStart && isAtCallEnd(cursor, format) &&
                !rest.contains(tags.valueEnd))) {
      return at;
    }
  }
  return text.npos;
}

void setArgument(Json &object, const std::string &name, Json value) {
  if (object.size() >= kJsonLimits.keys)
    fail("a call has too many arguments");
  if (object.contains(name) && object[name] != value)
    fail("a call has two values for '{}'", name);
  object[name] = std::move(value);
}

/// In Gemma's quotes, JSON's, or Python's if it has no escape sequence.
std::optional<std::string> readQuotedString(Cursor &cursor) {
  if (cursor.skip(kGemmaQuote))
    return std::string(cursor.readThrough(kGemmaQuote));
  if (cursor.isAt("\""))
    return cursor.readJson().get<std::string>();
  if (!cursor.skip("'"))
    return std::nullopt;
  const std::string_view text = cursor.readThrough("'");
  if (text.contains('\\'))
    fail("a single-quoted string has an escape sequence");
  return std::string(text);
}

/// A value in Gemma's syntax, or a Python literal.
Json readLenientValue(Cursor &cursor, size_t depth) {
  if (depth >= kJsonLimits.depth)
    fail("a tool call nests too deeply");
  if (std::optional<std::string> text = readQuotedString(cursor))
    return *text;
  const bool isList = cursor.skip("[");
  if (!isList && !cursor.skip("{"))
    return readUnquoted(cursor.readUntilDelimiter(",]}"));
  Json container = isList ? Json::array() : Json::object();
  const std::string_view closing = isList ? "]" : "}";
  while (!cursor.skip(closing)) {
    if (isList) {
      container.push_back(readLenientValue(cursor, depth + 1));
    } else {
      std::optional<std::string> key = readQuotedString(cursor);
      if (!key)
        key = cursor.readUntilDelimiter(":");
      cursor.expect(":");
      // As in JSON, the last of two equal keys wins.
      container.erase(*key);
      setArgument(container, *key, readLenientValue(cursor, depth + 1));
    }
    if (!cursor.isAt(closing))
      cursor.expect(",");
  }
  return container;
}

Json convertTaggedValue(std::string_view text, std::set<std::string> types) {
  const bool allowsString = types.erase("string") > 0;
  if (allowsString && types.empty())
    return text;
  const std::string_view trimmed =
      trimTrailingWhitespace(trimLeadingWhitespace(text));
  Json value = readUnquoted(trimmed);
  const bool hasAllowedType =
      types.contains(value.type_name()) ||
      (value.is_number_integer() && types.contains("integer"));
  if (!value.is_string() && (!allowsString || hasAllowedType))
    return value;
  const bool isContainer = trimmed.starts_with('[') || trimmed.starts_with('{');
  if (allowsString || types.empty() || !isContainer)
    return text;
  Cursor cursor(trimmed);
  value = readLenientValue(cursor, 0);
  if (!cursor.getRemainder().empty())
    fail("text follows an argument's value");
  return value;
}

} // namespace

Json readTaggedArguments(Cursor &cursor, const ToolCallFormat &format,
                         const Json &parameters) {
  const ParameterTags &tags = format.parameter;
  Json arguments = Json::object();
  while (cursor.isAt(tags.nameStart)) {
    const std::string name(readParameterName(cursor, tags));
    cursor.expect(tags.nameEnd);
    std::string_view text =
        cursor.read(findValueEnd(cursor.getRemainder(), format, parameters));
    // Without `valueEnd`, the newline before the next tag remains.
    const std::string_view suffix =
        cursor.skip(tags.valueEnd) ? tags.padding : "\n";
    if (text.starts_with(tags.padding))
      text.remove_prefix(tags.padding.size());
    if (text.ends_with(suffix))
      text.remove_suffix(suffix.size());
    setArgument(arguments, name,
                convertTaggedValue(text, collectTypes(parameters, name)));
  }
  return arguments;
}

Json readGemmaArguments(Cursor &cursor) { return readLenientValue(cursor, 0); }

} // namespace rlx::server
