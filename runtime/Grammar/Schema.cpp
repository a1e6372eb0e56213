#include "runtime/Grammar/Schema.h"

#include "runtime/Support/Error.h"
#include "runtime/Support/JsonReference.h"

#include <set>

namespace rlx::grammar {
namespace {

constexpr size_t kMaxStepCount = 2'000'000;
constexpr int kMaxReferenceDepth = 64;
constexpr int kMaxProofDepth = 8;

bool isSchema(const Json &value) {
  return value.is_object() || value.is_boolean();
}

/// The keywords that constrain a value in a way that a grammar cannot.
constexpr std::array kUnsupportedKeywords = {
    "if",           "contains",    "dependentRequired", "dependentSchemas",
    "dependencies", "$dynamicRef", "$recursiveRef"};

struct KeywordShape {
  std::vector<const char *> keywords;
  const char *description;
  bool (*isValid)(const Json &value);
};

const std::vector<KeywordShape> &getKeywordShapes() {
  using std::ranges::all_of;
  static const std::vector<KeywordShape> shapes = {
      {{"type"},
       "a type's name or a list of them",
       [](const Json &value) {
         return !value.empty() && !value.is_object() &&
                all_of(value, parseTypeName);
       }},
      {{"enum"}, "a list", [](const Json &value) { return value.is_array(); }},
      {{"$ref", "pattern", "format"},
       "a string",
       [](const Json &value) { return value.is_string(); }},
      {{"required"},
       "a list of strings",
       [](const Json &value) {
         return value.is_array() && all_of(value, &Json::is_string);
       }},
      {{"minimum", "maximum"},
       "a number",
       [](const Json &value) { return value.is_number(); }},
      {{"exclusiveMinimum", "exclusiveMaximum"},
       "a number",
       [](const Json &value) {
         return value.is_number() || value.is_boolean();
       }},
      {{"multipleOf"},
       "a positive number",
       [](const Json &value) { return value.is_number() && value > 0; }},
      {{"minLength", "maxLength", "minItems", "maxItems", "minProperties",
        "maxProperties"},
       "an integer of at least 0",
       [](const Json &value) {
         return getValueType(value) == kInteger && value >= 0;
       }},
      {{"additionalProperties", "unevaluatedProperties", "propertyNames",
        "additionalItems", "unevaluatedItems"},
       "a schema",
       isSchema},
      {{"items"},
       "a schema",
       [](const Json &value) {
         return isSchema(value) ||
                (value.is_array() && all_of(value, isSchema));
       }},
      {{"allOf", "anyOf", "oneOf", "prefixItems"},
       "a list of schemas",
       [](const Json &value) {
         return value.is_array() && all_of(value, isSchema);
       }},
      {{"properties", "patternProperties"},
       "an object of schemas",
       [](const Json &value) {
         return value.is_object() && all_of(value, isSchema);
       }}};
  return shapes;
}

/// The JSON pointer from `parent` to `target`.
std::optional<std::string> findPath(const Json &parent, const Json &target) {
  if (&parent == &target)
    return "";
  if (parent.is_structured())
    for (const auto &child : parent.items())
      if (const auto path = findPath(child.value(), target))
        return "/" + child.key() + *path;
  return std::nullopt;
}

/// Null if `schema` has none of `keywords`.
const Json *findFirstKeyword(const Json &schema,
                             std::initializer_list<const char *> keywords) {
  for (const char *keyword : keywords)
    if (schema.contains(keyword))
      return &schema[keyword];
  return nullptr;
}

bool areLiteralsDisjoint(const std::vector<Json> &first,
                         const std::vector<Json> &second) {
  // Equal objects may list their keys in different orders.
  const std::set<Json> values(std::from_range, second);
  const bool hasContainer = std::ranges::any_of(second, &Json::is_structured);
  return std::ranges::none_of(first, [&](const Json &value) {
    return value.is_structured() ? hasContainer : values.contains(value);
  });
}

/// Whether a lower bound of `high` is above an upper bound of `low`.
bool isRangeBelow(const Conjunction &low, const Conjunction &high) {
  for (const NumberBound &upper : low.getBounds())
    for (const NumberBound &lower : high.getBounds())
      if (!upper.isLower && lower.isLower &&
          (upper.value == lower.value ? upper.isExclusive || lower.isExclusive
                                      : upper.value < lower.value))
        return true;
  return false;
}

} // namespace

void Schema::reject(const Json &schema, std::string_view keyword,
                    std::string_view reason) const {
  fail("the schema's keyword '{}' at #{} cannot be enforced: {}", keyword,
       findPath(root, schema).value_or(""), reason);
}

void Schema::rejectIfPresent(const Conjunction &conjunction,
                             std::string_view keyword,
                             std::string_view reason) const {
  for (const Keyword &found : conjunction.findAll(keyword))
    reject(found.schema, keyword, reason);
}

void Schema::countSteps(size_t count) {
  stepCount += count;
  if (stepCount > kMaxStepCount)
    fail("the schema is too complex: its 'allOf', 'anyOf', 'oneOf' and '$ref' "
         "combine in too many ways");
}

void Schema::checkKeywords(const Json &schema) const {
  for (const KeywordShape &shape : getKeywordShapes())
    for (const char *keyword : shape.keywords)
      if (schema.contains(keyword) && !shape.isValid(schema[keyword]))
        reject(schema, keyword, formatText("it must be {}", shape.description));
  for (const char *keyword : kUnsupportedKeywords)
    if (schema.contains(keyword))
      reject(schema, keyword, "it is not supported");
  if (&schema != &root && schema.contains("$id") &&
      findFirstKeyword(schema, {"$defs", "definitions"}))
    reject(schema, "$id", "embedded schema resources are not supported");
}

void Schema::add(Conjunction &conjunction, const Json &schema, int depth) {
  if (!isSchema(schema))
    fail("a schema must be a JSON object or a boolean");
  countSteps(1 + conjunction.schemas.size());
  conjunction.isFalse |= schema == false;
  if (schema.is_boolean() ||
      std::ranges::contains(conjunction.schemas, &schema))
    return;
  for (const Json &value : schema)
    countSteps(value.size());
  checkKeywords(schema);
  conjunction.schemas.push_back(&schema);
  // Zod writes "not": {} for an absent value.
  if (const Json *negated = findFirstKeyword(schema, {"not"})) {
    if (*negated == true || *negated == Json::object())
      conjunction.isFalse = true;
    else if (*negated != false)
      reject(schema, "not", "it is not supported");
  }
  if (const Json *reference = findFirstKeyword(schema, {"$ref"})) {
    const Json *target = resolveJsonReference(root, *reference);
    if (!target || !isSchema(*target))
      reject(schema, "$ref", "it must point to a schema in the same document");
    if (depth > kMaxReferenceDepth)
      reject(schema, "$ref", "the chain of references is too long");
    add(conjunction, *target, depth + 1);
  }
  if (const Json *parts = findFirstKeyword(schema, {"allOf"}))
    for (const Json &part : *parts)
      add(conjunction, part, depth + 1);
}

Conjunction Schema::selectOption(Conjunction conjunction, const Keyword &choice,
                                 size_t index) {
  conjunction.resolvedChoices.push_back(&choice.value);
  // pydantic leaves a union's tag out of "required" if it has a default.
  if (const Json *tag = findFirstKeyword(choice.schema, {"discriminator"});
      tag && tag->contains("propertyName") &&
      (*tag)["propertyName"].is_string())
    conjunction.discriminators.push_back((*tag)["propertyName"]);
  add(conjunction, choice.value[index]);
  return conjunction;
}

Conjunction Schema::getProperty(const Conjunction &object,
                                const std::string *name) {
  Conjunction property;
  for (const Json *schema : object.schemas) {
    const Json *declared = findFirstKeyword(*schema, {"properties"});
    const Json *patterns = findFirstKeyword(*schema, {"patternProperties"});
    if (name && declared && declared->contains(*name))
      add(property, (*declared)[*name]);
    else if (patterns && !patterns->empty() && !name)
      add(property, patterns->front());
    else if (patterns && !patterns->empty())
      continue;
    else if (const Json *other =
                 findFirstKeyword(*schema, {"additionalProperties"}))
      add(property, *other);
    else if (const Json *rest =
                 findFirstKeyword(*schema, {"unevaluatedProperties"});
             rest &&
             object.findAll("properties").size() <= size_t(bool(declared)))
      add(property, *rest);
  }
  return property;
}

Conjunction Schema::getItem(const Conjunction &array, size_t index) {
  Conjunction item;
  for (const Json *schema : array.schemas) {
    // Before draft 2020-12, "items" held the prefix.
    const Json *prefix = findFirstKeyword(*schema, {"prefixItems", "items"});
    const Json *rest = findFirstKeyword(*schema, {"items", "unevaluatedItems"});
    if (rest && rest->is_array())
      rest = findFirstKeyword(*schema, {"additionalItems", "unevaluatedItems"});
    if (prefix && prefix->is_array() && index < prefix->size())
      add(item, (*prefix)[index]);
    else if (rest)
      add(item, *rest);
  }
  return item;
}

bool Schema::isExcluded(const Conjunction &generated, const Conjunction &other,
                        int depth) {
  countSteps(1);
  if (depth > kMaxProofDepth)
    return false;
  const auto isEachOptionExcluded = [&](const Keyword &choice, bool isOwn) {
    for (size_t index = 0; index < choice.value.size(); ++index)
      if (!(isOwn ? isExcluded(selectOption(generated, choice, index), other,
                               depth + 1)
                  : isExcluded(generated, selectOption(other, choice, index),
                               depth + 1)))
        return false;
    return true;
  };
  if (const std::optional<Keyword> choice = generated.findChoice())
    return isEachOptionExcluded(*choice, true);
  if (const std::optional<Keyword> choice = other.findChoice())
    return isEachOptionExcluded(*choice, false);

  const auto literals = generated.findLiterals();
  const auto otherLiterals = other.findLiterals();
  TypeSet shared = generated.getGeneratedTypes() & other.getAllowedTypes();
  for (const auto *values : {&literals, &otherLiterals}) {
    if (!*values)
      continue;
    countSteps((*values)->size());
    TypeSet types = 0;
    for (const Json &value : **values)
      types |= getValueType(value);
    shared &= types;
  }
  if (shared == 0)
    return true;
  if (literals)
    return otherLiterals && areLiteralsDisjoint(*literals, *otherLiterals);
  if (!(shared & ~(kInteger | kFraction)))
    return isRangeBelow(generated, other) || isRangeBelow(other, generated);
  if (shared != kObject)
    return false;
  // The object lacks a required property, or has one of an invalid value.
  const std::vector<std::string> names = generated.getPropertyNames();
  for (const std::string &name : other.getPropertyNames())
    if (other.isRequired(name) && !generated.generatesOtherProperties() &&
        !std::ranges::contains(names, name))
      return true;
  return std::ranges::any_of(names, [&](const std::string &name) {
    return (generated.isRequired(name) || other.isRequired(name) ||
            std::ranges::contains(generated.discriminators, name)) &&
           isExcluded(getProperty(generated, &name), getProperty(other, &name),
                      depth + 1);
  });
}

} // namespace rlx::grammar
