// Turns a kernel's addresses into the host's, and checks bounds, alignment and
// races.
#pragma once

#include "test/Support/Emulator/Statement.h"
#include "test/Support/Emulator/Warp.h"

namespace rlx::emulator {

enum class Space : std::uint8_t { Generic, Global, Shared, Local, Parameter };

/// The base of a state space's window in the generic address space.
constexpr std::uint64_t getWindowBase(Space space) {
  return space <= Space::Global ? 0 : static_cast<std::uint64_t>(space) << 60;
}

/// The state space that the opcode names.
Space getSpace(const Statement &statement);

/// An address operand takes this many of an instruction's words.
constexpr size_t kAddressWordCount = 4;
void appendAddress(std::vector<std::uint32_t> &words, const Operand &operand,
                   Space space);

enum class AccessKind : std::uint8_t { Load, Store, Prefetch };

struct Access {
  AccessKind kind;
  std::uint32_t bytes;
  std::uint32_t alignment = bytes;
};

std::byte *translate(Warp &warp, unsigned lane, Space space,
                     std::uint64_t address, Access access);

/// One lane's pointer for the address operand that `words` starts with.
std::byte *resolveLane(Warp &warp, unsigned lane,
                       std::span<const std::uint32_t> words, Access access);

/// Every lane's pointer. Lanes outside the mask get one that is safe to read.
using Pointers = std::array<std::byte *, kLaneCount>;
Pointers resolve(Warp &warp, Mask mask, std::span<const std::uint32_t> words,
                 Access access);

} // namespace rlx::emulator
