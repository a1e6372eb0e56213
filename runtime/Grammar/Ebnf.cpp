#include "runtime/Grammar/Ebnf.h"

#include "runtime/Support/Error.h"

namespace rlx::grammar {
namespace {

constexpr size_t kMaxGrammarBytes = 2 << 20;

std::string printCodePoint(char32_t codePoint) {
  if (codePoint < 0x80 && std::isalnum(int(codePoint)))
    return {char(codePoint)};
  return codePoint > 0xffff ? formatText("\\U{:08x}", uint32_t(codePoint))
                            : formatText("\\u{:04x}", uint32_t(codePoint));
}

std::string printRanges(const CharacterSet &set) {
  std::string text;
  for (const auto [first, last] : set.getRanges())
    text += printCodePoint(first) +
            (first == last ? "" : "-" + printCodePoint(last));
  return text;
}

} // namespace

Expression quoteLiteral(std::string_view text) {
  std::string literal = "\"";
  for (const char byte : text)
    if (uint8_t(byte) < ' ')
      literal += printCodePoint(byte);
    else
      literal.append(byte == '"' || byte == '\\', '\\').push_back(byte);
  return literal + '"';
}

Expression printSet(const CharacterSet &set) {
  const auto &ranges = set.getRanges();
  if (ranges.size() == 1 && ranges[0].first == ranges[0].last &&
      ranges[0].first != 0)
    return '"' + printRanges(set) + '"';
  return ranges.empty() ? "[^" + printRanges(~set) + "]"
                        : "[" + printRanges(set) + "]";
}

Expression repeat(const Expression &term, CountRange count) {
  if (count.max == 0)
    return kEmptyString;
  if (count.max == 1)
    return count.min == 1 ? term : term + "?";
  if (count.isBounded())
    return formatText("{}{{{},{}}}", term, count.min, count.max);
  if (count.min > 1)
    return formatText("{}{{{},}}", term, count.min);
  return count.min == 1 ? formatText("{0} {0}*", term) : term + "*";
}

Expression repeatSet(const CharacterSet &set, CountRange count) {
  constexpr int64_t kMaxUnrolledCount = 4;
  // Only a negated class gets the counter.
  const bool isCounted =
      (count.isBounded() ? count.max : count.min) > kMaxUnrolledCount ||
      set.contains(CharacterSet::kMaxCodePoint);
  return repeat(isCounted ? "[^" + printRanges(~set) + "]" : printSet(set),
                count);
}

MaybeExpression joinAlternatives(const std::vector<Expression> &alternatives) {
  if (alternatives.empty())
    return std::nullopt;
  Expression joined;
  for (const Expression &alternative : alternatives)
    joined.append(joined.empty() ? "(" : " | ").append(alternative);
  return joined + ")";
}

Expression RuleSet::addRule(const std::string &body) {
  if (const auto found = names.find(body); found != names.end())
    return found->second;
  const Expression name = declareRule();
  defineRule(name, body);
  return names[body] = name;
}

Expression RuleSet::declareRule() {
  const Expression name = formatText("rlx-{}", bodies.size());
  bodies[name] = printSet({});
  return name;
}

void RuleSet::defineRule(const Expression &name, const std::string &body) {
  size += name.size() + body.size();
  if (size > kMaxGrammarBytes)
    fail("the constraint is too complex: its grammar exceeds {} MiB",
         kMaxGrammarBytes >> 20);
  bodies[name] = body;
}

Expression RuleSet::addFreeText(const std::vector<std::string_view> &excluded) {
  std::string literals;
  for (const std::string_view text : excluded)
    if (!text.empty())
      literals += quoteLiteral(text) + ",";
  return addRule(formatText(
      "TagDispatch(loop_after_dispatch=false, excludes=({}))", literals));
}

std::string RuleSet::print() const {
  std::string text;
  for (const auto &[name, body] : bodies)
    text += formatText("{} ::= {}\n", name, body);
  return text;
}

} // namespace rlx::grammar
