// A number is a fixed-point integer, written a digit at a time. The state after
// each digit is the interval and the remainder that the other digits must have.
#include "runtime/Grammar/NumberRules.h"

#include "runtime/Support/Error.h"

#include <cfloat>
#include <charconv>
#include <cmath>

namespace rlx::grammar {
namespace {

using Fixed = __int128;

constexpr int kMaxIntegerDigitCount = 19;
constexpr int kMaxFractionDigitCount = 18;
constexpr int kDefaultFractionDigitCount = 9;
constexpr size_t kMaxStateCount = 4096;

Fixed getPowerOfTen(int exponent) {
  return exponent == 0 ? 1 : 10 * getPowerOfTen(exponent - 1);
}

/// The shortest decimal that identifies `number`, without an exponent.
std::string printDecimal(const Json &number) {
  if (number.is_number_integer())
    return toCompactJson(number);
  std::array<char, 400> buffer;
  return {buffer.data(),
          std::to_chars(buffer.data(), buffer.data() + buffer.size(),
                        number.get<double>(), std::chars_format::fixed)
              .ptr};
}

int countFractionDigits(const Json &number) {
  const std::string text = printDecimal(number);
  return text.contains('.') ? text.size() - text.find('.') - 1 : 0;
}

/// `number` times 10^`scale`. It saturates outside the generated range.
Fixed convertToFixed(const Json &number, int scale, bool roundsUp) {
  const std::string text = printDecimal(number);
  const bool isNegative = text.starts_with('-');
  const size_t point = std::min(text.find('.'), text.size());
  const Fixed limit = getPowerOfTen(kMaxIntegerDigitCount + scale);
  Fixed magnitude = 0;
  for (size_t index = isNegative; index <= point + scale; ++index)
    if (index != point)
      magnitude = std::min(magnitude * 10 +
                               (index < text.size() ? text[index] - '0' : 0),
                           limit);
  magnitude += countFractionDigits(number) > scale && roundsUp != isNegative;
  return isNegative ? -magnitude : magnitude;
}

class DigitRules {
public:
  DigitRules(RuleSet &rules, int scale, Fixed modulus)
      : rules(rules), scale(scale), modulus(modulus) {}

  /// The multiples of `modulus` from `min` to `max`, which are not negative.
  MaybeExpression addMagnitude(Fixed min, Fixed max) {
    std::vector<Expression> alternatives;
    // Consecutive lengths at which every number matches become one repetition.
    std::optional<CountRange> freeLengths;
    for (int length = 1; length <= kMaxIntegerDigitCount; ++length) {
      const Fixed last = getPowerOfTen(length + scale) - 1;
      const Fixed first = length == 1 ? 0 : (last + 1) / 10;
      if (modulus == 1 && length > 1 && min <= first && last <= max)
        freeLengths = {freeLengths ? freeLengths->min : length, length};
      else if (const MaybeExpression digits =
                   addDigits(length + scale, std::max(min, first),
                             std::min(max, last), 0))
        alternatives.push_back(*digits);
    }
    if (freeLengths)
      alternatives.push_back(
          formatText("[1-9] {} {}", repeat("[0-9]", freeLengths->subtract(1)),
                     *addDigits(scale, 0, getPowerOfTen(scale) - 1, 0)));
    return joinAlternatives(alternatives);
  }

private:
  Fixed reduce(Fixed value) const {
    return (value % modulus + modulus) % modulus;
  }

  /// The last `count` digits, whose value is from `min` to `max` and has the
  /// `remainder`. A fraction may omit trailing zeros.
  MaybeExpression addDigits(int count, Fixed min, Fixed max, Fixed remainder) {
    if (min + reduce(remainder - min) > max)
      return std::nullopt;
    if (count == 0)
      return kEmptyString;
    const std::tuple state{count, min, max, remainder};
    if (const auto found = states.find(state); found != states.end())
      return found->second;
    if (states.size() > kMaxStateCount)
      fail("it takes more than {} rules", kMaxStateCount);
    const Fixed unit = getPowerOfTen(count - 1);
    std::map<Expression, std::string> digitsBySuffix;
    for (int digit = 0; digit < 10; ++digit)
      if (const MaybeExpression suffix =
              addDigits(count - 1, std::max<Fixed>(min - digit * unit, 0),
                        std::min(max - digit * unit, unit - 1),
                        reduce(remainder - digit * unit)))
        digitsBySuffix[*suffix] += char('0' + digit);
    std::vector<Expression> alternatives;
    if (count <= scale && min == 0 && remainder == 0)
      alternatives.push_back(kEmptyString);
    for (const auto &[suffix, digits] : digitsBySuffix)
      alternatives.push_back(formatText(
          "{}[{}] {}", count == scale ? "\".\" " : "", digits, suffix));
    return states[state] = rules.addRule(*joinAlternatives(alternatives));
  }

  RuleSet &rules;
  /// The count of fraction digits.
  int scale;
  Fixed modulus;
  std::map<std::tuple<int, Fixed, Fixed, Fixed>, Expression> states;
};

/// The smallest multiple of `divisor` that has `scale` fraction digits.
Fixed getModulus(const Json &divisor, int scale) {
  const int exactScale = std::max(countFractionDigits(divisor), scale);
  if (exactScale > kMaxFractionDigitCount)
    fail("it has more than {} decimal places", kMaxFractionDigitCount);
  Fixed modulus = convertToFixed(divisor, exactScale, false);
  for (int digit = scale; digit < exactScale; ++digit)
    for (const int factor : {2, 5})
      modulus /= modulus % factor == 0 ? factor : 1;
  return modulus;
}

/// The nearest value that satisfies `bound`.
Fixed convertBound(const NumberBound &bound, int scale) {
  if (!bound.isExclusive)
    return convertToFixed(bound.value, scale, bound.isLower);
  const Fixed exact = convertToFixed(bound.value, scale, !bound.isLower) +
                      (bound.isLower ? 1 : -1);
  if (scale == 0)
    return exact;
  // It must still differ from the bound when it is read as a double.
  const double next = std::nextafter(bound.value.get<double>(),
                                     bound.isLower ? DBL_MAX : -DBL_MAX);
  const Fixed rounded = convertToFixed(next, scale, bound.isLower);
  return bound.isLower ? std::max(exact, rounded) : std::min(exact, rounded);
}

} // namespace

MaybeExpression addNumber(RuleSet &rules, const NumberConstraints &constraints,
                          bool isInteger) {
  const bool hasDivisor = !constraints.multipleOf.is_null();
  if (constraints.bounds.empty() && !hasDivisor)
    return rules.addRule(
        isInteger ? R"("0" | "-"? [1-9] [0-9]{0,17})"
                  : R"("-"? ("0" | [1-9] [0-9]{0,17}) ("." [0-9]{1,18})?)"
                    R"( ([eE] [-+]? [0-9] [0-9]?)?)");
  int scale = kDefaultFractionDigitCount;
  // Without a bound that needs more, numbers fit in 64 bits.
  int integerDigitCount = kMaxIntegerDigitCount - 1;
  for (const NumberBound &bound : constraints.bounds) {
    scale = std::max(scale, countFractionDigits(bound.value) + 1);
    if (std::abs(bound.value.get<double>()) >= 1e17)
      integerDigitCount = kMaxIntegerDigitCount;
  }
  if (hasDivisor)
    scale = countFractionDigits(constraints.multipleOf);
  scale = isInteger ? 0 : std::min(scale, kMaxFractionDigitCount);

  Fixed max = getPowerOfTen(integerDigitCount + scale) - 1, min = -max;
  for (const NumberBound &bound : constraints.bounds)
    if (bound.isLower)
      min = std::max(min, convertBound(bound, scale));
    else
      max = std::min(max, convertBound(bound, scale));
  DigitRules digits(rules, scale,
                    hasDivisor ? getModulus(constraints.multipleOf, scale) : 1);
  std::vector<Expression> alternatives;
  if (const auto positive = digits.addMagnitude(std::max<Fixed>(min, 0), max))
    alternatives.push_back(*positive);
  if (const auto negative = digits.addMagnitude(std::max<Fixed>(-max, 1), -min))
    alternatives.push_back("\"-\" " + *negative);
  return joinAlternatives(alternatives);
}

} // namespace rlx::grammar
