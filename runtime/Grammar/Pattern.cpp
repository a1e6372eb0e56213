#include "runtime/Grammar/Pattern.h"

#include "runtime/Support/Error.h"

#include <algorithm>

namespace rlx::grammar {
namespace {

using Ranges = std::vector<CharacterSet::Range>;

constexpr size_t kMaxPatternBytes = 64 << 10;
constexpr int kMaxGroupDepth = 32;

Pattern makeSetPattern(CharacterSet set) {
  return {.kind = Pattern::Set, .set = std::move(set)};
}

/// What '.' matches.
CharacterSet getLineCharacters() { return ~CharacterSet(U"\n\r\u2028\u2029"); }

class PatternParser {
public:
  explicit PatternParser(std::u32string_view source) : rest(source) {}

  Pattern parse() {
    Pattern pattern = parseChoice(0);
    if (!rest.empty())
      fail("it has an unmatched ')'");
    return pattern;
  }

private:
  bool skip(std::u32string_view literal) {
    const bool isFound = rest.starts_with(literal);
    if (isFound)
      rest.remove_prefix(literal.size());
    return isFound;
  }
  char32_t read() {
    if (rest.empty())
      fail("it ends inside a group, a class or an escape sequence");
    return std::exchange(rest, rest.substr(1))[0];
  }

  /// Up to `maxDigitCount` digits. Saturates below `kUnbounded`.
  std::optional<int64_t> readNumber(size_t base, size_t maxDigitCount = 32) {
    std::optional<int64_t> number;
    for (; maxDigitCount > 0 && !rest.empty() && rest[0] < 0x80;
         --maxDigitCount) {
      const size_t digit = std::string_view("0123456789abcdef", base)
                               .find(char(std::tolower(int(rest[0]))));
      if (digit >= base)
        break;
      number = std::min<int64_t>(number.value_or(0) * base + digit,
                                 CountRange::kUnbounded - 1);
      read();
    }
    return number;
  }

  char32_t readHexEscape(size_t digitCount) {
    const bool hasBraces = skip(U"{");
    const size_t sizeBefore = rest.size();
    const auto value = readNumber(16, hasBraces ? 6 : digitCount);
    if (!value || *value > CharacterSet::kMaxCodePoint ||
        !(hasBraces ? skip(U"}") : sizeBefore - rest.size() == digitCount))
      fail("it has an invalid \\x or \\u sequence");
    if (*value >= 0xd800 && *value < 0xdc00 &&
        (rest.starts_with(U"\\ud") || rest.starts_with(U"\\uD"))) {
      const std::u32string_view saved = std::exchange(rest, rest.substr(2));
      if (const int64_t low = readNumber(16, 4).value_or(0); low >= 0xdc00)
        return 0x10000 + ((*value - 0xd800) << 10) + (low - 0xdc00);
      rest = saved;
    }
    return *value;
  }

  /// After the backslash. `isNegated` says that the result will be excluded.
  CharacterSet parseEscape(bool isNegated) {
    const char32_t letter = read();
    if (std::u32string_view(U"dDwWsS").contains(letter)) {
      const bool isComplement = letter < 'a';
      Ranges ranges = {{'0', '9'}};
      if ((letter | 0x20) == 'w')
        ranges.append_range(Ranges{{'A', 'Z'}, {'_', '_'}, {'a', 'z'}});
      else if ((letter | 0x20) == 's')
        ranges = {{'\t', '\r'}, {' ', ' '}};
      CharacterSet set(ranges);
      // Dialects disagree on these, so neither \s nor \S generates them.
      if ((letter | 0x20) == 's' && isComplement != isNegated)
        set =
            set | CharacterSet(Ranges{{0x1c, 0x1f}, {0x2000, 0x200a}}) |
            CharacterSet(U"\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff");
      return isComplement ? ~set : set;
    }
    char32_t codePoint = letter;
    if (const size_t index = std::u32string_view(U"tnvfr").find(letter);
        index != std::u32string_view::npos)
      codePoint = '\t' + index;
    else if (letter == 'x' || letter == 'u')
      codePoint = readHexEscape(letter == 'x' ? 2 : 4);
    else if (letter == '0' && !readNumber(10))
      codePoint = 0;
    else if (letter < 0x80 && std::isalnum(int(letter)))
      fail("\\{} is not supported", char(letter));
    return CharacterSet(Ranges{{codePoint, codePoint}});
  }

  CharacterSet parseClassMember(bool isNegated) {
    const char32_t codePoint = read();
    return codePoint == '\\' ? parseEscape(isNegated)
                             : CharacterSet(Ranges{{codePoint, codePoint}});
  }

  CharacterSet parseClass() {
    const bool isNegated = skip(U"^");
    Ranges ranges;
    while (!skip(U"]")) {
      Ranges member = parseClassMember(isNegated).getRanges();
      if (member[0].first == member.back().last && !rest.starts_with(U"-]") &&
          skip(U"-")) {
        const Ranges end = parseClassMember(isNegated).getRanges();
        if (end[0].first != end.back().last || end[0].first < member[0].first)
          fail("it has an invalid range of characters");
        member[0].last = end[0].first;
      }
      ranges.append_range(member);
    }
    return isNegated ? ~CharacterSet(ranges) : CharacterSet(ranges);
  }

  Pattern parseGroup(int depth) {
    if (depth >= kMaxGroupDepth)
      fail("its groups nest more than {} deep", kMaxGroupDepth);
    if (skip(U"?=") || skip(U"?!") || skip(U"?<=") || skip(U"?<!"))
      fail("lookahead and lookbehind are not supported");
    if (skip(U"?<") || skip(U"?P<"))
      while (read() != '>')
        ;
    else if (!skip(U"?:") && skip(U"?"))
      fail("flags are not supported");
    Pattern group = parseChoice(depth + 1);
    read();
    return group;
  }

  Pattern parseAtom(int depth) {
    if (parseQuantifier())
      fail("a quantifier has nothing to repeat");
    if (skip(U"^") || skip(U"\\A"))
      return {Pattern::StartAnchor};
    if (skip(U"$") || skip(U"\\Z") || skip(U"\\z"))
      return {Pattern::EndAnchor};
    if (skip(U"("))
      return parseGroup(depth);
    return makeSetPattern(skip(U"[")   ? parseClass()
                          : skip(U".") ? getLineCharacters()
                                       : parseClassMember(false));
  }

  std::optional<CountRange> parseQuantifier() {
    if (skip(U"*"))
      return CountRange{};
    if (skip(U"+"))
      return CountRange{1};
    if (skip(U"?"))
      return CountRange{0, 1};
    const std::u32string_view saved = rest;
    if (!skip(U"{"))
      return std::nullopt;
    const std::optional<int64_t> min = readNumber(10);
    const std::optional<int64_t> max = skip(U",") ? readNumber(10) : min;
    if (!(min || max) || !skip(U"}")) {
      rest = saved;
      return std::nullopt;
    }
    const CountRange count{min.value_or(0),
                           max.value_or(CountRange::kUnbounded)};
    if (count.min > count.max)
      fail("{{{},{}}} is an empty range", count.min, count.max);
    return count;
  }

  Pattern parseChoice(int depth) {
    Pattern choice{Pattern::Choice};
    do {
      Pattern &sequence = choice.children.emplace_back();
      while (!rest.empty() && rest[0] != '|' && rest[0] != ')') {
        Pattern atom = parseAtom(depth);
        if (const std::optional<CountRange> count = parseQuantifier()) {
          // Laziness does not change what matches.
          skip(U"?");
          atom = {.kind = Pattern::Repeat,
                  .children = {std::move(atom)},
                  .count = *count};
        }
        sequence.children.push_back(std::move(atom));
      }
    } while (skip(U"|"));
    return choice;
  }

  std::u32string_view rest;
};

bool containsAnchor(const Pattern &pattern, Pattern::Kind anchor) {
  return pattern.kind == anchor ||
         std::ranges::any_of(pattern.children, [&](const Pattern &child) {
           return containsAnchor(child, anchor);
         });
}

/// Removes `anchor` from that side of each alternative of `choice`, and puts
/// `padding` there if the alternative has none.
void resolveAnchors(Pattern &choice, Pattern::Kind anchor,
                    const std::optional<Pattern> &padding) {
  const bool isStart = anchor == Pattern::StartAnchor;
  for (Pattern &sequence : choice.children) {
    std::vector<Pattern> &atoms = sequence.children;
    Pattern *edge = atoms.empty() ? nullptr
                    : isStart     ? &atoms.front()
                                  : &atoms.back();
    if (edge && edge->kind == anchor)
      atoms.erase(atoms.begin() + (edge - atoms.data()));
    else if (edge && edge->kind == Pattern::Choice &&
             containsAnchor(*edge, anchor))
      resolveAnchors(*edge, anchor, padding);
    else if (padding)
      atoms.insert(isStart ? atoms.begin() : atoms.end(), *padding);
  }
}

} // namespace

Pattern parsePattern(std::string_view source, MatchMode mode) {
  if (source.size() > kMaxPatternBytes)
    fail("it exceeds {} KiB", kMaxPatternBytes >> 10);
  Pattern pattern = PatternParser(decodeUtf8(source)).parse();
  std::optional<Pattern> padding;
  if (mode == MatchMode::Search)
    padding = Pattern{Pattern::Repeat, {makeSetPattern(~CharacterSet())}};
  for (const Pattern::Kind anchor :
       {Pattern::StartAnchor, Pattern::EndAnchor}) {
    resolveAnchors(pattern, anchor, padding);
    if (containsAnchor(pattern, anchor))
      fail("'^' and '$' are supported only at its ends");
  }
  return pattern;
}

} // namespace rlx::grammar
