#include "runtime/Grammar/StringRules.h"

#include "runtime/Support/Error.h"
#include "runtime/Support/Json.h"

#include <set>

namespace rlx::grammar {

StringRules StringRules::createJson(RuleSet &rules) {
  StringRules strings(rules);
  strings.isJson = true;
  strings.opening = strings.closing = "\"";
  strings.plain =
      CharacterSet::getAll() & ~CharacterSet(std::vector<CharacterSet::Range>{
                                   {0, 0x1f}, {'"', '"'}, {'\\', '\\'}});
  return strings;
}

StringRules StringRules::createVerbatim(RuleSet &rules, std::string opening,
                                        std::string closing,
                                        std::vector<std::string_view> tags) {
  StringRules strings(rules);
  strings.plain = CharacterSet::getAll();
  if (!tags.empty())
    strings.plain = strings.plain &
                    ~CharacterSet(closing.starts_with('\n') ? U"<\n" : U"<");
  strings.opening = std::move(opening);
  strings.closing = std::move(closing);
  strings.tags = std::move(tags);
  return strings;
}

/// What follows a backslash. Surrogates come only in pairs.
Expression StringRules::addJsonEscape() {
  return rules.addRule(formatText(
      R"(["\\/bfnrt] | "u" ([0-9a-cefA-CEF] {0} {0} {0} | [dD] [0-7] {0} {0} |)"
      R"( [dD] [89abAB] {0} {0} "\\u" [dD] [c-fC-F] {0} {0}))",
      "[0-9a-fA-F]"));
}

/// Any text, and the closing delimiter.
Expression StringRules::addTail() {
  if (!isJson)
    return rules.addFreeText(tags) + " " + quoteLiteral(closing);
  if (!tail) {
    // XGrammar has a fast path for a rule of this shape. The lookahead lets it
    // reject most tokens that continue after the quote in advance.
    tail = rules.declareRule();
    rules.defineRule(
        *tail,
        formatText(R"("\"" | {1} {0} | "\\" {2} {0} (= [ \n\t]* [,:}}\]]))",
                   *tail, printSet(plain), addJsonEscape()));
  }
  return *tail;
}

/// Plain text of `length`, then one or two characters that are not plain.
Expression StringRules::addLine(CountRange length) {
  const Expression text = repeatSet(plain, length);
  if (isJson)
    return rules.addRule(formatText(R"({} "\\" {})", text, addJsonEscape()));
  return rules.addRule(
      formatText(R"({} "<" {})", text, printSet(plain & ~CharacterSet(U"/|"))) +
      (plain.contains('\n') ? "" : formatText(R"( | {} "\n")", text)));
}

Expression StringRules::addText(CountRange length) {
  if (length.min == 0 && !length.isBounded())
    return quoteLiteral(opening) + " " + addTail();
  // Counting characters exactly would take one token mask of the whole
  // vocabulary for each position, so only runs of plain characters are counted.
  const Expression end = quoteLiteral(closing);
  std::vector<Expression> alternatives = {repeatSet(plain, length) + " " + end};
  const int64_t minFirstLength = length.subtract(1).min;
  if (!length.isBounded())
    alternatives.push_back(addLine({minFirstLength}) + " " + addTail());
  // Text with other characters is a few long lines or many short ones.
  for (int64_t lineCount = 2; length.isBounded() && lineCount <= 64;
       lineCount *= 2) {
    const int64_t breakLength = isJson ? 1 : 2;
    const int64_t lineLength = length.max / lineCount - breakLength;
    const int64_t maxFirstLength = std::max(lineLength, minFirstLength);
    const int64_t rest = length.max - maxFirstLength - breakLength - lineLength;
    if (lineLength >= lineCount / 4 + 1 && rest >= 0)
      alternatives.push_back(
          formatText("{} {} {} {}", addLine({minFirstLength, maxFirstLength}),
                     repeat(addLine({0, lineLength}),
                            {0, rest / (lineLength + breakLength)}),
                     repeatSet(plain, {0, lineLength}), end));
  }
  return quoteLiteral(opening) + " " +
         rules.addRule(*joinAlternatives(alternatives));
}

MaybeExpression StringRules::addSet(CharacterSet set, CountRange count) {
  std::vector<Expression> escapes;
  if (isJson) {
    const bool hasPlain = !(set & plain).isEmpty();
    const std::string_view common = "\"\\\n\r\t";
    for (char byte = 0; byte <= '\\'; ++byte)
      if (set.contains(byte) && !plain.contains(byte) &&
          (common.contains(byte) || !hasPlain)) {
        const std::string json = toCompactJson(std::string(1, byte));
        escapes.push_back(quoteLiteral(json.substr(1, json.size() - 2)));
      }
    set = set & plain;
  } else {
    // An open-ended set must not run into the closing delimiter.
    const bool isOpenEnded =
        !tags.empty() && set.contains(CharacterSet::kMaxCodePoint);
    set =
        set & CharacterSet::getAll() & ~CharacterSet(isOpenEnded ? U"<" : U"");
  }
  const MaybeExpression escape = joinAlternatives(escapes);
  if (set.isEmpty())
    return escape           ? repeat(*escape, count)
           : count.min == 0 ? MaybeExpression(kEmptyString)
                            : std::nullopt;
  // A bounded repetition is counted only without escapes.
  if (!escape || (count.isBounded() && count.max > 1) || count.min > 1)
    return repeatSet(set, count);
  const Expression one = formatText("({} | {})", printSet(set), *escape);
  if (count.max <= 1)
    return repeat(one, count);
  return formatText("{0} {1}* ({2} {1}*)*", repeat(one, {count.min, count.min}),
                    printSet(set), *escape);
}

/// `suffix` follows each alternative, so that a last repetition is counted.
MaybeExpression StringRules::addContent(const Pattern &pattern,
                                        const Expression &suffix) {
  const auto appendSuffix = [&](const Expression &content) {
    return content == kEmptyString  ? suffix
           : suffix == kEmptyString ? content
                                    : content + " " + suffix;
  };
  if (pattern.kind == Pattern::Set)
    return addSet(pattern.set, {1, 1}).transform(appendSuffix);
  if (pattern.kind == Pattern::Repeat) {
    const Pattern &item = pattern.children[0];
    if (item.kind == Pattern::Set)
      return addSet(item.set, pattern.count).transform(appendSuffix);
    const bool isOptional = pattern.count.min == 0 && pattern.count.max == 1;
    const MaybeExpression content =
        addContent(item, isOptional ? suffix : kEmptyString);
    if (!content)
      return pattern.count.min == 0 ? MaybeExpression(suffix) : std::nullopt;
    return isOptional
               ? joinAlternatives({suffix, *content})
               : appendSuffix(repeat(rules.addRule(*content), pattern.count));
  }
  if (pattern.kind == Pattern::Choice) {
    std::vector<Expression> alternatives;
    for (const Pattern &child : pattern.children)
      if (MaybeExpression alternative = addContent(child, suffix))
        alternatives.push_back(std::move(*alternative));
    return alternatives.size() == 1 ? alternatives[0]
                                    : joinAlternatives(alternatives);
  }
  Expression sequence;
  for (const Pattern &child : pattern.children) {
    const bool isLast = &child == &pattern.children.back();
    const MaybeExpression part =
        addContent(child, isLast ? suffix : kEmptyString);
    if (!part)
      return std::nullopt;
    if (part != kEmptyString)
      sequence.append(sequence.empty() ? "" : " ").append(*part);
  }
  return sequence.empty() ? suffix : sequence;
}

MaybeExpression StringRules::addPattern(const Pattern &pattern) {
  return addContent(pattern, quoteLiteral(closing))
      .transform([&](const Expression &content) {
        return quoteLiteral(opening) + " " + content;
      });
}

MaybeExpression StringRules::addLiteral(std::string_view text) const {
  if (isJson)
    return quoteLiteral(toCompactJson(text));
  for (const std::string_view tag : tags)
    if (text.contains(tag))
      return std::nullopt;
  return quoteLiteral(formatText("{}{}{}", opening, text, closing));
}

Expression StringRules::addOtherKey(const std::vector<std::string> &excluded) {
  // A key must differ from each excluded one within this many characters.
  const size_t maxDepth = excluded.size() <= 16 ? 16 : 4;
  std::vector<std::u32string> keys;
  std::set<char32_t> alphabet;
  for (const std::string &key : excluded)
    alphabet.insert_range(
        keys.emplace_back(decodeUtf8(key).substr(0, maxDepth)));
  // The trie's nodes share these rules, and so the cost of their token masks.
  const auto addBranch = [&](const CharacterSet &first) {
    return rules.addRule(printSet(first & plain) + " " + addTail());
  };
  const auto addNode = [&](this const auto &self,
                           const std::u32string &prefix) -> Expression {
    std::set<char32_t> children;
    for (const std::u32string &key : keys)
      if (key.size() > prefix.size() && key.starts_with(prefix))
        children.insert(key[prefix.size()]);
    std::vector<Expression> alternatives = {
        addBranch(~CharacterSet(std::u32string(std::from_range, alphabet)))};
    if (!std::ranges::contains(keys, prefix))
      alternatives.push_back(quoteLiteral(closing));
    for (const char32_t next : alphabet) {
      const CharacterSet first(std::u32string(1, next));
      if (plain.contains(next) && !children.contains(next))
        alternatives.push_back(addBranch(first));
      else if (plain.contains(next) && prefix.size() + 1 < maxDepth)
        alternatives.push_back(printSet(first) + " " + self(prefix + next));
    }
    return rules.addRule(*joinAlternatives(alternatives));
  };
  return quoteLiteral(opening) + " " + addNode(U"");
}

} // namespace rlx::grammar
