// The methods of strings, lists and dicts that Jinja2's immutable sandbox
// allows.
#include "runtime/Chat/Jinja/Builtins.h"

#include <algorithm>
#include <map>
#include <utility>

namespace rlx::jinja {
namespace {

/// `name` lets one function implement several methods.
using Method = Value (*)(std::string_view name, const Value &object,
                         const Arguments &arguments);
using MethodTable = std::map<std::string_view, Method>;

void appendPart(Values &parts, Text part) {
  parts.emplace_back(std::move(part));
  checkValueSize(parts.size() * sizeof(Value));
}

Value stripString(std::string_view name, const Value &object,
                  const Arguments &arguments) {
  const Value characters = arguments.bind({"chars"})[0];
  const std::string_view set =
      characters.isPresent() ? characters.getText().bytes : kPythonWhitespace;
  const Text &text = object.getText();
  std::string_view view = text.bytes;
  if (name != "rstrip")
    view = stripLeft(view, set);
  if (name != "lstrip")
    view = stripRight(view, set);
  return text.substr(view.data() - text.bytes.data(), view.size());
}

/// A negative `maxSplitCount` means no limit.
Values splitAtSeparator(const Text &text, const std::string &separator,
                        int64_t maxSplitCount) {
  if (separator.empty())
    fail("the separator is empty");
  Values parts;
  size_t offset = 0;
  for (size_t found; std::ssize(parts) != maxSplitCount &&
                     (found = text.bytes.find(separator, offset)) != kNotFound;
       offset = found + separator.size())
    appendPart(parts, text.substr(offset, found - offset));
  appendPart(parts, text.substr(offset));
  return parts;
}

Values splitAtWhitespace(const Text &text, int64_t maxSplitCount) {
  Values parts;
  std::string_view rest = text.bytes;
  while (!(rest = stripLeft(rest)).empty()) {
    size_t size = std::ssize(parts) == maxSplitCount ? rest.size() : 0;
    while (size < rest.size() &&
           ((rest[size] & 0xc0) == 0x80 ||
            stripLeft(rest.substr(size)).size() == rest.size() - size))
      ++size;
    size = std::max<size_t>(size, 1);
    appendPart(parts, text.substr(text.size() - rest.size(), size));
    rest.remove_prefix(size);
  }
  return parts;
}

Value splitString(std::string_view name, const Value &object,
                  const Arguments &arguments) {
  const Values options = arguments.bind({"sep", "maxsplit"});
  const int64_t maxSplitCount =
      options[1].isPresent() ? options[1].getInt() : -1;
  // `rsplit` is `split` on reversed strings.
  const auto orient = [&](const Value &value) {
    return name == "split" ? value
                           : getSlice(value, {}, {}, Value::makeInt(-1));
  };
  Values parts =
      options[0].isPresent()
          ? splitAtSeparator(orient(object).getText(),
                             orient(options[0]).getText().bytes, maxSplitCount)
          : splitAtWhitespace(orient(object).getText(), maxSplitCount);
  for (Value &part : parts)
    part = orient(part);
  return orient(makeList(std::move(parts)));
}

Value splitLines(std::string_view, const Value &object,
                 const Arguments &arguments) {
  constexpr std::string_view kLineBreaks =
      "\n\r\v\f\x1c\x1d\x1e\u0085\u2028\u2029";
  const bool keepsEnds = arguments.bind({"keepends"})[0].isTrue();
  const Text &text = object.getText();
  const std::string_view bytes = text.bytes;
  const std::vector<uint32_t> offsets = text.getCharacterOffsets();
  Values lines;
  size_t start = 0;
  for (size_t index = 0; index + 1 < offsets.size(); ++index) {
    const size_t offset = offsets[index];
    if (!kLineBreaks.contains(
            bytes.substr(offset, offsets[index + 1] - offset)))
      continue;
    index += bytes.substr(offset).starts_with("\r\n") ? 1 : 0;
    const size_t end = offsets[index + 1];
    appendPart(lines, text.substr(start, (keepsEnds ? end : offset) - start));
    start = end;
  }
  if (start < text.size())
    appendPart(lines, text.substr(start));
  return makeList(std::move(lines));
}

Value partitionString(std::string_view name, const Value &object,
                      const Arguments &arguments) {
  const Text &text = object.getText();
  const std::string separator = arguments.bind({"sep"})[0].getText().bytes;
  const bool isFirst = name == "partition";
  const size_t found =
      isFirst ? text.bytes.find(separator) : text.bytes.rfind(separator);
  const size_t begin = found != kNotFound ? found : isFirst ? text.size() : 0;
  const size_t size = found != kNotFound ? separator.size() : 0;
  return makeList({text.substr(0, begin), text.substr(begin, size),
                   text.substr(begin + size)},
                  Value::Tuple);
}

Value replaceSubstring(std::string_view, const Value &object,
                       const Arguments &arguments) {
  const Values options = arguments.bind({"old", "new", "count"});
  const int64_t count = options[2].isPresent() ? options[2].getInt() : -1;
  const Text &replacement = options[1].getText();
  if (const std::string &old = options[0].getText().bytes; !old.empty())
    return joinItems(splitAtSeparator(object.getText(), old, count),
                     replacement);
  // The empty string occurs before each character and at the end.
  Values characters = object.iterate();
  characters.emplace_back(Text());
  Text result;
  for (int64_t index = 0; index < std::ssize(characters); ++index)
    (result += count < 0 || index < count ? replacement : Text()) +=
        characters[index].getText();
  return result;
}

/// The methods that take a substring and optional bounds.
Value searchString(std::string_view name, const Value &object,
                   const Arguments &arguments) {
  const Values options = arguments.bind({"sub", "start", "end"});
  const Value range = options[1].isPresent() || options[2].isPresent()
                          ? getSlice(object, options[1], options[2], {})
                          : object;
  const Text &text = range.getText();
  if (name.ends_with("with")) {
    const Values affixes =
        options[0].kind == Value::List ? *options[0].items : Values{options[0]};
    return Value::makeBool(
        std::ranges::any_of(affixes, [&](const Value &affix) {
          return name == "startswith"
                     ? text.bytes.starts_with(affix.getText().bytes)
                     : text.bytes.ends_with(affix.getText().bytes);
        }));
  }
  const std::string &substring = options[0].getText().bytes;
  if (name == "count")
    return Value::makeInt(
        substring.empty() ? text.getCharacterCount() + 1
                          : splitAtSeparator(text, substring, -1).size() - 1);
  const size_t found = name.starts_with('r') ? text.bytes.rfind(substring)
                                             : text.bytes.find(substring);
  if (found == kNotFound && name.ends_with("index"))
    fail("the substring was not found");
  if (found == kNotFound)
    return Value::makeInt(-1);
  const int64_t start =
      options[1].isPresent()
          ? getSlice(object, {}, options[1], {}).getText().getCharacterCount()
          : 0;
  return Value::makeInt(start + text.substr(0, found).getCharacterCount());
}

Value removeAffix(std::string_view name, const Value &object,
                  const Arguments &arguments) {
  const Text &text = object.getText();
  const std::string affix = arguments.bind({"affix"})[0].getText().bytes;
  if (name == "removeprefix")
    return text.substr(text.bytes.starts_with(affix) ? affix.size() : 0);
  return text.substr(0, text.size() -
                            (text.bytes.ends_with(affix) ? affix.size() : 0));
}

std::string_view getCategory(std::string_view character) {
  return getGeneralCategory(decodeUtf8(character));
}

bool isCased(std::string_view category) {
  return category == "Lu" || category == "Ll" || category == "Lt";
}

Value changeCase(std::string_view name, const Value &object,
                 const Arguments &arguments) {
  arguments.bind({});
  bool isAtStart = true;
  return object.getText().transformCharacters([&](std::string_view character) {
    const std::string_view category = getCategory(character);
    LetterCase target = LetterCase::Lower;
    if (name == "upper" || (name == "swapcase" && category == "Ll"))
      target = LetterCase::Upper;
    else if ((name == "capitalize" || name == "title") && isAtStart)
      target = LetterCase::Title;
    isAtStart = name == "title" && !isCased(category);
    return mapCase(character, target);
  });
}

/// The methods whose names start with "is".
Value classifyString(std::string_view name, const Value &object,
                     const Arguments &arguments) {
  arguments.bind({});
  const Text &text = object.getText();
  const std::vector<uint32_t> offsets = text.getCharacterOffsets();
  const bool testsCase = name == "islower" || name == "isupper";
  bool hasMatch = name == "isascii";
  for (size_t index = 0; index + 1 < offsets.size(); ++index) {
    const std::string_view character =
        std::string_view(text.bytes)
            .substr(offsets[index], offsets[index + 1] - offsets[index]);
    const std::string_view category = getCategory(character);
    if (testsCase && !isCased(category))
      continue;
    hasMatch = testsCase ? category == (name == "islower" ? "Ll" : "Lu")
               : name == "isascii"   ? character.size() == 1
               : name == "isspace"   ? kPythonWhitespace.contains(character)
               : name == "isalpha"   ? category[0] == 'L'
               : name == "isnumeric" ? category[0] == 'N'
               : name == "isalnum"   ? category[0] == 'L' || category[0] == 'N'
                                     : category == "Nd";
    if (!hasMatch)
      break;
  }
  return Value::makeBool(hasMatch);
}

Value justifyString(std::string_view name, const Value &object,
                    const Arguments &arguments) {
  const Values options = arguments.bind({"width", "fillchar"});
  const Text &text = object.getText();
  const int64_t width = std::max<int64_t>(options[0].getInt(), 0);
  if (name == "zfill") {
    const int64_t signSize =
        text.bytes.starts_with('-') || text.bytes.starts_with('+');
    return text.substr(0, signSize) +=
           padText(text.substr(signSize), width - signSize, '>', "0");
  }
  const Text fill = options[1].isPresent() ? options[1].getText() : " ";
  if (name != "center")
    return padText(text, width, name == "ljust" ? '<' : '>', fill);
  // Python puts an odd padding character on the left if `width` is odd.
  const int64_t size = text.getCharacterCount(),
                padding = std::max<int64_t>(width - size, 0);
  const int64_t leftCount = padding / 2 + (padding & width & 1);
  return padText(padText(text, size + leftCount, '>', fill), width, '<', fill);
}

Value searchList(std::string_view name, const Value &object,
                 const Arguments &arguments) {
  const Values &items = *object.items;
  const Value item = arguments.bind({"value"})[0];
  if (name == "count")
    return Value::makeInt(std::count(items.begin(), items.end(), item));
  const auto found = std::find(items.begin(), items.end(), item);
  if (found == items.end())
    fail("the item is not in the list");
  return Value::makeInt(found - items.begin());
}

Value getDictView(std::string_view name, const Value &object,
                  const Arguments &) {
  Values items = object.getPairs();
  if (name != "items")
    for (Value &pair : items)
      pair = getItem(pair, Value::makeInt(name == "keys" ? 0 : 1));
  return makeList(std::move(items));
}

Value getDictValue(std::string_view, const Value &object,
                   const Arguments &arguments) {
  const Values options = arguments.bind({"key", "default"});
  if (const Value *found = object.find(options[0]))
    return *found;
  return arguments.positional.size() > 1 ? options[1] : Value(Value::None);
}

Value copyValue(std::string_view, const Value &object, const Arguments &) {
  return object;
}

MethodTable buildStringMethods() {
  MethodTable table;
  const auto add = [&](std::initializer_list<std::string_view> names,
                       Method method) {
    for (const std::string_view name : names)
      table[name] = method;
  };
  add({"strip", "lstrip", "rstrip"}, stripString);
  add({"split", "rsplit"}, splitString);
  add({"splitlines"}, splitLines);
  add({"partition", "rpartition"}, partitionString);
  add({"replace"}, replaceSubstring);
  add({"startswith", "endswith", "find", "rfind", "index", "rindex", "count"},
      searchString);
  add({"removeprefix", "removesuffix"}, removeAffix);
  add({"upper", "lower", "capitalize", "title", "swapcase"}, changeCase);
  add({"isalnum", "isalpha", "isascii", "isdecimal", "isdigit", "islower",
       "isnumeric", "isspace", "isupper"},
      classifyString);
  add({"ljust", "rjust", "center", "zfill"}, justifyString);
  add({"join"},
      [](std::string_view, const Value &object, const Arguments &arguments) {
        return Value(joinItems(arguments.bind({"iterable"})[0].iterate(),
                               object.getText()));
      });
  add({"format"},
      [](std::string_view, const Value &object, const Arguments &arguments) {
        return Value(formatWithBraces(object.getText(), arguments));
      });
  return table;
}

Method findMethod(const Value &object, std::string_view name) {
  static const MethodTable stringMethods = buildStringMethods();
  static const MethodTable listMethods = {
      {"count", searchList}, {"index", searchList}, {"copy", copyValue}};
  static const MethodTable dictMethods = {{"items", getDictView},
                                          {"keys", getDictView},
                                          {"values", getDictView},
                                          {"get", getDictValue},
                                          {"copy", copyValue}};
  const MethodTable *table = object.kind == Value::String ? &stringMethods
                             : object.kind == Value::List ? &listMethods
                             : object.kind == Value::Dict ? &dictMethods
                                                          : nullptr;
  if (!table)
    return nullptr;
  const auto found = table->find(name);
  return found == table->end() ? nullptr : found->second;
}

} // namespace

Text joinItems(const Values &items, const Text &separator) {
  Text result;
  for (const Value &item : items) {
    if (&item != items.data())
      result += separator;
    result += item.str();
  }
  return result;
}

bool hasMethod(const Value &object, std::string_view name) {
  return findMethod(object, name) != nullptr;
}

Value callMethod(std::string_view name, const Value &object,
                 const Arguments &arguments) {
  if (const Method method = findMethod(object, name)) {
    Value result = method(name, object, arguments);
    if (object.subtype == Value::Markup && result.kind == Value::String)
      result.subtype = Value::Markup;
    return result;
  }
  if (object.object && object.object->callMethod)
    return object.object->callMethod(name, arguments);
  const Value member = getItem(object, Text(name));
  if (!member.object)
    fail("the method '{}' is not supported", name);
  return member.object->call(arguments);
}

} // namespace rlx::jinja
