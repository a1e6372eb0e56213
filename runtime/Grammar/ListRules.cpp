#include "runtime/Grammar/ListRules.h"

#include <algorithm>

namespace rlx::grammar {

bool ListRules::allowsEmpty() const {
  return count.min == 0 &&
         !std::ranges::contains(members, Required, &Member::presence);
}

/// One or more of `repeatedMember`, after `precedingCount` members.
MaybeExpression ListRules::addRepetition(int64_t precedingCount) {
  const CountRange rest = count.subtract(precedingCount);
  if (!repeatedMember || rest.max == 0 ||
      rest.min > std::min(rest.max, maxMandatoryRepeatCount))
    return std::nullopt;
  const Expression next = rules.addRule(separator + " " + *repeatedMember);
  return rules.addRule(*repeatedMember + " " + repeat(next, rest.subtract(1)));
}

MaybeExpression ListRules::addNonEmpty() {
  // Without a maximum, all counts from the minimum up behave alike.
  const int64_t lastCount = std::min<int64_t>(
      count.isBounded() ? count.max : std::max<int64_t>(count.min, 1),
      members.size());
  // By the count of members so far: one or more members from `index` on.
  std::vector<MaybeExpression> suffixes;
  for (int64_t preceding = 0; preceding <= lastCount; ++preceding)
    suffixes.push_back(addRepetition(preceding));
  bool hasRequiredAfter = false;
  for (int64_t index = std::ssize(members) - 1; index >= 0; --index) {
    const Member &member = members[index];
    for (int64_t preceding = 0; preceding <= std::min(index, lastCount);
         ++preceding) {
      std::vector<Expression> continuations, alternatives;
      if (!hasRequiredAfter && preceding + 1 >= count.min)
        continuations.push_back(kEmptyString);
      if (const auto &rest = suffixes[std::min(preceding + 1, lastCount)])
        continuations.push_back(separator + " " + *rest);
      if (!continuations.empty() && preceding < count.max)
        alternatives.push_back(member.expression + " " +
                               *joinAlternatives(continuations));
      if (member.presence == Optional && suffixes[preceding])
        alternatives.push_back(*suffixes[preceding]);
      suffixes[preceding] =
          joinAlternatives(alternatives).transform([&](const Expression &body) {
            return rules.addRule(body);
          });
    }
    hasRequiredAfter |= member.presence == Required;
  }
  return suffixes[0];
}

} // namespace rlx::grammar
