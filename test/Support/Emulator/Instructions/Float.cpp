// Floating-point arithmetic. The .approx forms are as exact as the host's.
#include "test/Support/Emulator/Instructions/Halves.h"
#include "test/Support/Emulator/Instructions/Table.h"

#include <cfenv>

namespace rlx::emulator {
namespace {

void setRounding(Warp &warp, const Instruction &instruction, Mask) {
  std::fesetround(static_cast<int>(warp.getWords(instruction)[0]));
}

U32 getRoundingMode(const Statement &statement) {
  for (const auto &[name, mode] :
       {std::pair{"rz", FE_TOWARDZERO}, {"rm", FE_DOWNWARD}, {"rp", FE_UPWARD}})
    if (statement.has(name))
      return mode;
  return FE_TONEAREST;
}

/// The modifiers become instructions around the plain operation.
void emitModified(Statement &statement, Handler handler, size_t operands) {
  std::vector<Slot> slots = statement.getSlots(operands);
  const Handler flush =
      makeLanewiseHandler([](float a) { return flushToZero(a); });
  const bool hasFtz = statement.has("ftz") && statement.has("f32");
  for (size_t i = 1; hasFtz && i < slots.size(); ++i) {
    const Slot copy = statement.kernel.addRows(1);
    statement.emit(flush, {copy, slots[i]});
    slots[i] = copy;
  }
  const U32 rounding = getRoundingMode(statement);
  if (rounding != FE_TONEAREST)
    statement.emit(setRounding, {rounding});
  statement.emit(handler, slots);
  if (rounding != FE_TONEAREST)
    statement.emit(setRounding, {FE_TONEAREST});
  if (hasFtz)
    statement.emit(flush, {slots[0], slots[0]});
  if (statement.has("sat"))
    statement.emit(makeLanewiseHandler([](float a) { return saturate(a); }),
                   {slots[0], slots[0]});
}

/// A NaN operand is ignored, and -0 is less than +0.
template <typename T>
T minimum(T a, T b) {
  return a < b || std::isnan(b) || (a == b && std::signbit(a)) ? a : b;
}

template <typename T>
T maximum(T a, T b) {
  return -minimum(-a, -b);
}

/// The operations that every float type has.
template <typename T, typename Add>
void addCommon(Add add, const std::string &rounding, const std::string &flush) {
  add("add" + rounding, [](T a, T b) { return a + b; });
  add("sub" + rounding, [](T a, T b) { return a - b; });
  add("mul" + rounding, [](T a, T b) { return a * b; });
  add("neg", [](T a) { return -a; });
  add("abs", [](T a) { return std::abs(a); });
  add("min", [](T a, T b) { return minimum(a, b); });
  add("max", [](T a, T b) { return maximum(a, b); });
  add("min" + flush + ".NaN",
      [](T a, T b) { return std::isunordered(a, b) ? a + b : minimum(a, b); });
  add("max" + flush + ".NaN",
      [](T a, T b) { return std::isunordered(a, b) ? a + b : maximum(a, b); });
  add("ex2.approx", [](T a) { return std::exp2(a); });
  add("tanh.approx", [](T a) { return std::tanh(a); });
}

template <typename T>
void addNative(Table &table, const std::string &suffix) {
  const auto add = [&]<typename Function>(const std::string &name,
                                          Function function) {
    table.addDecoder(name + suffix, [=](Statement &statement) {
      emitModified(statement, makeLanewiseHandler(function),
                   kOperandCount<Function>);
    });
  };
  addCommon<T>(add, "?(.r[nzmp])", "?(.ftz)");
  add("@(fma|mad).r[nzmp]", [](T a, T b, T c) { return std::fma(a, b, c); });
  add("div.@(r[nzmp]|approx|full)", [](T a, T b) { return a / b; });
  add("rcp.@(r[nzmp]|approx)", [](T a) { return 1 / a; });
  add("sqrt.@(r[nzmp]|approx)", [](T a) { return std::sqrt(a); });
  add("rsqrt.approx", [](T a) { return 1 / std::sqrt(a); });
  add("lg2.approx", [](T a) { return std::log2(a); });
  add("sin.approx", [](T a) { return std::sin(a); });
  add("cos.approx", [](T a) { return std::cos(a); });
  add("copysign", [](T sign, T a) { return std::copysign(a, sign); });
}

/// a * b + c, rounded to odd so that narrowing it rounds only once. The product
/// of two 16-bit floats is exact.
float computeFmaRoundToOdd(float a, float b, float c) {
  const float product = a * b;
  const float sum = std::fma(a, b, c);
  const float part = sum - product;
  const float error = (product - (sum - part)) + (c - part);
  const U32 bits = std::bit_cast<U32>(sum);
  const U32 odd = (bits - ((error < 0) != (sum < 0))) | 1;
  return error < 0 || error > 0 ? std::bit_cast<float>(odd) : sum;
}

/// Applies a function of f32 to one half, or to both halves of a pair.
template <typename Format, typename Function, typename... Floats>
void addWidened(Table &table, const std::string &name,
                float (Function::*)(Floats...) const) {
  using Apply = decltype([](auto... halves) {
    return Format::narrow(Function{}(Format::widen(halves)...));
  });
  table.add(name, [](std::conditional_t<true, U32, Floats>... halves) {
    return Apply{}(halves...);
  });
  table.add(name + "x2", [](std::conditional_t<true, U32, Floats>... pairs) {
    return packHalves(Apply{}(pairs...), Apply{}((pairs >> 16)...));
  });
}

template <typename Format>
void addHalves(Table &table) {
  const auto add = [&]<typename Function>(const std::string &name, Function) {
    addWidened<Format>(table, name + Format::kSuffix, &Function::operator());
  };
  addCommon<float>(add, "?(.rn)", "");
  add("fma.rn",
      [](float a, float b, float c) { return computeFmaRoundToOdd(a, b, c); });
}

} // namespace

void addFloatInstructions(Table &table) {
  addNative<float>(table, "?(.ftz)?(.sat).f32");
  addNative<double>(table, ".f64");
  addHalves<Half>(table);
  addHalves<BFloat16>(table);
}

} // namespace rlx::emulator
