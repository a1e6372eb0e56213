// Runs a compiled kernel, with a fiber for each thread.
#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace rlx::emulator {

/// `ids` is the threadgroup's x, y and z, then the thread.
using Entry = void (*)(void *const *slots, void *memory, const uint32_t *ids);

/// SIMD groups are interleaved at barriers, and their lanes at collective
/// functions. Returns the fault, if there is one.
std::string runThreadgroup(Entry entry, void *const *slots, void *memory,
                           std::array<uint32_t, 3> groupPosition, int threads,
                           bool isReversed);

} // namespace rlx::emulator
