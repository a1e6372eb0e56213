#include "runtime/Grammar/Schema.h"

#include <cmath>
#include <set>

namespace rlx::grammar {
namespace {

bool satisfiesBound(const Json &value, const NumberBound &bound) {
  if (value == bound.value)
    return !bound.isExclusive;
  return (value > bound.value) == bound.isLower;
}

} // namespace

TypeSet getValueType(const Json &value) {
  if (value.is_number())
    return std::trunc(value.get<double>()) == value.get<double>() ? kInteger
                                                                  : kFraction;
  return value.is_null()      ? kNull
         : value.is_boolean() ? kBoolean
         : value.is_string()  ? kString
         : value.is_array()   ? kArray
                              : kObject;
}

TypeSet parseTypeName(const Json &name) {
  static const std::map<Json, TypeSet> types = {
      {"null", kNull},       {"boolean", kBoolean},
      {"integer", kInteger}, {"number", kInteger | kFraction},
      {"string", kString},   {"array", kArray},
      {"object", kObject}};
  return types.contains(name) ? types.at(name) : 0;
}

std::vector<Keyword> Conjunction::findAll(std::string_view keyword) const {
  std::vector<Keyword> found;
  for (const Json *schema : schemas)
    if (const auto entry = schema->find(keyword); entry != schema->end())
      found.push_back({*schema, *entry});
  return found;
}

std::optional<Keyword> Conjunction::findChoice() const {
  for (const char *keyword : {"anyOf", "oneOf"})
    for (const Keyword &choice : findAll(keyword))
      if (!std::ranges::contains(resolvedChoices, &choice.value))
        return choice;
  return std::nullopt;
}

TypeSet Conjunction::getAllowedTypes() const {
  TypeSet allowed = isFalse ? 0 : kAllTypes;
  for (const Keyword &type : findAll("type")) {
    TypeSet listed = 0;
    // A scalar iterates as a list of itself.
    for (const Json &name : type.value)
      listed |= parseTypeName(name);
    allowed &= listed;
  }
  return allowed;
}

TypeSet Conjunction::getGeneratedTypes() const {
  if (isFalse || !findAll("type").empty() || !findAll("enum").empty() ||
      !findAll("const").empty())
    return getAllowedTypes();
  const auto hasKeyword = [&](std::initializer_list<const char *> keywords) {
    return std::ranges::any_of(keywords, [&](const char *keyword) {
      return !findAll(keyword).empty();
    });
  };
  const TypeSet described =
      hasKeyword({"properties", "required", "additionalProperties"}) * kObject |
      hasKeyword({"items", "prefixItems"}) * kArray |
      hasKeyword({"pattern", "minLength", "maxLength"}) * kString |
      !getBounds().empty() * (kInteger | kFraction);
  return described ? described : kAllTypes;
}

CountRange Conjunction::getCount(std::string_view minKeyword,
                                 std::string_view maxKeyword) const {
  const auto readCount = [](const Keyword &keyword) -> int64_t {
    return std::min<double>(keyword.value.get<double>(),
                            CountRange::kUnbounded);
  };
  CountRange count;
  for (const Keyword &min : findAll(minKeyword))
    count.min = std::max(count.min, readCount(min));
  for (const Keyword &max : findAll(maxKeyword))
    count.max = std::min(count.max, readCount(max));
  return count;
}

std::vector<NumberBound> Conjunction::getBounds() const {
  std::vector<NumberBound> bounds;
  for (const bool isLower : {true, false}) {
    const char *exclusive = isLower ? "exclusiveMinimum" : "exclusiveMaximum";
    // In draft 4, the exclusive keyword is a flag of the inclusive one.
    for (const auto &[schema, value] : findAll(isLower ? "minimum" : "maximum"))
      bounds.push_back(
          {value, isLower, schema.value(exclusive, Json()) == true});
    for (const auto &[schema, value] : findAll(exclusive))
      if (value.is_number())
        bounds.push_back({value, isLower, true});
  }
  return bounds;
}

std::optional<std::vector<Json>> Conjunction::findLiterals() const {
  std::optional<std::vector<Json>> literals;
  const auto intersect = [&](const Json &list) {
    if (!literals)
      literals.emplace(list.begin(), list.end());
    const std::set<Json> allowed(list.begin(), list.end());
    std::erase_if(*literals,
                  [&](const Json &value) { return !allowed.contains(value); });
  };
  for (const Keyword &constant : findAll("const"))
    intersect(Json::array({constant.value}));
  for (const Keyword &enumeration : findAll("enum"))
    intersect(enumeration.value);
  if (!literals)
    return literals;
  const TypeSet types = getAllowedTypes();
  const CountRange length = getCount("minLength", "maxLength");
  const std::vector<NumberBound> bounds = getBounds();
  std::erase_if(*literals, [&](const Json &value) {
    if (!(getValueType(value) & types))
      return true;
    if (value.is_string()) {
      const int64_t size = decodeUtf8(value.get<std::string>()).size();
      return size < length.min || size > length.max;
    }
    return value.is_number() &&
           !std::ranges::all_of(bounds, [&](const NumberBound &bound) {
             return satisfiesBound(value, bound);
           });
  });
  return literals;
}

std::vector<std::string> Conjunction::getPropertyNames() const {
  std::vector<std::string> names;
  std::set<std::string> seen;
  const auto addName = [&](const std::string &name) {
    if (seen.insert(name).second)
      names.push_back(name);
  };
  for (const Keyword &properties : findAll("properties"))
    for (const auto &property : properties.value.items())
      addName(property.key());
  for (const Keyword &required : findAll("required"))
    for (const Json &name : required.value)
      addName(name);
  return names;
}

bool Conjunction::isRequired(const std::string &name) const {
  return std::ranges::any_of(findAll("required"), [&](const Keyword &required) {
    return std::ranges::contains(required.value, Json(name));
  });
}

bool Conjunction::generatesOtherProperties() const {
  bool isDescribed = false;
  for (const char *keyword : {"additionalProperties", "unevaluatedProperties"})
    for (const auto &[schema, value] : findAll(keyword)) {
      if (value == false && !schema.contains("patternProperties"))
        return false;
      isDescribed = true;
    }
  return isDescribed || findAll("properties").empty() ||
         !findAll("patternProperties").empty();
}

} // namespace rlx::grammar
