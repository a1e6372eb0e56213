// Logic, shifts and bit fields, of integers and of predicates.
#include "test/Support/Emulator/Instructions/Table.h"

#include <algorithm>

namespace rlx::emulator {
namespace {

template <typename T>
constexpr U32 kWidth = sizeof(T) * 8;

template <typename T>
T shiftLeft(T value, U32 count) {
  return count < kWidth<T> ? value << count : 0;
}

template <typename T>
T shiftRight(T value, U32 count) {
  if constexpr (std::is_signed_v<T>)
    return value >> std::min(count, kWidth<T> - 1);
  else
    return count < kWidth<T> ? value >> count : 0;
}

template <typename T>
T getLowBitMask(U32 count) {
  return shiftLeft<T>(1, count) - 1;
}

template <typename T>
T extractField(T value, U32 position, U32 length) {
  using Bits = std::make_unsigned_t<T>;
  const Bits field = shiftRight(value, position) & getLowBitMask<Bits>(length);
  if (std::is_unsigned_v<T> || length == 0 || length >= kWidth<T>)
    return field;
  return field >> (length - 1) ? field | ~getLowBitMask<Bits>(length) : field;
}

template <typename T>
void addLogic(Table &table) {
  using Signed = std::make_signed_t<T>;
  const std::string type = getBitSuffix<T>();
  table.add("and" + type, [](T a, T b) -> T { return a & b; });
  table.add("or" + type, [](T a, T b) -> T { return a | b; });
  table.add("xor" + type, [](T a, T b) -> T { return a ^ b; });
  table.add("not" + type, [](T a) -> T { return ~a; });
  table.add("cnot" + type, [](T a) -> T { return !a; });
  table.add("shl" + type, [](T a, U32 n) { return shiftLeft(a, n); });
  table.add("shr.[bu]" + type.substr(2),
            [](T a, U32 n) { return shiftRight(a, n); });
  table.add("shr" + getIntegerSuffix<Signed>(),
            [](Signed a, U32 n) { return shiftRight(a, n); });
}

template <typename T>
void addFields(Table &table) {
  using Signed = std::make_signed_t<T>;
  const std::string type = getBitSuffix<T>();
  table.add("clz" + type, [](T a) { return std::countl_zero(a); });
  table.add("popc" + type, [](T a) { return std::popcount(a); });
  table.add("bfind" + getIntegerSuffix<T>(),
            [](T a) -> U32 { return std::bit_width(a) - 1; });
  table.add("brev" + type, [](T a) {
    T result = 0;
    for (U32 bit = 0; bit < kWidth<T>; ++bit)
      result = result << 1 | (a >> bit & 1);
    return result;
  });
  table.add("bfe" + getIntegerSuffix<T>(), [](T a, U8 bitOffset, U8 length) {
    return extractField(a, bitOffset, length);
  });
  table.add("bfe" + getIntegerSuffix<Signed>(),
            [](Signed a, U8 bitOffset, U8 length) {
              return extractField(a, bitOffset, length);
            });
  table.add("bfi" + type, [](T field, T into, U8 bitOffset, U8 length) -> T {
    const T mask = shiftLeft(getLowBitMask<T>(length), bitOffset);
    return (into & ~mask) | (shiftLeft(field, bitOffset) & mask);
  });
}

U32 lookUpBits(U32 a, U32 b, U32 c, U32 truthTable) {
  U32 result = 0;
#pragma GCC unroll 8
  for (U32 row = 0; row < 8; ++row)
    result |= -(truthTable >> row & 1) & (row & 4 ? a : ~a) &
              (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return result;
}

U32 permuteBytes(U32 a, U32 b, U32 selectors) {
  U32 result = 0;
#pragma GCC unroll 4
  for (U32 i = 0; i < 4; ++i) {
    const U32 selector = selectors >> (4 * i);
    const U32 byte = (selector & 4 ? b : a) >> (selector & 3) * 8 & 0xFF;
    result |= (selector & 8 ? (byte >> 7) * 0xFF : byte) << (8 * i);
  }
  return result;
}

U64 joinWords(U32 low, U32 high) { return low | U64{high} << 32; }

} // namespace

void addBitInstructions(Table &table) {
  addLogic<U16>(table);
  addLogic<U32>(table);
  addLogic<U64>(table);
  addFields<U32>(table);
  addFields<U64>(table);
  table.add("and.pred", [](bool a, bool b) { return a && b; });
  table.add("or.pred", [](bool a, bool b) { return a || b; });
  table.add("xor.pred", [](bool a, bool b) { return a != b; });
  table.add("not.pred", [](bool a) { return !a; });
  table.add("lop3.b32", [](U32 a, U32 b, U32 c, U32 truthTable) {
    return lookUpBits(a, b, c, truthTable);
  });
  table.add("prmt.b32",
            [](U32 a, U32 b, U32 c) { return permuteBytes(a, b, c); });
  table.add("shf.l.wrap.b32", [](U32 a, U32 b, U32 n) -> U32 {
    return joinWords(a, b) << (n & 31) >> 32;
  });
  table.add("shf.l.clamp.b32", [](U32 a, U32 b, U32 n) -> U32 {
    return joinWords(a, b) << std::min(n, 32U) >> 32;
  });
  table.add("shf.r.wrap.b32", [](U32 a, U32 b, U32 n) -> U32 {
    return joinWords(a, b) >> (n & 31);
  });
  table.add("shf.r.clamp.b32", [](U32 a, U32 b, U32 n) -> U32 {
    return joinWords(a, b) >> std::min(n, 32U);
  });
}

} // namespace rlx::emulator
