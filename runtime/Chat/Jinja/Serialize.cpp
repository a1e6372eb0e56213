// Python's `str`, `repr` and `json.dumps`.
#include "runtime/Chat/Jinja/Builtins.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace rlx::jinja {
namespace {

std::string formatShortest(double value) {
  if (std::isnan(value))
    return "nan";
  const double magnitude = std::abs(value);
  const bool isFixed = value == 0 || (magnitude >= 1e-4 && magnitude < 1e16);
  char buffer[64];
  std::string text(buffer,
                   std::to_chars(buffer, std::end(buffer), value,
                                 isFixed ? std::chars_format::fixed
                                         : std::chars_format::scientific)
                       .ptr);
  return isFixed && !text.contains('.') ? text + ".0" : text;
}

enum class Quoting : uint8_t { Python, Json, AsciiJson };

std::string escapeCharacter(std::string_view character, char quote,
                            Quoting quoting) {
  const bool isPython = quoting == Quoting::Python;
  const int32_t code = decodeUtf8(character);
  if (code == quote || code == '\\')
    return {'\\', character[0]};
  if (const size_t index =
          std::string_view(isPython ? "\n\r\t" : "\n\r\t\b\f").find(character);
      index != std::string_view::npos)
    return {'\\', "nrtbf"[index]};
  if (code < 0 || (code >= ' ' && code <= '~'))
    return std::string(character);
  if (isPython) {
    if (!std::string_view("CZ").contains(getGeneralCategory(code)[0]))
      return std::string(character);
    return code < 0x100     ? formatText("\\x{:02x}", code)
           : code < 0x10000 ? formatText("\\u{:04x}", code)
                            : formatText("\\U{:08x}", code);
  }
  if (code > '~' && quoting == Quoting::Json)
    return std::string(character);
  return code < 0x10000
             ? formatText("\\u{:04x}", code)
             : formatText("\\u{:04x}\\u{:04x}", 0xd7c0 + (code >> 10),
                          0xdc00 + (code & 0x3ff));
}

Text quoteText(const Text &text, char quote, Quoting quoting) {
  const Text delimiter(std::string_view(&quote, 1));
  Text result = delimiter;
  result += text.transformCharacters([&](std::string_view character) {
    return escapeCharacter(character, quote, quoting);
  });
  return result += delimiter;
}

struct JsonWriter {
  void startLine(int depth) {
    if (indent)
      (output += "\n") += indent->repeat(depth);
  }

  void write(const Value &value, int depth) {
    if (value.kind == Value::String)
      output += quoteText(value.getText(), '"', quoting);
    else if (value.kind == Value::List || value.kind == Value::Dict)
      writeContainer(value, depth);
    else
      output += formatScalar(value);
  }

  static Text formatScalar(const Value &value) {
    if (value.kind == Value::None)
      return "null";
    if (value.kind == Value::Bool)
      return value.isTrue() ? "true" : "false";
    if (!value.isNumber())
      value.failType("a value that JSON can represent");
    const double number = value.getFloat();
    if (std::isfinite(number))
      return value.repr();
    return std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity";
  }

  void writeContainer(const Value &container, int depth) {
    const bool isDict = container.kind == Value::Dict;
    Values items = isDict ? container.getPairs() : *container.items;
    if (isDict && sortKeys)
      std::stable_sort(items.begin(), items.end());
    output += isDict ? "{" : "[";
    for (const Value &item : items) {
      if (&item != items.data())
        output += itemSeparator;
      startLine(depth + 1);
      if (isDict) {
        const Value &key = item.items->front();
        write(key.kind == Value::String ? key : formatScalar(key), depth);
        output += keySeparator;
      }
      write(isDict ? item.items->back() : item, depth + 1);
    }
    if (!items.empty())
      startLine(depth);
    output += isDict ? "}" : "]";
  }

  Quoting quoting;
  bool sortKeys;
  std::optional<Text> indent;
  Text itemSeparator = ", ", keySeparator = ": ";
  Text output;
};

} // namespace

Text Value::str() const {
  return kind == String ? *text : kind == Undefined ? Text() : repr();
}

Text Value::repr() const {
  switch (kind) {
  case Undefined:
    return "Undefined";
  case None:
    return "None";
  case Bool:
    return isTrue() ? "True" : "False";
  case Int:
    return {std::to_string(intValue)};
  case Float:
    return {formatShortest(floatValue)};
  case String: {
    const bool prefersDouble =
        text->bytes.contains('\'') && !text->bytes.contains('"');
    return quoteText(*text, prefersDouble ? '"' : '\'', Quoting::Python);
  }
  case List:
  case Dict: {
    const bool isTuple = subtype == Tuple || subtype == Group;
    Text result = kind == Dict ? "{" : isTuple ? "(" : "[";
    for (size_t index = 0; index < items->size(); ++index) {
      result += index == 0 ? "" : kind == Dict && index % 2 ? ": " : ", ";
      result += (*items)[index].repr();
    }
    if (isTuple)
      return result += items->size() == 1 ? ",)" : ")";
    return result += kind == Dict ? "}" : "]";
  }
  default:
    failType("a printable value");
  }
}

Value dumpJson(const Value &value, const Arguments &arguments) {
  const Values options =
      arguments.bind({"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonWriter writer{options[0].isTrue() ? Quoting::AsciiJson : Quoting::Json,
                    options[3].isTrue()};
  if (const Value &indent = options[1]; indent.isPresent()) {
    writer.indent = indent.kind == Value::String
                        ? indent.getText()
                        : Text(" ").repeat(indent.getInt());
    writer.itemSeparator = ",";
  }
  if (options[2].isPresent()) {
    writer.itemSeparator = getItem(options[2], Value::makeInt(0)).getText();
    writer.keySeparator = getItem(options[2], Value::makeInt(1)).getText();
  }
  writer.write(value, 0);
  return std::move(writer.output);
}

} // namespace rlx::jinja
