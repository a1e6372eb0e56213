// Python's `%` and `str.format`, and its conversions between numbers and text.
#include "runtime/Chat/Jinja/Builtins.h"

#include <charconv>
#include <cmath>

namespace rlx::jinja {
namespace {

constexpr int64_t kMaxPrecision = 100;

/// [[fill]alignment][sign][0][width][separator][.precision][type]
struct FormatSpec {
  Text fill = " ";
  char alignment = 0;
  char sign = 0;
  bool padsWithZeros = false;
  int64_t width = 0;
  char separator = 0;
  int64_t precision = -1;
  char type = 0;
};

/// Removes and returns the first byte of `text` if it is among `candidates`.
char consumeCharacter(std::string_view &text, std::string_view candidates) {
  const char first =
      text.empty() || !candidates.contains(text[0]) ? 0 : text[0];
  text.remove_prefix(first ? 1 : 0);
  return first;
}

int64_t takeNumber(std::string_view &text) {
  uint32_t number = 0;
  text.remove_prefix(
      std::from_chars(text.data(), text.data() + text.size(), number).ptr -
      text.data());
  return number;
}

std::string formatMagnitude(const Value &value, const FormatSpec &spec) {
  const char type = spec.type;
  if (const size_t index = std::string_view("bodxX").find(type);
      index != kNotFound) {
    const int64_t number = value.getInt();
    char buffer[64];
    return {buffer, std::to_chars(buffer, std::end(buffer),
                                  number < 0 ? -uint64_t(number) : number,
                                  "\2\10\12\20\20"[index])
                        .ptr};
  }
  const double magnitude = std::abs(value.getFloat());
  const int64_t precision = spec.precision < 0 ? 6 : spec.precision;
  if (type == '%')
    return formatFloat(magnitude * 100, 'f', precision) + "%";
  if (type == 0 && spec.precision < 0)
    return Value::makeFloat(magnitude).repr().bytes;
  if (!std::string_view("eEfFgG").contains(type))
    fail("this format specification is not supported for a number");
  return formatFloat(magnitude, static_cast<char>(type | 0x20), precision);
}

Text formatValue(const Value &value, FormatSpec spec) {
  if (spec.type == 's' || (!spec.type && !value.isNumber())) {
    const Value text = value.str();
    return padText(
        spec.precision < 0
            ? text.getText()
            : getSlice(text, {}, Value::makeInt(spec.precision), {}).getText(),
        spec.width, spec.alignment, spec.fill);
  }
  if (!spec.type && value.kind != Value::Float)
    spec.type = 'd';
  std::string digits = formatMagnitude(value, spec);
  if (spec.separator)
    for (size_t end =
             std::min(digits.find_first_not_of("0123456789"), digits.size());
         end > 3; end -= 3)
      digits.insert(end - 3, 1, spec.separator);
  Text text{digits};
  if (spec.type >= 'A' && spec.type <= 'Z')
    text = convertCase(text, LetterCase::Upper);
  Text sign = std::signbit(value.getFloat()) ? "-"
              : spec.sign == '+'             ? "+"
              : spec.sign == ' '             ? " "
                                             : "";
  if (spec.padsWithZeros && !spec.alignment)
    return sign += padText(text, spec.width - sign.size(), '>', "0");
  return padText(sign += text, spec.width,
                 spec.alignment ? spec.alignment : '>', spec.fill);
}

FormatSpec parseFormatSpec(const Text &source) {
  FormatSpec spec;
  std::string_view rest = source.bytes;
  if (const size_t fillSize =
          source.getCharacterOffsets()[rest.empty() ? 0 : 1];
      fillSize < rest.size() &&
      std::string_view("<>^").contains(rest[fillSize])) {
    spec.fill = source.substr(0, fillSize);
    rest.remove_prefix(fillSize);
  }
  spec.alignment = consumeCharacter(rest, "<>^");
  spec.sign = consumeCharacter(rest, "+- ");
  spec.padsWithZeros = consumeCharacter(rest, "0");
  if (spec.padsWithZeros && spec.fill.bytes == " ")
    spec.fill = "0";
  spec.width = takeNumber(rest);
  spec.separator = consumeCharacter(rest, ",_");
  if (consumeCharacter(rest, "."))
    spec.precision = takeNumber(rest);
  spec.type = consumeCharacter(rest, "sbodxXeEfFgG%");
  if (!rest.empty())
    fail("the format specification '{}' is not supported", source.bytes);
  return spec;
}

/// Resolves a field name such as "0", "name" or "[key].attribute".
Value resolveField(std::string_view name, const Arguments &arguments,
                   int64_t &nextIndex) {
  const auto takeKey = [&](std::string_view terminators) {
    const std::string_view key =
        name.substr(0, name.find_first_of(terminators));
    name.remove_prefix(key.size());
    const std::optional<int64_t> index = parseInt(key, 10);
    return index ? Value::makeInt(*index) : Value(Text(key));
  };
  Value key = takeKey(".[");
  if (key.kind == Value::String && !key.isTrue())
    key = Value::makeInt(nextIndex++);
  if (key.kind == Value::Int &&
      key.getInt() >= std::ssize(arguments.positional))
    fail("the format string has more fields than arguments");
  Value value =
      getItem(key.kind == Value::Int ? makeList(arguments.positional)
                                     : Value(Value::Dict, arguments.keywords),
              key);
  while (const char opening = consumeCharacter(name, ".[")) {
    value = getItem(value, takeKey(opening == '[' ? "]" : ".["));
    consumeCharacter(name, "]");
  }
  return value;
}

/// Removes whitespace, a plus sign and the underscores between digits.
std::string normalizeNumber(std::string_view text) {
  text = stripLeft(stripRight(text));
  consumeCharacter(text, "+");
  std::string result;
  for (size_t index = 0; index < text.size(); ++index)
    if (text[index] != '_' || index == 0 || index + 1 == text.size())
      result += text[index];
  return result;
}

} // namespace

std::string formatFloat(double value, char type, int64_t precision) {
  if (precision > kMaxPrecision)
    fail("the precision {} exceeds the maximum of {}", precision,
         kMaxPrecision);
  char buffer[512];
  return {buffer, std::to_chars(buffer, std::end(buffer), value,
                                type == 'e'   ? std::chars_format::scientific
                                : type == 'f' ? std::chars_format::fixed
                                              : std::chars_format::general,
                                static_cast<int>(precision))
                      .ptr};
}

std::optional<int64_t> parseInt(std::string_view text, int64_t base) {
  std::string digits = normalizeNumber(text);
  const size_t start = digits.starts_with('-') ? 1 : 0;
  for (const auto &[prefix, prefixBase] :
       {std::pair('x', 16), std::pair('o', 8), std::pair('b', 2)})
    if ((base == 0 || base == prefixBase) && digits.size() > start + 2 &&
        digits[start] == '0' && (digits[start + 1] | 0x20) == prefix) {
      digits.erase(start, 2);
      base = prefixBase;
      break;
    }
  if (base != 0 && (base < 2 || base > 36))
    return std::nullopt;
  int64_t number = 0;
  const char *end = digits.data() + digits.size();
  const auto result =
      std::from_chars(digits.data(), end, number, base == 0 ? 10 : base);
  if (result.ptr != end || result.ec != std::errc())
    return std::nullopt;
  return number;
}

std::optional<double> parseFloat(std::string_view text) {
  const std::string digits = normalizeNumber(text);
  double number = 0;
  const char *end = digits.data() + digits.size();
  const auto result = std::from_chars(digits.data(), end, number);
  if (result.ptr != end || result.ec != std::errc())
    return std::nullopt;
  return number;
}

int64_t truncateToInt(double value) {
  if (!(std::abs(value) < 0x1p63))
    fail("an integer does not fit 64 bits");
  return static_cast<int64_t>(value);
}

Text formatWithPercent(const Text &format, const Value &operands) {
  const Values items =
      operands.subtype == Value::Tuple ? *operands.items : Values{operands};
  size_t usedCount = 0;
  Text result;
  std::string_view rest = format.bytes;
  while (true) {
    const size_t literalSize = std::min(rest.find('%'), rest.size());
    result += format.substr(format.size() - rest.size(), literalSize);
    rest.remove_prefix(literalSize);
    if (!consumeCharacter(rest, "%"))
      break;
    if (consumeCharacter(rest, "%")) {
      result += format.substr(format.size() - rest.size() - 1, 1);
      continue;
    }
    Value value;
    if (consumeCharacter(rest, "(")) {
      const std::string_view key = rest.substr(0, rest.find(')'));
      rest.remove_prefix(key.size());
      consumeCharacter(rest, ")");
      const Value *found = operands.find(Text(key));
      if (!found)
        fail("the format string's key '{}' is missing", key);
      value = *found;
    } else if (usedCount < items.size()) {
      value = items[usedCount++];
    } else {
      fail("the format string has more fields than arguments");
    }
    FormatSpec spec;
    while (const char flag = consumeCharacter(rest, "-+ 0")) {
      if (flag == '-')
        spec.alignment = '<';
      else if (flag == '0')
        spec.padsWithZeros = true;
      else
        spec.sign = flag;
    }
    spec.width = takeNumber(rest);
    if (consumeCharacter(rest, "."))
      spec.precision = takeNumber(rest);
    spec.type = consumeCharacter(rest, "srdioxXeEfFgG");
    if (!spec.type)
      fail("the format string has a conversion that is not supported");
    if (spec.type == 's' || spec.type == 'r') {
      value = spec.type == 'r' ? value.repr() : value.str();
      spec.type = 's';
      spec.alignment = spec.alignment ? '<' : '>';
    } else if (spec.type == 'd' || spec.type == 'i') {
      spec.type = 'd';
      if (value.kind == Value::Float)
        value = Value::makeInt(truncateToInt(value.getFloat()));
    }
    result += formatValue(value, spec);
  }
  if (usedCount < items.size() && operands.kind != Value::Dict)
    fail("the format string has fewer fields than arguments");
  return result;
}

Text formatWithBraces(const Text &format, const Arguments &arguments) {
  const std::string_view source = format.bytes;
  int64_t nextIndex = 0;
  Text result;
  size_t offset = 0;
  for (size_t brace;
       (brace = source.find_first_of("{}", offset)) != kNotFound;) {
    arguments.deadline.check();
    const bool isEscape = source.substr(brace + 1).starts_with(source[brace]);
    result += format.substr(offset, brace - offset + (isEscape ? 1 : 0));
    const size_t end = isEscape ? brace + 1 : source.find('}', brace + 1);
    if (end == kNotFound || (!isEscape && source[brace] == '}'))
      fail("the format string has an unmatched brace");
    offset = end + 1;
    if (isEscape)
      continue;
    std::string_view field = source.substr(brace + 1, end - brace - 1);
    const std::string_view name = field.substr(0, field.find_first_of("!:"));
    field.remove_prefix(name.size());
    Value value = resolveField(name, arguments, nextIndex);
    if (consumeCharacter(field, "!"))
      value = consumeCharacter(field, "rs") == 'r' ? value.repr() : value.str();
    consumeCharacter(field, ":");
    result += field.empty()
                  ? value.str()
                  : formatValue(value, parseFormatSpec(format.substr(
                                           end - field.size(), field.size())));
  }
  return result += format.substr(offset);
}

} // namespace rlx::jinja
