// Both processes map one file at the same address. The host puts a job at its
// start and sends a byte, and the guest answers with a byte when it is done.
#pragma once

// The guest has no C++ library.
// NOLINTBEGIN(modernize-avoid-c-arrays)
namespace rlx::arm {

using Word = unsigned long;

constexpr Word kArena = Word{1} << 44;
constexpr Word kArenaBytes = Word{1} << 32;
/// The guest's descriptors.
constexpr int kSocket = 0, kArenaFile = 1;

struct Job {
  Word kernel;
  Word scratch;
  int grid[3];
  Word arguments[256];
};

} // namespace rlx::arm
// NOLINTEND(modernize-avoid-c-arrays)
