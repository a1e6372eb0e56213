// setp and selp.
#include "test/Support/Emulator/Instructions/Halves.h"
#include "test/Support/Emulator/Instructions/Table.h"

namespace rlx::emulator {
namespace {

/// A comparison is the set of outcomes for which it holds.
enum Outcome : U8 { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

U32 getOutcomes(const Statement &statement) {
  // Each name's index is its set.
  constexpr std::array kNames{"",    "lt",  "eq",  "le",  "gt",
                              "ne",  "ge",  "num", "nan", "ltu",
                              "equ", "leu", "gtu", "neu", "geu"};
  constexpr std::array kUnsignedNames{"", "lo", "", "ls", "hi", "", "hs"};
  for (U32 set = 1; set < kNames.size(); ++set)
    if (statement.has(kNames[set]) ||
        (set < kUnsignedNames.size() && statement.has(kUnsignedNames[set])))
      return set;
  statement.reject("has no known comparison");
}

template <typename T>
bool evaluateComparison(T a, T b, U32 outcomes) {
  const U32 outcome =
      (a < b ? kLess : 0) | (a == b ? kEqual : 0) | (a > b ? kGreater : 0);
  return (outcome ? outcome : U32{kUnordered}) & outcomes;
}

/// `compare` gives the first result. A second is the opposite or, for a pair of
/// halves, `compareHigh`.
void addSetp(Table &table, const std::string &suffix, Handler compare,
             Handler compareHigh = nullptr) {
  table.addDecoder("setp.+([a-z])" + suffix, [=](Statement &statement) {
    const auto results = statement.getOperands(0);
    statement.getSlots(results.size() + 2);
    U32 outcomes = getOutcomes(statement);
    Handler handler = compare;
    for (const Operand &result : results) {
      statement.emit(handler,
                     {result.slot, statement.at(1).slot, statement.at(2).slot,
                      statement.kernel.getConstantSlot(outcomes)});
      if (compareHigh)
        handler = compareHigh;
      else
        outcomes = ~outcomes;
    }
  });
}

template <typename T>
void addNative(Table &table, const std::string &suffix) {
  addSetp(table, suffix, makeLanewiseHandler([](T a, T b, U32 set) {
            return evaluateComparison(a, b, set);
          }));
}

template <typename Format, int Shift>
Handler compareHalves() {
  return makeLanewiseHandler([](U32 a, U32 b, U32 set) {
    return evaluateComparison(Format::widen(a >> Shift),
                              Format::widen(b >> Shift), set);
  });
}

template <typename Format>
void addHalves(Table &table) {
  const std::string suffix = Format::kSuffix;
  addSetp(table, suffix, compareHalves<Format, 0>());
  addSetp(table, suffix + "x2", compareHalves<Format, 0>(),
          compareHalves<Format, 16>());
}

} // namespace

void addCompareInstructions(Table &table) {
  addNative<S16>(table, ".s16");
  addNative<S32>(table, ".s32");
  addNative<S64>(table, ".s64");
  addNative<U16>(table, ".[bu]16");
  addNative<U32>(table, ".[bu]32");
  addNative<U64>(table, ".[bu]64");
  addNative<float>(table, ".f32");
  addNative<double>(table, ".f64");
  addHalves<Half>(table);
  addHalves<BFloat16>(table);
  addSetp(table, ".ftz.f32", makeLanewiseHandler([](float a, float b, U32 set) {
            return evaluateComparison(flushToZero(a), flushToZero(b), set);
          }));
  table.add("selp.[bsuf]@(16|32)",
            [](U32 a, U32 b, bool first) { return first ? a : b; });
  table.add("selp.[bsuf]64",
            [](U64 a, U64 b, bool first) { return first ? a : b; });
}

} // namespace rlx::emulator
