#pragma once

#include "runtime/Grammar/Ebnf.h"
#include "runtime/Support/Json.h"

namespace rlx::grammar {

struct NumberBound {
  Json value;
  bool isLower;
  bool isExclusive;
};

struct NumberConstraints {
  std::vector<NumberBound> bounds;
  /// Null, or a positive number.
  Json multipleOf;
};

/// JSON numbers of at most 19 digits before the point. Those that have
/// constraints have no exponent. Throws `Error` if `multipleOf` would take too
/// many rules.
MaybeExpression addNumber(RuleSet &rules, const NumberConstraints &constraints,
                          bool isInteger);

} // namespace rlx::grammar
