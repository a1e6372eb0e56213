// Grammars for strings, in JSON and in the syntaxes that have no escapes.
#pragma once

#include "runtime/Grammar/Pattern.h"

namespace rlx::grammar {

/// Every expression includes the delimiters.
class StringRules {
public:
  static StringRules createJson(RuleSet &rules);
  /// The text is verbatim. It contains none of `tags`, which start with '<'.
  static StringRules createVerbatim(RuleSet &rules, std::string opening,
                                    std::string closing,
                                    std::vector<std::string_view> tags);

  /// Any text of that many code points.
  Expression addText(CountRange length = {});
  MaybeExpression addPattern(const Pattern &pattern);
  /// Empty if `text` cannot be written.
  MaybeExpression addLiteral(std::string_view text) const;
  /// A JSON string that is none of `excluded`.
  Expression addOtherKey(const std::vector<std::string> &excluded);

private:
  explicit StringRules(RuleSet &rules) : rules(rules) {}

  Expression addTail();
  Expression addJsonEscape();
  Expression addLine(CountRange length);
  MaybeExpression addSet(CharacterSet set, CountRange count);
  MaybeExpression addContent(const Pattern &pattern, const Expression &suffix);

  RuleSet &rules;
  bool isJson = false;
  std::string opening, closing;
  std::vector<std::string_view> tags;
  /// The characters that neither need an escape nor start a delimiter.
  CharacterSet plain;
  MaybeExpression tail;
};

/// A pattern whose matches all have the JSON Schema `format`. Empty for a
/// format that is unknown, and therefore only an annotation.
std::optional<std::string> findFormatPattern(std::string_view format);

/// For a pattern with lookahead that a common library emits, one without it
/// whose matches are among its own. Otherwise `pattern`.
std::string_view replaceKnownPattern(std::string_view pattern);

} // namespace rlx::grammar
