// Makes a handler from a function of scalars, in a form that vectorises.
#pragma once

#include "test/Support/Emulator/Warp.h"

#include <type_traits>
#include <utility>

namespace rlx::emulator {

using S8 = std::int8_t;
using U8 = std::uint8_t;
using S16 = std::int16_t;
using U16 = std::uint16_t;
using S32 = std::int32_t;
using U32 = std::uint32_t;
using S64 = std::int64_t;
using U64 = std::uint64_t;

/// One lane's value of the register that starts at `rows`.
template <typename T>
T readLane(const Row *rows, unsigned lane) {
  if constexpr (sizeof(T) == 8)
    return std::bit_cast<T>(rows[0][lane] | U64{rows[1][lane]} << 32);
  else if constexpr (sizeof(T) == 4)
    return std::bit_cast<T>(rows[0][lane]);
  else
    return static_cast<T>(rows[0][lane]);
}

template <typename T>
void writeLane(Row *rows, unsigned lane, T value) {
  if constexpr (sizeof(T) == 8) {
    rows[0][lane] = std::bit_cast<U64>(value);
    rows[1][lane] = std::bit_cast<U64>(value) >> 32;
  } else if constexpr (sizeof(T) == 4) {
    rows[0][lane] = std::bit_cast<U32>(value);
  } else {
    rows[0][lane] = static_cast<U32>(+value);
  }
}

template <typename Function, typename = decltype(&Function::operator())>
struct Lanewise;

template <typename Function, typename Result, typename... Sources>
struct Lanewise<Function, Result (Function::*)(Sources...) const> {
  static constexpr size_t kSources = sizeof...(Sources);

  /// Computes every lane, active or not, so the function must be total.
  static void run(Warp &warp, const Instruction &instruction, Mask mask) {
    const auto slots = warp.getWords(instruction);
    std::array<Row, sizeof(Result) == 8 ? 2 : 1> result;
    [&]<size_t... Index>(std::index_sequence<Index...>) {
      const std::array<const Row *, kSources> sources{
          (warp.registers + slots[Index + 1])...};
      for (unsigned lane = 0; lane < kLaneCount; ++lane)
        writeLane(result.data(), lane,
                  Function{}(readLane<Sources>(sources[Index], lane)...));
    }(std::index_sequence_for<Sources...>{});
    for (unsigned row = 0; row < result.size(); ++row)
      warp.write(slots[0] + row, result[row], mask);
  }
};

/// The handler's words are the slots of the result and then of each argument.
template <typename Function>
Handler makeLanewiseHandler(Function) {
  return Lanewise<Function>::run;
}

template <typename Function>
constexpr size_t kOperandCount = Lanewise<Function>::kSources + 1;

/// An integer type's suffix, ".s32", and that of its bits, ".b32".
template <typename T>
std::string getIntegerSuffix() {
  return (std::is_signed_v<T> ? ".s" : ".u") + std::to_string(sizeof(T) * 8);
}

template <typename T>
std::string getBitSuffix() {
  return ".b" + std::to_string(sizeof(T) * 8);
}

} // namespace rlx::emulator
