// A parsed kernel: instructions over a file of register rows.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace rlx::emulator {

constexpr unsigned kLaneCount = 32;

/// One bit a lane.
using Mask = std::uint32_t;
constexpr Mask kAllLanes = ~Mask{0};

inline unsigned getFirstLane(Mask mask) { return std::countr_zero(mask); }
inline bool hasLane(Mask mask, unsigned lane) { return (mask >> lane) & 1; }

template <typename Visit>
void forEachLane(Mask mask, Visit visit) {
  for (; mask; mask &= mask - 1)
    visit(getFirstLane(mask));
}

/// A register, or a constant, of every lane. Predicates and 16-bit registers
/// take a whole row, and readers ignore the upper bits. A 64-bit register is
/// two rows, the low one first.
using Row = std::array<std::uint32_t, kLaneCount>;

/// A row's index in a warp's register file.
using Slot = std::uint32_t;

/// The rows that every kernel has. Those with x, y and z take three.
enum FixedSlot : std::uint8_t {
  kThreadId = 0,
  kBlockSize = 3,
  kBlockId = 6,
  kGridSize = 9,
  kLaneId = 12,
  kWarpId,
  kSharedSize,
  kSink,
  kFixedSlotCount = kSink + 2
};

/// Where the dynamic array starts in the shared space, as on an H100.
constexpr std::uint32_t kSharedBase = 1024;

struct Warp;
struct Instruction;

/// Executes an instruction for the lanes given, of which there is at least one.
using Handler = void (*)(Warp &, const Instruction &, Mask);

struct Instruction {
  Handler run;
  /// A range of `Kernel::words`: slots, and whatever else the handler needs.
  std::uint32_t firstWord;
  std::uint32_t wordCount;
  std::uint32_t line;
  Slot guard;
  bool isGuarded;
  bool isGuardNegated;
};

struct Parameter {
  std::uint32_t offset;
  std::uint32_t bytes;
};

struct Kernel {
  std::string name;
  std::vector<Parameter> parameters;
  std::uint32_t parameterBytes = 0;
  std::uint32_t localBytes = 0;
  std::uint32_t maxThreadCount = 1024;
  /// Zero unless the kernel has .reqntid.
  std::uint32_t requiredThreadCount = 0;

  std::vector<Instruction> code;
  std::vector<std::uint32_t> words;
  /// Each label's index in `code`.
  std::vector<std::uint32_t> labels;

  Slot slots = kFixedSlotCount;
  /// Each takes two rows, so that it can be read at any width.
  std::map<std::uint64_t, Slot> constants;
  /// The registers that may hold a pending wgmma result: accumulators and the
  /// results of mov.
  std::vector<Slot> wgmmaResultSlots;

  Slot addRows(unsigned count) { return (slots += count) - count; }

  Slot getConstantSlot(std::uint64_t value) {
    auto [entry, added] = constants.try_emplace(value);
    if (added)
      entry->second = addRows(2);
    return entry->second;
  }
};

} // namespace rlx::emulator
