// Integer arithmetic.
#include "test/Support/Emulator/Instructions/Table.h"

#include <algorithm>

namespace rlx::emulator {
namespace {

/// Arithmetic that wraps is done unsigned, and is then the same for both signs.
template <typename T>
void addWrapping(Table &table) {
  const std::string type = ".[su]" + std::to_string(sizeof(T) * 8);
  table.add("add" + type, [](T a, T b) -> T { return a + b; });
  table.add("sub" + type, [](T a, T b) -> T { return a - b; });
  table.add("neg" + type, [](T a) -> T { return -a; });
  table.add("mul.lo" + type, [](T a, T b) -> T { return 1U * a * b; });
  table.add("mad.lo" + type, [](T a, T b, T c) -> T { return 1U * a * b + c; });
}

template <typename T, typename Wide>
void addSignDependent(Table &table) {
  using Bits = std::make_unsigned_t<T>;
  constexpr int kBits = sizeof(T) * 8;
  const std::string type = getIntegerSuffix<T>();
  table.add("min" + type, [](T a, T b) -> T { return a < b ? a : b; });
  table.add("max" + type, [](T a, T b) -> T { return a > b ? a : b; });
  table.add("abs" + type, [](T a) -> T { return a > 0 ? a : -Bits(a); });
  table.add("mul.hi" + type,
            [](T a, T b) -> T { return Wide{a} * b >> kBits; });
  table.add("mad.hi" + type,
            [](T a, T b, T c) -> T { return (Wide{a} * b >> kBits) + c; });
  // A GPU does not trap on division by zero, nor on overflow.
  table.add("div" + type, [](T a, T b) -> T { return b ? Wide{a} / b : -1; });
  table.add("rem" + type, [](T a, T b) -> T { return b ? Wide{a} % b : -1; });
  if constexpr (kBits < 64) {
    using WideBits = std::make_unsigned_t<Wide>;
    table.add("mul.wide" + type, [](T a, T b) -> Wide { return Wide{a} * b; });
    table.add("mad.wide" + type,
              [](T a, T b, WideBits c) -> WideBits { return Wide{a} * b + c; });
  }
}

template <typename T>
U32 extractElement(U32 packed, unsigned index) {
  return static_cast<U32>(+static_cast<T>(packed >> (index * sizeof(T) * 8)));
}

template <typename A, typename B>
void addDotProducts(Table &table, const std::string &types) {
  using A16 = std::conditional_t<std::is_signed_v<A>, S16, U16>;
  table.add("dp4a" + types, [](U32 a, U32 b, U32 sum) {
    for (unsigned i = 0; i < 4; ++i)
      sum += extractElement<A>(a, i) * extractElement<B>(b, i);
    return sum;
  });
  table.add("dp2a.lo" + types, [](U32 a, U32 b, U32 sum) {
    return sum + extractElement<A16>(a, 0) * extractElement<B>(b, 0) +
           extractElement<A16>(a, 1) * extractElement<B>(b, 1);
  });
  table.add("dp2a.hi" + types, [](U32 a, U32 b, U32 sum) {
    return sum + extractElement<A16>(a, 0) * extractElement<B>(b, 2) +
           extractElement<A16>(a, 1) * extractElement<B>(b, 3);
  });
}

/// sm_90's arithmetic on pairs of 16-bit integers.
template <typename T, typename Function>
void addPacked(Table &table, const std::string &name, Function) {
  table.add(name + getIntegerSuffix<T>() + "x2", [](U32 a, U32 b) -> U32 {
    return U16(Function{}(T(a), T(b))) | U32(Function{}(T(a >> 16), T(b >> 16)))
                                             << 16;
  });
}

template <typename T>
void addPackedArithmetic(Table &table) {
  addPacked<T>(table, "add", [](T a, T b) { return a + b; });
  addPacked<T>(table, "min", [](T a, T b) { return std::min(a, b); });
  addPacked<T>(table, "max", [](T a, T b) { return std::max(a, b); });
}

} // namespace

void addIntegerInstructions(Table &table) {
  addWrapping<U16>(table);
  addWrapping<U32>(table);
  addWrapping<U64>(table);
  addSignDependent<S16, S32>(table);
  addSignDependent<U16, U32>(table);
  addSignDependent<S32, S64>(table);
  addSignDependent<U32, U64>(table);
  addSignDependent<S64, __int128>(table);
  addSignDependent<U64, unsigned __int128>(table);
  addDotProducts<S8, S8>(table, ".s32.s32");
  addDotProducts<S8, U8>(table, ".s32.u32");
  addDotProducts<U8, S8>(table, ".u32.s32");
  addDotProducts<U8, U8>(table, ".u32.u32");
  addPackedArithmetic<S16>(table);
  addPackedArithmetic<U16>(table);
  table.add("min.relu.s32",
            [](S32 a, S32 b) { return std::max(std::min(a, b), 0); });
  table.add("max.relu.s32", [](S32 a, S32 b) { return std::max({a, b, 0}); });
}

} // namespace rlx::emulator
