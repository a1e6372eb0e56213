#pragma once

#include "runtime/Grammar/Ebnf.h"

namespace rlx::grammar {

/// The members of an array or an object: some of `members` in their order, then
/// any number of `repeatedMember`, with `count` in all.
class ListRules {
public:
  enum Presence : uint8_t {
    Required,
    Optional,
    /// The list either has it or ends before it.
    Positional
  };
  struct Member {
    Expression expression;
    Presence presence;
  };

  ListRules(RuleSet &rules, Expression separator, CountRange count)
      : count(count), rules(rules), separator(std::move(separator)) {}

  bool allowsEmpty() const;
  /// A rule's name.
  MaybeExpression addNonEmpty();

  const CountRange count;
  std::vector<Member> members;
  MaybeExpression repeatedMember;
  /// How many of `repeatedMember` may count towards the minimum.
  int64_t maxMandatoryRepeatCount = CountRange::kUnbounded - 1;

private:
  MaybeExpression addRepetition(int64_t precedingCount);

  RuleSet &rules;
  Expression separator;
};

} // namespace rlx::grammar
