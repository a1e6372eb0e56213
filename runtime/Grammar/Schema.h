// Reads a JSON Schema: references, the shapes of keywords, and what several
// subschemas require together.
#pragma once

#include "runtime/Grammar/NumberRules.h"

#include <cstdint>

namespace rlx::grammar {

/// A set of JSON types. "number" is `kInteger | kFraction`.
using TypeSet = uint8_t;
constexpr TypeSet kNull = 1, kBoolean = 2, kInteger = 4, kFraction = 8,
                  kString = 16, kArray = 32, kObject = 64, kAllTypes = 127;

TypeSet getValueType(const Json &value);
/// Empty if `name` is not a type's.
TypeSet parseTypeName(const Json &name);

/// A keyword's value, and the subschema that has it.
struct Keyword {
  const Json &schema;
  const Json &value;
};

/// The subschemas that all apply to one value. "$ref" and "allOf" are expanded.
struct Conjunction {
  std::vector<const Json *> schemas;
  /// The "anyOf" and "oneOf" lists of which one option is among `schemas`.
  std::vector<const Json *> resolvedChoices;
  /// Properties to generate although no "required" names them.
  std::vector<std::string> discriminators;
  /// One of the subschemas is `false`.
  bool isFalse = false;

  auto operator<=>(const Conjunction &) const = default;

  std::vector<Keyword> findAll(std::string_view keyword) const;
  /// The first "anyOf" or "oneOf" that is not resolved.
  std::optional<Keyword> findChoice() const;
  TypeSet getAllowedTypes() const;
  /// Without a "type", only those that some keyword describes.
  TypeSet getGeneratedTypes() const;
  CountRange getCount(std::string_view minKeyword,
                      std::string_view maxKeyword) const;
  std::vector<NumberBound> getBounds() const;
  /// What "const" and "enum" allow, if there is one, less the values that have
  /// the wrong type, length or magnitude.
  std::optional<std::vector<Json>> findLiterals() const;
  /// The names in "properties", then the others in "required".
  std::vector<std::string> getPropertyNames() const;
  bool isRequired(const std::string &name) const;
  /// Whether objects get properties beyond `getPropertyNames`. They do if the
  /// schema declares none or says what the others are.
  bool generatesOtherProperties() const;
};

/// Its functions throw an `Error` that names the keyword.
class Schema {
public:
  explicit Schema(const Json &root) : root(root) {}

  /// Adds `schema` and what it includes to `conjunction`.
  void add(Conjunction &conjunction, const Json &schema, int depth = 0);
  /// `conjunction` with the option of `choice` that has `index`.
  Conjunction selectOption(Conjunction conjunction, const Keyword &choice,
                           size_t index);
  /// What applies to a property. `name` is null for an undeclared one.
  Conjunction getProperty(const Conjunction &object, const std::string *name);
  Conjunction getItem(const Conjunction &array, size_t index);
  /// Whether it can prove that no value generated for `generated` is valid
  /// under `other`.
  bool isExcluded(const Conjunction &generated, const Conjunction &other,
                  int depth = 0);

  /// `schema` is part of the document, and has `keyword`.
  [[noreturn]] void reject(const Json &schema, std::string_view keyword,
                           std::string_view reason) const;
  /// Rejects the first subschema that has `keyword`, if any does.
  void rejectIfPresent(const Conjunction &conjunction, std::string_view keyword,
                       std::string_view reason) const;
  /// Bounds the time and the memory that a schema can take.
  void countSteps(size_t count);

private:
  void checkKeywords(const Json &schema) const;

  const Json &root;
  size_t stepCount = 0;
};

} // namespace rlx::grammar
