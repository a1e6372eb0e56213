#include "runtime/Server/Protocols/FieldReader.h"

#include "runtime/Chat/OutputParsers/MessageJson.h"

#include <charconv>
#include <cmath>

namespace rlx::server {
namespace {

constexpr size_t kEscapeBytes = 6;

/// The UTF-16 code unit of the \uXXXX at `offset`, or 0 if there is none.
unsigned readUnicodeEscape(std::string_view text, size_t offset) {
  const std::string_view escape =
      text.substr(std::min(offset, text.size()), kEscapeBytes);
  unsigned unit = 0;
  if (escape.size() == kEscapeBytes && escape.starts_with("\\u"))
    std::from_chars(&escape[2], escape.data() + kEscapeBytes, unit, 16);
  return unit;
}

void replaceLoneSurrogates(std::string &text) {
  for (size_t offset = text.find('\\'); offset != std::string::npos;
       offset = text.find('\\', offset + 2)) {
    const unsigned unit = readUnicodeEscape(text, offset);
    if (unit >> 10 == 0xd800 >> 10 &&
        readUnicodeEscape(text, offset + kEscapeBytes) >> 10 == 0xdc00 >> 10)
      offset += kEscapeBytes;
    else if (unit >> 11 == 0xd800 >> 11)
      text.replace(offset + 2, 4, "fffd");
  }
}

void collectUnreadFields(const Json &value, const std::string &path,
                         std::set<std::string> &paths) {
  constexpr size_t kMaxPathCount = 32;
  constexpr size_t kMaxPathBytes = 80;
  if (value.is_null() || paths.size() == kMaxPathCount)
    return;
  if (!value.is_structured() || path.size() >= kMaxPathBytes)
    paths.insert(path.substr(0, kMaxPathBytes));
  else if (value.is_array())
    for (const Json &item : value)
      collectUnreadFields(item, item.is_structured() ? path + "[]" : path,
                          paths);
  else
    for (const auto &[key, field] : value.get_ref<const Json::object_t &>())
      if (!field.is_null())
        collectUnreadFields(field, path.empty() ? key : path + "." + key,
                            paths);
}

} // namespace

Json parseRequestJson(std::string text, std::string_view subject) {
  replaceLoneSurrogates(text);
  return parseJson(text, subject);
}

std::set<std::string> listUnreadFields(const Json &request) {
  std::set<std::string> paths;
  collectUnreadFields(request, "", paths);
  return paths;
}

FieldReader::FieldReader(Json &value, std::string objectPath)
    : object(&value), path(std::move(objectPath)) {
  if (!value.is_object())
    throw HttpError(400,
                    (path.empty() ? "the body" : "'" + path + "'") +
                        " must be a JSON object",
                    path);
}

Json &FieldReader::find(const std::string &key) const {
  thread_local Json absent;
  const auto found = object->find(key);
  return found == object->end() ? absent : *found;
}

void FieldReader::reject(const std::string &key,
                         const std::string &problem) const {
  throw HttpError(400, "'" + getPath(key) + "' " + problem, getPath(key));
}

Json FieldReader::take(const std::string &key) {
  return std::exchange(find(key), Json());
}

std::optional<std::string> FieldReader::readString(const std::string &key) {
  Json value = take(key);
  if (value.is_null())
    return std::nullopt;
  if (!value.is_string())
    reject(key, "must be a string");
  return std::move(value.get_ref<std::string &>());
}

std::string FieldReader::readRequiredString(const std::string &key) {
  std::optional<std::string> value = readString(key);
  if (!value)
    reject(key, "is required");
  return std::move(*value);
}

std::string
FieldReader::readEnum(const std::string &key,
                      std::initializer_list<std::string_view> values) {
  const std::optional<std::string> value = readString(key);
  if (!value || std::ranges::contains(values, *value))
    return value.value_or("");
  std::string list;
  for (const std::string_view &each : values)
    list.append(list.empty()                ? ""
                : &each + 1 == values.end() ? " or "
                                            : ", ")
        .append(each);
  reject(key, formatText("must be {}, not '{}'", list, value->substr(0, 64)));
}

bool FieldReader::readBool(const std::string &key, bool defaultValue) {
  const Json value = take(key);
  if (!value.is_null() && !value.is_boolean())
    reject(key, "must be true or false");
  return value.is_null() ? defaultValue : value.get<bool>();
}

std::optional<int64_t> FieldReader::readInteger(const std::string &key,
                                                int64_t minimum,
                                                int64_t maximum) {
  Json value = take(key);
  if (value.is_null())
    return std::nullopt;
  // Some clients write every number as 16.0.
  if (const double number = value.is_number_float() ? value.get<double>() : NAN;
      std::trunc(number) == number && std::abs(number) < 0x1p53)
    value = int64_t(number);
  if (!value.is_number_integer() ||
      (value.is_number_unsigned() && value.get<uint64_t>() > INT64_MAX) ||
      value.get<int64_t>() < minimum || value.get<int64_t>() > maximum)
    reject(key,
           formatText("must be an integer from {} to {}", minimum, maximum));
  return value.get<int64_t>();
}

std::optional<float> FieldReader::readNumber(const std::string &key,
                                             double minimum, double maximum) {
  const Json value = take(key);
  if (value.is_null())
    return std::nullopt;
  if (!value.is_number() || value.get<double>() < minimum ||
      value.get<double>() > maximum)
    reject(key, formatText("must be a number from {} to {}", minimum, maximum));
  return value.get<float>();
}

FieldReader FieldReader::readObject(const std::string &key) {
  thread_local Json empty = Json::object();
  return {has(key) ? find(key) : empty, getPath(key)};
}

void FieldReader::readObjects(const std::string &key,
                              const std::function<void(FieldReader &)> &read) {
  Json &items = find(key);
  if (!items.is_null() && !items.is_array())
    reject(key, "must be a list");
  for (size_t index = 0; index < items.size(); ++index) {
    FieldReader item(items[index],
                     getPath(key) + "[" + std::to_string(index) + "]");
    read(item);
  }
}

void FieldReader::ignore(std::initializer_list<const char *> keys) {
  for (const char *key : keys)
    take(key);
}

void FieldReader::requireNeutral(const std::string &key, const Json &neutral) {
  if (const Json value = take(key); !value.is_null() && value != neutral)
    reject(key, neutral.is_null()
                    ? "is not supported; leave it out"
                    : "is not supported, except as " + toCompactJson(neutral));
}

} // namespace rlx::server
