// cvt. The forms that kernels use most have dedicated handlers, which
// vectorise. The others convert each lane through a type that holds any value.
#include "test/Support/Emulator/Instructions/Halves.h"
#include "test/Support/Emulator/Instructions/Table.h"

#include <algorithm>
#include <limits>

namespace rlx::emulator {
namespace {

using Exact = long double;
static_assert(std::numeric_limits<Exact>::digits >= 64);

struct Conversion {
  char toKind, fromKind;
  U8 toBits, fromBits;
  /// The letter after the r: n, z, m or p.
  char rounding;
  bool isIntegral : 1, hasFtz : 1, hasSat : 1, hasSatFinite : 1, hasRelu : 1;
  U16 unused;
};

bool isFloat(char kind) { return kind == 'f' || kind == 'h'; }

Exact decode(U64 bits, char kind, unsigned width) {
  const unsigned spare = 64 - width;
  if (kind == 's')
    return static_cast<S64>(bits << spare) >> spare;
  if (kind == 'u')
    return bits << spare >> spare;
  if (width == 16)
    return kind == 'h' ? BFloat16::widen(bits) : Half::widen(bits);
  return width == 32 ? std::bit_cast<float>(static_cast<U32>(bits))
                     : std::bit_cast<double>(bits);
}

Exact roundToInteger(Exact value, char rounding) {
  switch (rounding) {
  case 'z':
    return std::trunc(value);
  case 'm':
    return std::floor(value);
  case 'p':
    return std::ceil(value);
  default:
    return std::nearbyint(value);
  }
}

/// The value of the result's format that `value` rounds to.
Exact roundToFormat(Exact value, const Conversion &conversion) {
  const auto [digits, maxExponent] =
      conversion.toKind == 'h'  ? std::pair{8, 127}
      : conversion.toBits == 16 ? std::pair{11, 15}
      : conversion.toBits == 32 ? std::pair{24, 127}
                                : std::pair{53, 1023};
  const Exact maxValue =
      std::ldexp(2 - std::ldexp(Exact{1}, 1 - digits), maxExponent);
  if (conversion.hasSatFinite)
    value = std::clamp(value, -maxValue, maxValue);
  if (value == 0 || !std::isfinite(value))
    return value;
  const int unit = std::max(std::ilogb(value), 1 - maxExponent) - digits + 1;
  value = std::ldexp(
      roundToInteger(std::ldexp(value, -unit), conversion.rounding), unit);
  if (std::abs(value) <= maxValue)
    return value;
  const bool roundsTowardZero = conversion.rounding == 'z' ||
                                conversion.rounding == (value > 0 ? 'm' : 'p');
  return std::copysign(roundsTowardZero ? maxValue : Exact{INFINITY}, value);
}

U64 encodeFloat(Exact value, const Conversion &conversion) {
  if (conversion.hasSat)
    value = saturate(value);
  if (conversion.hasRelu && value < 0)
    value = 0;
  value = roundToFormat(value, conversion);
  if (conversion.toBits == 64)
    return std::bit_cast<U64>(static_cast<double>(value));
  const auto single = static_cast<float>(value);
  if (conversion.toBits == 32)
    return std::bit_cast<U32>(conversion.hasFtz ? flushToZero(single) : single);
  return conversion.toKind == 'h' ? BFloat16::narrow(single)
                                  : Half::narrow(single);
}

U64 encodeInteger(Exact value, const Conversion &conversion) {
  if (std::isnan(value))
    return conversion.toBits == 64 || conversion.fromBits == 64
               ? U64{1} << (conversion.toBits - 1)
               : 0;
  const bool isSigned = conversion.toKind == 's';
  const Exact limit = std::ldexp(Exact{1}, conversion.toBits - isSigned);
  value = std::clamp(value, isSigned ? -limit : 0, limit - 1);
  return isSigned ? static_cast<S64>(value) : static_cast<U64>(value);
}

U64 convert(U64 bits, U64 packed) {
  const auto conversion = std::bit_cast<Conversion>(packed);
  Exact value = decode(bits, conversion.fromKind, conversion.fromBits);
  if (conversion.hasFtz && conversion.fromKind == 'f' &&
      conversion.fromBits == 32)
    value = flushToZero(static_cast<float>(value));
  if (conversion.isIntegral)
    value = roundToInteger(value, conversion.rounding);
  return isFloat(conversion.toKind) ? encodeFloat(value, conversion)
                                    : encodeInteger(value, conversion);
}

void emitGeneral(Statement &statement, Slot result, Type to, Slot source,
                 Type from) {
  Conversion conversion{to.kind, from.kind, U8(to.bits), U8(from.bits), 'n'};
  for (const std::string name : {"rn", "rz", "rm", "rp"}) {
    conversion.isIntegral |= statement.has(name + "i");
    if (statement.has(name) || statement.has(name + "i"))
      conversion.rounding = name[1];
  }
  conversion.hasFtz = statement.has("ftz");
  conversion.hasSat = statement.has("sat");
  conversion.hasSatFinite = statement.has("satfinite");
  conversion.hasRelu = statement.has("relu");
  statement.emit(
      to.bits == 64 ? makeLanewiseHandler([](U64 a, U64 conversion) {
        return convert(a, conversion);
      })
                    : makeLanewiseHandler([](U64 a, U64 conversion) -> U32 {
                        return convert(a, conversion);
                      }),
      {result, source,
       statement.kernel.getConstantSlot(std::bit_cast<U64>(conversion))});
}

void decodeGeneral(Statement &statement) {
  const auto types = statement.getTypes();
  const auto slots = statement.getSlots(2);
  emitGeneral(statement, slots[0], types[0], slots[1], types[1]);
  statement.extend(statement.at(0), types[0]);
}

void decodeGeneralPair(Statement &statement) {
  const Type to{statement.has("f16x2") ? 'f' : 'h', 16};
  const auto slots = statement.getSlots(3);
  const Slot halves = statement.kernel.addRows(2);
  emitGeneral(statement, halves, to, slots[2], {'f', 32});
  emitGeneral(statement, halves + 1, to, slots[1], {'f', 32});
  statement.emit(
      makeLanewiseHandler([](U16 a, U16 b) { return packHalves(a, b); }),
      {slots[0], halves, halves + 1});
}

template <typename To, typename From>
void addInteger(Table &table) {
  table.addDecoder("cvt" + getIntegerSuffix<To>() + getIntegerSuffix<From>(),
                   [](Statement &statement) {
                     statement.emit(makeLanewiseHandler([](From a) {
                                      return static_cast<To>(+a);
                                    }),
                                    statement.getSlots(2));
                     statement.extend(statement.at(0), statement.getTypes()[0]);
                   });
}

template <typename From>
void addFromInteger(Table &table) {
  [&]<typename... To>(To...) {
    (addInteger<To, From>(table), ...);
  }(S8{}, U8{}, S16{}, U16{}, S32{}, U32{}, S64{}, U64{});
  table.add("cvt.rn.f32" + getIntegerSuffix<From>(),
            [](From a) { return static_cast<float>(a); });
}

template <typename Format>
void addHalves(Table &table) {
  const std::string type = Format::kSuffix;
  table.add("cvt.f32" + type, [](U16 a) { return Format::widen(a); });
  table.add("cvt.rn" + type + ".f32",
            [](float a) { return Format::narrow(a); });
  table.add("cvt.rn" + type + "x2.f32", [](float high, float low) {
    return packHalves(Format::narrow(low), Format::narrow(high));
  });
}

S32 clampToInteger(float integral) {
  const bool fits = std::abs(integral) < 0x1p31F;
  const S32 limit = integral > 0 ? INT32_MAX : (integral < 0 ? INT32_MIN : 0);
  return fits ? static_cast<S32>(integral) : limit;
}

} // namespace

void addConvertInstructions(Table &table) {
  [&]<typename... From>(From...) {
    (addFromInteger<From>(table), ...);
  }(S8{}, U8{}, S16{}, U16{}, S32{}, U32{}, S64{}, U64{});
  addHalves<Half>(table);
  addHalves<BFloat16>(table);
  table.add("cvt.rni.f32.f32", [](float a) { return std::nearbyint(a); });
  table.add("cvt.rzi.f32.f32", [](float a) { return std::trunc(a); });
  table.add("cvt.rni.s32.f32",
            [](float a) { return clampToInteger(std::nearbyint(a)); });
  table.add("cvt.rzi.s32.f32", [](float a) { return clampToInteger(a); });

  const std::string start = "cvt?(.r[nzmp]?(i))*(.ftz|.sat|.relu|.satfinite)";
  const std::string type = ".@([su]8|[suf]16|[suf]32|[suf]64|bf16)";
  table.addDecoder(start + type + type, decodeGeneral);
  table.addDecoder(start + ".?(b)f16x2.f32", decodeGeneralPair);
}

} // namespace rlx::emulator
