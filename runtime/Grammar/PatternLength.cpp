#include "runtime/Grammar/Pattern.h"

#include <algorithm>
#include <cmath>

namespace rlx::grammar {
namespace {

constexpr int64_t kUnbounded = CountRange::kUnbounded;

/// The lengths of the shortest and the longest match.
CountRange measureLength(const Pattern &pattern) {
  if (pattern.kind == Pattern::Set)
    return {1, 1};
  const bool isChoice = pattern.kind == Pattern::Choice;
  CountRange total{isChoice ? kUnbounded : 0, 0};
  for (const Pattern &child : pattern.children) {
    const auto [min, max] = measureLength(child);
    if (isChoice)
      total = {std::min(total.min, min), std::max(total.max, max)};
    else if (pattern.kind == Pattern::Repeat)
      total = {min * pattern.count.min, max * pattern.count.max};
    else
      total = {total.min + min, total.max + max};
  }
  return {std::min(total.min, kUnbounded), std::min(total.max, kUnbounded)};
}

int64_t divideRoundingUp(int64_t dividend, int64_t divisor) {
  return (dividend + divisor - 1) / divisor;
}

bool restrictRepeat(Pattern &pattern, CountRange length) {
  CountRange &count = pattern.count;
  const CountRange item = measureLength(pattern.children[0]);
  if (length.min > 0)
    count.min = std::max(count.min, divideRoundingUp(length.min, item.max));
  CountRange itemLength{count.min > 0 ? divideRoundingUp(length.min, count.min)
                                      : 0};
  if (length.isBounded()) {
    // The square root balances the count against each item's length.
    const int64_t maxItemLength = std::clamp<int64_t>(
        std::sqrt(length.max), 1, std::max<int64_t>(item.max, 1));
    const int64_t step = std::max({maxItemLength, item.min, itemLength.min});
    count.max = std::min(count.max, std::max(length.max / step, count.min));
    itemLength.max = length.max / std::max<int64_t>(count.max, 1);
  }
  return count.min <= count.max &&
         (count.max == 0 || restrictLength(pattern.children[0], itemLength));
}

bool restrictSequence(Pattern &pattern, CountRange length) {
  std::vector<CountRange> lengths;
  int64_t shortest = 0;
  for (const Pattern &child : pattern.children)
    shortest += lengths.emplace_back(measureLength(child)).min;
  // The first parts that can grow make up the minimum.
  for (CountRange &part : lengths) {
    const int64_t growth =
        std::clamp<int64_t>(length.min - shortest, 0, part.max - part.min);
    part.min += growth;
    shortest += growth;
  }
  if (length.isBounded()) {
    // The parts share the rest equally, unless they need less.
    std::vector<CountRange *> parts;
    for (CountRange &part : lengths)
      parts.push_back(&part);
    std::ranges::stable_sort(
        parts, {}, [](CountRange *part) { return part->max - part->min; });
    int64_t slack = length.max - shortest;
    for (int64_t remainingCount = std::ssize(parts); CountRange *part : parts) {
      part->max = std::min(part->max, part->min + slack / remainingCount--);
      slack -= part->max - part->min;
    }
  }
  for (size_t index = 0; index < lengths.size(); ++index)
    if (!restrictLength(pattern.children[index], lengths[index]))
      return false;
  return true;
}

} // namespace

bool restrictLength(Pattern &pattern, CountRange length) {
  const auto [min, max] = measureLength(pattern);
  if (min >= length.min && max <= length.max)
    return true;
  if (length.min > length.max || min > length.max || max < length.min)
    return false;
  if (pattern.kind == Pattern::Repeat)
    return restrictRepeat(pattern, length);
  if (pattern.kind == Pattern::Sequence)
    return restrictSequence(pattern, length);
  std::vector<Pattern> alternatives;
  for (Pattern &child : pattern.children)
    if (restrictLength(child, length))
      alternatives.push_back(std::move(child));
  pattern.children = std::move(alternatives);
  return !pattern.children.empty();
}

} // namespace rlx::grammar
