#include "runtime/ModelFiles/Metadata.h"

#include "runtime/ModelFiles/GgufFile.h"
#include "runtime/Support/ParseJson.h"

#include <cmath>

namespace rlx {

using Json = nlohmann::json;

namespace {

/// JSON has one kind of number, and Python writes `4096 * 2.0` as 8192.0.
void convertIntegralFloats(Json &json) {
  if (json.is_structured()) {
    for (Json &child : json)
      convertIntegralFloats(child);
  } else if (json.is_number_float()) {
    const double real = json;
    if (real == std::trunc(real) && std::abs(real) < 0x1p53)
      json = real < 0 ? Json(int64_t(real)) : Json(uint64_t(real));
  }
}

} // namespace

Metadata parseJsonObject(std::span<const std::byte> text,
                         size_t maxValueCount) {
  Json json;
  try {
    json = parseJsonWithLimits<Json>(
        {.keys = SIZE_MAX, .values = maxValueCount},
        {reinterpret_cast<const char *>(text.data()), text.size()}, "it");
  } catch (const Error &error) {
    rejectFailedDownload(text);
    fail({.hint = "correct it, or get it again"}, "{}", error.what());
  }
  if (!json.is_object())
    fail({.hint = "correct it, or get it again"}, "its JSON is not an object");
  convertIntegralFloats(json);
  return Metadata(std::move(json));
}

Metadata::Metadata() : Metadata(Json::object()) {}

Metadata::Metadata(Json object)
    : object(std::make_shared<const Json>(std::move(object))) {}

template <typename T>
T Metadata::convert(const Json &value, std::string_view key) const {
  auto require = [&](bool isValid, const char *expected) {
    if (!isValid)
      fail("'{}{}' must be {}, not {}", path, key, expected,
           value.is_number() ? value.dump() : value.type_name());
  };
  if constexpr (std::is_same_v<T, bool>) {
    require(value.is_boolean(), "true or false");
    return value.get<T>();
  } else if constexpr (std::is_same_v<T, int64_t>) {
    require(value.is_number_unsigned() ? value.get<uint64_t>() <= INT64_MAX
                                       : value.is_number_integer(),
            "an integer of at most 63 bits");
    return value.get<T>();
  } else if constexpr (std::is_same_v<T, double>) {
    require(value.is_number(), "a number");
    return value.get<T>();
  } else if constexpr (std::is_same_v<T, std::string>) {
    require(value.is_string(), "a string");
    return value.get<T>();
  } else if constexpr (std::is_same_v<T, Metadata>) {
    require(value.is_object(), "an object");
    Metadata child = *this;
    child.object = {object, &value};
    child.path.append(key).push_back('.');
    return child;
  } else {
    using Element = typename T::value_type;
    if (!value.is_array())
      return {convert<Element>(value, key)};
    T elements;
    for (const Json &element : value)
      elements.push_back(convert<Element>(element, key));
    return elements;
  }
}

bool Metadata::has(std::string_view key) const {
  auto found = object->find(key);
  return found != object->end() && !found->is_null();
}

template <typename T>
std::optional<T> Metadata::find(std::string_view key) const {
  if (!has(key))
    return std::nullopt;
  return convert<T>(*object->find(key), key);
}

std::vector<std::string> Metadata::keys() const {
  std::vector<std::string> result;
  for (const auto &item : object->items())
    result.push_back(item.key());
  return result;
}

#define RLX_INSTANTIATE(T)                                                     \
  template std::optional<T> Metadata::find(std::string_view) const;
RLX_INSTANTIATE(bool)
RLX_INSTANTIATE(int64_t)
RLX_INSTANTIATE(double)
RLX_INSTANTIATE(std::string)
RLX_INSTANTIATE(Metadata)
RLX_INSTANTIATE(std::vector<bool>)
RLX_INSTANTIATE(std::vector<int64_t>)
RLX_INSTANTIATE(std::vector<double>)
RLX_INSTANTIATE(std::vector<std::string>)
RLX_INSTANTIATE(std::vector<Metadata>)

} // namespace rlx
