// The filters of strings and numbers. SequenceFilters.cpp has the others.
#include "runtime/Chat/Jinja/Builtins.h"

#include <cmath>
#include <map>

namespace rlx::jinja {
namespace {

Value convertToString(const Value &subject, const Arguments &) {
  return subject.kind == Value::String ? subject : Value(subject.str());
}

Value callStringMethod(std::string_view name, const Value &subject,
                       const Arguments &arguments) {
  return callMethod(name, convertToString(subject, arguments), arguments);
}

Value getOptionOr(const Value &option, const Value &defaultValue) {
  return option.kind == Value::Undefined ? defaultValue : option;
}

Value applyDefault(const Value &subject, const Arguments &arguments) {
  const Values options = arguments.bind({"default_value", "boolean"});
  if (options[1].isTrue() ? subject.isTrue() : subject.kind != Value::Undefined)
    return subject;
  return getOptionOr(options[0], Text());
}

std::optional<double> tryConvertToFloat(const Value &subject) {
  if (subject.kind == Value::String)
    return parseFloat(subject.getText().bytes);
  if (subject.isNumber() || subject.kind == Value::Undefined)
    return subject.getFloat();
  return std::nullopt;
}

Value convertToFloat(const Value &subject, const Arguments &arguments) {
  if (const std::optional<double> number = tryConvertToFloat(subject))
    return Value::makeFloat(*number);
  return getOptionOr(arguments.bind({"default"})[0], Value::makeFloat(0));
}

Value convertToInt(const Value &subject, const Arguments &arguments) {
  const Values options = arguments.bind({"default", "base"});
  if (subject.kind == Value::Int)
    return subject;
  if (subject.kind == Value::String)
    if (const std::optional<int64_t> number =
            parseInt(subject.getText().bytes,
                     getOptionOr(options[1], Value::makeInt(10)).getInt()))
      return Value::makeInt(*number);
  if (const std::optional<double> number = tryConvertToFloat(subject);
      number && std::isfinite(*number))
    return Value::makeInt(truncateToInt(*number));
  return getOptionOr(options[0], Value::makeInt(0));
}

Value getAbsoluteValue(const Value &subject, const Arguments &) {
  return applyOperator(
      "*", subject, Value::makeInt(std::signbit(subject.getFloat()) ? -1 : 1));
}

Value roundNumber(const Value &subject, const Arguments &arguments) {
  const Values options = arguments.bind({"precision", "method"});
  const int64_t precision = options[0].isPresent() ? options[0].getInt() : 0;
  const std::string method =
      getOptionOr(options[1], Text("common")).getText().bytes;
  const double number = subject.getFloat(), scale = std::pow(10.0, precision);
  if (method == "ceil" || method == "floor")
    return Value::makeFloat((method == "ceil" ? std::ceil(number * scale) + 0.0
                                              : std::floor(number * scale)) /
                            scale);
  if (method != "common")
    fail("round's method is '{}', but must be common, ceil or floor", method);
  const double unit = std::pow(10.0, -static_cast<double>(precision));
  const double rounded =
      precision < 0
          ? std::nearbyint(number / unit) * unit
          : parseFloat(formatFloat(number, 'f', precision)).value_or(number);
  return subject.kind == Value::Float ? Value::makeFloat(rounded)
                                      : Value::makeInt(truncateToInt(rounded));
}

Value indentLines(const Value &subject, const Arguments &arguments) {
  const Values options = arguments.bind({"width", "first", "blank"});
  const Value width = getOptionOr(options[0], Value::makeInt(4));
  const Text indent = width.kind == Value::String
                          ? width.getText()
                          : Text(" ").repeat(width.getInt());
  Text text = subject.getText();
  const Values lines =
      callMethod("splitlines", text += "\n", {arguments.deadline}).iterate();
  Text result;
  for (const Value &line : lines) {
    const bool isFirst = &line == lines.data();
    result += isFirst ? "" : "\n";
    if (isFirst ? options[1].isTrue() : line.isTrue() || options[2].isTrue())
      result += indent;
    result += line.getText();
  }
  return {std::move(result), subject.subtype};
}

Value convertToTitleCase(const Value &subject, const Arguments &) {
  bool startsWord = true;
  return subject.str().transformCharacters([&](std::string_view character) {
    const LetterCase target =
        startsWord ? LetterCase::Upper : LetterCase::Lower;
    startsWord = kPythonWhitespace.contains(character) ||
                 std::string_view("-({[<").contains(character);
    return mapCase(character, target);
  });
}

Value truncateString(const Value &subject, const Arguments &arguments) {
  const Values options =
      arguments.bind({"length", "killwords", "end", "leeway"});
  const Value length = getOptionOr(options[0], Value::makeInt(255));
  const Text end = getOptionOr(options[2], Text("...")).getText();
  const double leeway = options[3].isPresent() ? options[3].getFloat() : 5;
  if (length.getInt() < end.getCharacterCount())
    fail("truncate's length is less than that of its end");
  if (subject.str().getCharacterCount() <= length.getFloat() + leeway)
    return subject;
  Text text =
      getSlice(subject, {},
               Value::makeInt(length.getInt() - end.getCharacterCount()), {})
          .getText();
  if (!options[1].isTrue())
    text = text.substr(0, text.bytes.rfind(' '));
  return text += end;
}

Value countWords(const Value &subject, const Arguments &) {
  int64_t count = 0;
  bool isInWord = false;
  subject.str().transformCharacters([&](std::string_view character) {
    const char category = getGeneralCategory(decodeUtf8(character))[0];
    const bool isWord = category == 'L' || category == 'N' || character == "_";
    count += isWord && !isInWord;
    isInWord = isWord;
    return "";
  });
  return Value::makeInt(count);
}

Text encodeUrlPart(const Text &text, bool isQuery) {
  return text.transformCharacters([&](std::string_view character) {
    std::string result;
    for (const unsigned char byte : character) {
      const bool isUnreserved =
          ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z') ||
          std::string_view("0123456789_.-~").contains(byte);
      if (isUnreserved || (byte == '/' && !isQuery))
        result += byte;
      else
        result += byte == ' ' && isQuery ? "+" : formatText("%{:02X}", +byte);
    }
    return result;
  });
}

Value encodeUrl(const Value &subject, const Arguments &) {
  if (subject.kind != Value::Dict && subject.kind != Value::List)
    return encodeUrlPart(subject.str(), false);
  Values pairs =
      subject.kind == Value::Dict ? subject.getPairs() : subject.iterate();
  for (Value &pair : pairs) {
    Values parts = pair.iterate();
    for (Value &part : parts)
      part = encodeUrlPart(part.str(), true);
    pair = joinItems(parts, "=");
  }
  return joinItems(pairs, "&");
}

Value forceEscape(const Value &subject, const Arguments &) {
  return {escapeHtml(subject.str()), Value::Markup};
}

Value escapeUnlessMarkup(const Value &subject, const Arguments &arguments) {
  return subject.subtype == Value::Markup ? subject
                                          : forceEscape(subject, arguments);
}

Value replaceSubstring(const Value &subject, const Arguments &arguments) {
  const Values options = arguments.bind({"old", "new", "count"});
  return callMethod(
      "replace", subject.str(),
      {arguments.deadline, {options[0].str(), options[1].str(), options[2]}});
}

Value centerString(const Value &subject, const Arguments &arguments) {
  const Value width =
      getOptionOr(arguments.bind({"width"})[0], Value::makeInt(80));
  return callStringMethod("center", subject, {arguments.deadline, {width}});
}

Value formatString(const Value &subject, const Arguments &arguments) {
  return formatWithPercent(subject.str(),
                           arguments.keywords.empty()
                               ? makeList(arguments.positional, Value::Tuple)
                               : Value(Value::Dict, arguments.keywords));
}

/// Unlike the dot operator, it never reads a dict's items.
Value getAttributeOnly(const Value &subject, const Arguments &arguments) {
  const std::string name = arguments.bind({"name"})[0].getText().bytes;
  return subject.kind == Value::Dict && !hasMethod(subject, name)
             ? Value::makeUndefined(name)
             : getAttribute(subject, name);
}

} // namespace

Filter findFilter(std::string_view name) {
  using Subject = const Value &;
  static const std::map<std::string_view, Filter> filters = {
      {"abs", getAbsoluteValue},
      {"attr", getAttributeOnly},
      {"center", centerString},
      {"d", applyDefault},
      {"default", applyDefault},
      {"e", escapeUnlessMarkup},
      {"escape", escapeUnlessMarkup},
      {"float", convertToFloat},
      {"forceescape", forceEscape},
      {"format", formatString},
      {"indent", indentLines},
      {"int", convertToInt},
      {"replace", replaceSubstring},
      {"round", roundNumber},
      {"string", convertToString},
      {"title", convertToTitleCase},
      {"tojson", dumpJson},
      {"truncate", truncateString},
      {"urlencode", encodeUrl},
      {"wordcount", countWords},
      {"safe",
       [](Subject subject, const Arguments &) {
         return Value(subject.str(), Value::Markup);
       }},
      {"capitalize",
       [](Subject subject, const Arguments &arguments) {
         return callStringMethod("capitalize", subject, arguments);
       }},
      {"lower",
       [](Subject subject, const Arguments &arguments) {
         return callStringMethod("lower", subject, arguments);
       }},
      {"upper",
       [](Subject subject, const Arguments &arguments) {
         return callStringMethod("upper", subject, arguments);
       }},
      {"trim", [](Subject subject, const Arguments &arguments) {
         return callStringMethod("strip", subject, arguments);
       }}};
  const auto found = filters.find(name);
  return found == filters.end() ? findSequenceFilter(name) : found->second;
}

Value applyFilter(std::string_view name, const Value &subject,
                  const Arguments &arguments) {
  const Filter filter = findFilter(name);
  if (!filter)
    fail("the filter '{}' is not supported", name);
  return filter(subject, arguments);
}

} // namespace rlx::jinja
