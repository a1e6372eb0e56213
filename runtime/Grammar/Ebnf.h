// Writes grammars in the notation that XGrammar reads.
#pragma once

#include "runtime/Grammar/CharacterSet.h"

#include <cstdint>
#include <map>
#include <optional>

namespace rlx::grammar {

/// EBNF that can be concatenated with another, with a space between them.
using Expression = std::string;
/// Empty if nothing matches.
using MaybeExpression = std::optional<Expression>;

inline const Expression kEmptyString = "\"\"";

/// A count or a length. Both ends are included.
struct CountRange {
  /// Larger than any finite bound, which XGrammar stores in 32 bits.
  static constexpr int64_t kUnbounded = 1 << 30;

  int64_t min = 0;
  int64_t max = kUnbounded;

  bool isBounded() const { return max < kUnbounded; }
  /// What remains of a count after `count` items.
  CountRange subtract(int64_t count) const {
    return {std::max<int64_t>(min - count, 0), isBounded() ? max - count : max};
  }
};

Expression quoteLiteral(std::string_view text);
Expression printSet(const CharacterSet &set);
/// `term` is a rule's name, a set or in parentheses.
Expression repeat(const Expression &term, CountRange count);
/// If a literal follows that starts with a byte outside `set`, XGrammar keeps
/// one token mask and a counter. It otherwise computes a mask for each count.
Expression repeatSet(const CharacterSet &set, CountRange count);
/// In parentheses. Empty if there are no `alternatives`.
MaybeExpression joinAlternatives(const std::vector<Expression> &alternatives);

/// The rules of a grammar. Throws `Error` if they exceed a size limit.
class RuleSet {
public:
  /// Returns the rule's name. Equal bodies share one rule and its token masks.
  Expression addRule(const std::string &body);
  /// Names a rule whose body refers to it. It matches nothing until defined.
  Expression declareRule();
  void defineRule(const Expression &name, const std::string &body);
  /// Any bytes that contain none of `excluded`. Empty ones are ignored.
  Expression addFreeText(const std::vector<std::string_view> &excluded);

  std::string print() const;

private:
  std::map<Expression, std::string> bodies;
  std::map<std::string, Expression> names;
  size_t size = 0;
};

} // namespace rlx::grammar
