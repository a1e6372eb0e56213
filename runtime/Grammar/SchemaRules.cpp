#include "runtime/Grammar/SchemaRules.h"

#include "runtime/Grammar/ListRules.h"
#include "runtime/Grammar/Schema.h"
#include "runtime/Grammar/StringRules.h"
#include "runtime/Support/Error.h"

#include <ranges>
#include <set>

namespace rlx::grammar {
namespace {

constexpr int kMaxValueDepth = 128;

enum class Syntax : uint8_t {
  Json,
  Gemma,
  /// The parameters of a call, each between tags.
  TaggedObject,
  /// The value of one, with its end tag. A string is verbatim, and other values
  /// are JSON.
  TaggedValue
};

class SchemaConverter {
public:
  SchemaConverter(RuleSet &rules, const Json &root,
                  const server::ParameterTags &tags)
      : rules(rules), root(root), schema(root), tags(tags),
        valueEnd(formatText("{}{}", tags.padding, tags.valueEnd)),
        jsonStrings(StringRules::createJson(rules)),
        gemmaStrings(StringRules::createVerbatim(
            rules, std::string(server::kGemmaQuote),
            std::string(server::kGemmaQuote), {server::kGemmaQuote})),
        taggedStrings(StringRules::createVerbatim(
            rules, "", valueEnd, {tags.valueEnd, tags.nameStart})) {}

  Expression addRoot(Syntax syntax, TypeSet types) {
    Conjunction conjunction;
    schema.add(conjunction, root);
    if (MaybeExpression value = addValue(conjunction, syntax, types))
      return *value;
    fail("no {} can be generated for the schema: its keywords contradict each "
         "other",
         types == kObject ? "object" : "value");
  }

private:
  struct CachedValue {
    bool isComplete = false;
    /// Before completion, the rule that recursive uses refer to.
    MaybeExpression rule;
  };

  StringRules &getStringRules(Syntax syntax) {
    return syntax == Syntax::Json    ? jsonStrings
           : syntax == Syntax::Gemma ? gemmaStrings
                                     : taggedStrings;
  }

  /// Bounded, so that a model cannot write whitespace without end.
  Expression addSpace(Syntax syntax) {
    return syntax == Syntax::Gemma
               ? kEmptyString
               : rules.addRule(R"("" | " " | "\n" [ \t]{0,32})");
  }

  Expression addComma(Syntax syntax) { return "\",\" " + addSpace(syntax); }

  MaybeExpression addBrackets(std::string_view brackets, ListRules &list,
                              Syntax syntax) {
    std::vector<Expression> alternatives;
    if (list.allowsEmpty())
      alternatives.push_back(quoteLiteral(brackets));
    if (const MaybeExpression content = list.addNonEmpty())
      alternatives.push_back(formatText(
          "{0} {2} {3} {2} {1}", quoteLiteral(brackets.substr(0, 1)),
          quoteLiteral(brackets.substr(1)), addSpace(syntax), *content));
    return joinAlternatives(alternatives);
  }

  MaybeExpression addValue(const Conjunction &conjunction, Syntax syntax,
                           TypeSet types = kAllTypes) {
    const auto [entry, isNew] = cache.try_emplace({conjunction, syntax, types});
    CachedValue &cached = entry->second;
    if (!isNew && !cached.isComplete && !cached.rule)
      cached.rule = rules.declareRule();
    if (!isNew)
      return cached.rule;
    if (++depth > kMaxValueDepth)
      fail("the schema nests more than {} deep through '$ref'", kMaxValueDepth);
    const MaybeExpression body =
        joinAlternatives(addAlternatives(conjunction, syntax, types));
    --depth;
    cached.isComplete = true;
    if (body && cached.rule)
      rules.defineRule(*cached.rule, *body);
    else
      cached.rule = body ? MaybeExpression(rules.addRule(*body)) : std::nullopt;
    return cached.rule;
  }

  std::vector<Expression> addAlternatives(const Conjunction &conjunction,
                                          Syntax syntax, TypeSet types) {
    std::vector<Expression> alternatives;
    const auto append = [&](const MaybeExpression &alternative) {
      if (alternative)
        alternatives.push_back(*alternative);
    };
    if (conjunction.isFalse)
      return {};
    if (const std::optional<Keyword> choice = conjunction.findChoice()) {
      for (const Conjunction &option : expandChoice(conjunction, *choice))
        append(addValue(option, syntax, types));
      return alternatives;
    }
    types &= conjunction.getGeneratedTypes();
    if (syntax == Syntax::TaggedValue && (types & ~kString)) {
      if (const auto json =
              addValue(conjunction, Syntax::Json, types & ~kString))
        append(*json + " " + quoteLiteral(valueEnd));
      types &= kString;
    }
    if (const auto literals = findLiterals(conjunction)) {
      if (syntax == Syntax::TaggedObject)
        for (const char *keyword : {"const", "enum"})
          schema.rejectIfPresent(conjunction, keyword,
                                 "it applies to all of a call's arguments");
      for (const Json &literal : *literals)
        if (getValueType(literal) & types)
          append(addLiteral(literal, syntax));
      return alternatives;
    }
    if (types & kObject)
      append(addObject(conjunction, syntax));
    if (types & kArray)
      append(addArray(conjunction, syntax));
    if (types & kString)
      append(addString(conjunction, syntax));
    if (types & kInteger)
      append(addNumberValue(conjunction, !(types & kFraction)));
    if (types & kBoolean)
      append(R"("true" | "false")");
    if (types & kNull)
      append(R"("null")");
    return alternatives;
  }

  /// "oneOf" is "anyOf" if no option generates what another accepts.
  std::vector<Conjunction> expandChoice(const Conjunction &conjunction,
                                        const Keyword &choice) {
    std::vector<Conjunction> options;
    for (size_t index = 0; index < choice.value.size(); ++index)
      options.push_back(schema.selectOption(conjunction, choice, index));
    if (choice.schema.contains("oneOf") &&
        &choice.schema["oneOf"] == &choice.value)
      for (size_t first = 0; first < options.size(); ++first)
        for (size_t second = 0; second < options.size(); ++second)
          if (first != second &&
              !schema.isExcluded(options[first], options[second]))
            schema.reject(choice.schema, "oneOf",
                          formatText("options {} and {} may both match; use "
                                     "'anyOf' if that is acceptable",
                                     first, second));
    return options;
  }

  /// Also rejects the keywords that `Conjunction::findLiterals` does not apply.
  std::optional<std::vector<Json>>
  findLiterals(const Conjunction &conjunction) {
    auto literals = conjunction.findLiterals();
    TypeSet types = 0;
    for (const Json &literal : literals.value_or(std::vector<Json>()))
      types |= getValueType(literal);
    const auto rejectForTypes = [&](TypeSet relevant,
                                    std::initializer_list<const char *> list) {
      for (const char *keyword : list)
        if (types & relevant)
          schema.rejectIfPresent(conjunction, keyword,
                                 "it is combined with 'enum' or 'const'");
    };
    rejectForTypes(kString, {"pattern"});
    rejectForTypes(kInteger | kFraction, {"multipleOf"});
    rejectForTypes(kArray, {"items", "prefixItems", "unevaluatedItems",
                            "minItems", "maxItems", "uniqueItems"});
    rejectForTypes(kObject,
                   {"properties", "required", "additionalProperties",
                    "unevaluatedProperties", "patternProperties",
                    "propertyNames", "minProperties", "maxProperties"});
    return literals;
  }

  MaybeExpression addLiteral(const Json &value, Syntax syntax) {
    if (value.is_string())
      return getStringRules(syntax).addLiteral(value.get<std::string>());
    if (syntax != Syntax::Gemma || !value.is_structured())
      return quoteLiteral(toCompactJson(value));
    Expression text = quoteLiteral(value.is_array() ? "[" : "{");
    for (const char *separator = " "; const auto &member : value.items()) {
      const MaybeExpression item = addLiteral(member.value(), syntax);
      const MaybeExpression key =
          value.is_array() ? kEmptyString : addKey(member.key(), syntax);
      if (!item || !key)
        return std::nullopt;
      text += std::exchange(separator, " \",\" ") + *key +
              (value.is_array() ? " " : " \":\" ") + *item;
    }
    return text + " " + quoteLiteral(value.is_array() ? "]" : "}");
  }

  /// Null if there is none. Rejects a second one that differs.
  std::optional<Keyword> findSingle(const Conjunction &conjunction,
                                    const char *keyword) {
    const std::vector<Keyword> found = conjunction.findAll(keyword);
    for (const Keyword &other : found)
      if (other.value != found[0].value)
        schema.reject(other.schema, keyword, "two apply to the same value");
    return found.empty() ? std::nullopt : std::optional(found[0]);
  }

  MaybeExpression addNumberValue(const Conjunction &conjunction,
                                 bool isInteger) {
    const std::optional<Keyword> divisor =
        findSingle(conjunction, "multipleOf");
    try {
      return addNumber(
          rules, {conjunction.getBounds(), divisor ? divisor->value : Json()},
          isInteger);
    } catch (const Error &error) {
      schema.rejectIfPresent(conjunction, "multipleOf", error.message);
      throw;
    }
  }

  Pattern readPattern(const Json &owner, const char *keyword,
                      const std::string &source) {
    schema.countSteps(source.size());
    try {
      return parsePattern(replaceKnownPattern(source), MatchMode::Search);
    } catch (const Error &error) {
      schema.reject(owner, keyword, error.message);
    }
  }

  MaybeExpression addString(const Conjunction &conjunction, Syntax syntax) {
    const CountRange length = conjunction.getCount("minLength", "maxLength");
    if (length.min > length.max || length.min == CountRange::kUnbounded)
      return std::nullopt;
    std::optional<Pattern> pattern;
    if (const auto source = findSingle(conjunction, "pattern"))
      pattern = readPattern(source->schema, "pattern", source->value);
    else if (const auto format = findSingle(conjunction, "format"))
      if (const auto known =
              findFormatPattern(format->value.get<std::string>()))
        pattern = parsePattern(*known, MatchMode::WholeText);
    if (!pattern)
      return getStringRules(syntax).addText(length);
    if (!restrictLength(*pattern, length))
      for (const char *keyword : {"maxLength", "minLength"})
        schema.rejectIfPresent(conjunction, keyword,
                               "it cannot be combined with the string's "
                               "'pattern' or 'format'");
    return getStringRules(syntax).addPattern(*pattern);
  }

  MaybeExpression addArray(const Conjunction &array, Syntax syntax) {
    size_t prefixSize = 0;
    for (const char *keyword : {"prefixItems", "items"})
      for (const Keyword &prefix : array.findAll(keyword))
        if (prefix.value.is_array())
          prefixSize = std::max(prefixSize, prefix.value.size());
    ListRules list(rules, addComma(syntax),
                   array.getCount("minItems", "maxItems"));
    const Conjunction rest = schema.getItem(array, prefixSize);
    for (const auto &[owner, isUnique] : array.findAll("uniqueItems")) {
      if (isUnique == false || list.count.max <= 1)
        continue;
      const auto literals = findLiterals(rest);
      if (!literals || prefixSize > 0 || rest.findChoice() ||
          std::ranges::any_of(*literals, &Json::is_structured))
        schema.reject(owner, "uniqueItems",
                      "it is supported only for items of an 'enum'");
      // A subsequence of the values has no duplicates.
      std::set<Json> seen;
      for (const Json &literal : *literals)
        if (const MaybeExpression item = addLiteral(literal, syntax);
            item && seen.insert(literal).second)
          list.members.push_back({*item, ListRules::Optional});
      return addBrackets("[]", list, syntax);
    }
    for (size_t index = 0; index < prefixSize; ++index) {
      const auto item = addValue(schema.getItem(array, index), syntax);
      if (!item)
        return addBrackets("[]", list, syntax);
      list.members.push_back({*item, ListRules::Positional});
    }
    list.repeatedMember = addValue(rest, syntax);
    return addBrackets("[]", list, syntax);
  }

  MaybeExpression addKey(const std::string &name, Syntax syntax) {
    if (syntax == Syntax::Json)
      return jsonStrings.addLiteral(name);
    const std::string_view reserved =
        syntax == Syntax::Gemma ? "<>\"'{}[]:,\n" : "<>\"\n";
    if (!name.empty() && name.find_first_of(reserved) == name.npos &&
        !std::isspace(uint8_t(name.front())) &&
        !std::isspace(uint8_t(name.back())))
      return quoteLiteral(name);
    return syntax == Syntax::Gemma ? gemmaStrings.addLiteral(name)
                                   : std::nullopt;
  }

  /// The key of a property that is not among `names`.
  MaybeExpression addOtherKey(const Conjunction &object,
                              const std::vector<std::string> &names,
                              Syntax syntax) {
    Conjunction key;
    for (const Keyword &constraint : object.findAll("propertyNames"))
      schema.add(key, constraint.value);
    const bool hasKeySchema =
        key.isFalse || std::ranges::any_of(key.schemas, [](const Json *part) {
          return !part->empty() && *part != Json{{"type", "string"}};
        });
    const std::optional<Keyword> patterns =
        findSingle(object, "patternProperties");
    const bool hasPattern = patterns && !patterns->value.empty();
    if (hasKeySchema || hasPattern) {
      if (!names.empty() || syntax == Syntax::TaggedObject ||
          (hasPattern && (hasKeySchema || patterns->value.size() > 1)))
        schema.rejectIfPresent(
            object, hasPattern ? "patternProperties" : "propertyNames",
            "it must be the only constraint on an object's keys");
      if (hasKeySchema)
        return addValue(key, syntax, kString);
      return getStringRules(syntax).addPattern(
          readPattern(patterns->schema, "patternProperties",
                      patterns->value.begin().key()));
    }
    if (!object.generatesOtherProperties())
      return std::nullopt;
    if (syntax == Syntax::Json)
      return names.empty() ? jsonStrings.addText()
                           : jsonStrings.addOtherKey(names);
    return names.empty() ? MaybeExpression("[A-Za-z_] [A-Za-z0-9_-]*")
                         : std::nullopt;
  }

  MaybeExpression addProperty(const MaybeExpression &key,
                              const Conjunction &property, Syntax syntax) {
    const bool isTagged = syntax == Syntax::TaggedObject;
    const MaybeExpression value =
        key ? addValue(property, isTagged ? Syntax::TaggedValue : syntax)
            : std::nullopt;
    if (!value)
      return std::nullopt;
    return rules.addRule(
        isTagged
            ? formatText(
                  R"({} {} {} {} {} "\n"?)", quoteLiteral(tags.nameStart), *key,
                  quoteMarkup(tags.nameEnd), quoteLiteral(tags.padding), *value)
            : formatText("{} {} {}", *key,
                         syntax == Syntax::Json ? R"((":" | ": "))" : "\":\"",
                         *value));
  }

  MaybeExpression addObject(const Conjunction &object, Syntax syntax) {
    for (const auto &[owner, value] : object.findAll("unevaluatedProperties"))
      if (value != true &&
          object.findAll("properties").size() > owner.count("properties"))
        schema.reject(owner, "unevaluatedProperties",
                      "other subschemas declare properties too");
    std::vector<std::string> names = object.getPropertyNames();
    // Gemma's template sorts the keys.
    if (syntax == Syntax::Gemma)
      std::ranges::sort(names, {}, [](std::string name) {
        for (char &byte : name)
          byte = std::tolower(uint8_t(byte));
        return name;
      });
    const bool isTagged = syntax == Syntax::TaggedObject;
    ListRules list(rules, isTagged ? kEmptyString : addComma(syntax),
                   object.getCount("minProperties", "maxProperties"));
    list.repeatedMember =
        addProperty(addOtherKey(object, names, syntax),
                    schema.getProperty(object, nullptr), syntax);
    // Two undeclared properties may have the same key.
    list.maxMandatoryRepeatCount = 1;
    for (const std::string &name : names) {
      const bool isRequired =
          object.isRequired(name) ||
          std::ranges::contains(object.discriminators, name);
      if (const auto property = addProperty(
              addKey(name, syntax), schema.getProperty(object, &name), syntax))
        list.members.push_back({*property, isRequired ? ListRules::Required
                                                      : ListRules::Optional});
      else if (isRequired)
        return std::nullopt;
    }
    const MaybeExpression result =
        !isTagged ? addBrackets("{}", list, syntax)
        : list.allowsEmpty()
            ? repeat(list.addNonEmpty().value_or(kEmptyString), {0, 1})
            : list.addNonEmpty();
    if (!result && list.count.min > 1)
      schema.rejectIfPresent(object, "minProperties",
                             "too few properties are declared");
    return result;
  }

  RuleSet &rules;
  const Json &root;
  Schema schema;
  server::ParameterTags tags;
  std::string valueEnd;
  StringRules jsonStrings, gemmaStrings, taggedStrings;
  std::map<std::tuple<Conjunction, Syntax, TypeSet>, CachedValue> cache;
  int depth = 0;
};

} // namespace

Expression addJsonValue(RuleSet &rules, const Json &schema) {
  return SchemaConverter(rules, schema, {}).addRoot(Syntax::Json, kAllTypes);
}

Expression addArguments(RuleSet &rules, const Json &schema,
                        const server::ToolCallFormat &format) {
  using server::ArgumentSyntax;
  return SchemaConverter(rules, schema, format.parameter)
      .addRoot(format.syntax == ArgumentSyntax::Tagged  ? Syntax::TaggedObject
               : format.syntax == ArgumentSyntax::Gemma ? Syntax::Gemma
                                                        : Syntax::Json,
               kObject);
}

Expression quoteMarkup(std::string_view markup) {
  Expression expression = kEmptyString;
  for (const char *separator = " "; auto tag : std::views::split(markup, '\n'))
    expression += std::exchange(separator, R"( "\n"? )") +
                  quoteLiteral(std::string_view(tag));
  return expression;
}

} // namespace rlx::grammar
