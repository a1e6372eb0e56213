// The addressing of the tokenizer's tables, shared by the writer and the
// reader.
#pragma once

#include "runtime/Text/Tokenizer_generated.h"

#include <algorithm>
#include <string_view>

namespace rlx::tables {

constexpr int32_t kNone = -1;

/// FNV-1a. Hashes are part of the format, so std::hash is unsuitable.
inline uint64_t hashPiece(std::string_view piece) {
  uint64_t state = 0xcbf29ce484222325;
  for (unsigned char byte : piece)
    state = (state ^ byte) * 0x100000001b3;
  return state;
}

inline uint64_t hashPair(int32_t left, int32_t right) {
  return static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
}

/// Linear probing: the first slot for `key` that satisfies `isMatch`, or
/// `slotCount` if there is none. An empty slot holds kNone.
template <typename Predicate>
uint32_t findSlot(uint64_t key, uint32_t slotCount, Predicate isMatch) {
  uint64_t mixed = (key ^ key >> 29) * 0x9e3779b97f4a7c15;
  auto slot = static_cast<uint32_t>((mixed >> 32) * slotCount >> 32);
  for (uint32_t probeCount = 0; probeCount < slotCount; ++probeCount) {
    if (isMatch(slot))
      return slot;
    slot = slot + 1 == slotCount ? 0 : slot + 1;
  }
  return slotCount;
}

/// Empty if `symbol` or its offsets are out of range. Checking here avoids
/// a pass over the tables at load time.
inline std::string_view getPiece(const fb::TokenizerTables &tables,
                                 int32_t symbol) {
  const auto &offsets = *tables.offsets();
  if (symbol < 0 || static_cast<uint32_t>(symbol) + 1 >= offsets.size())
    return {};
  uint32_t end = std::min(offsets[symbol + 1], tables.pieces()->size());
  uint32_t begin = std::min(offsets[symbol], end);
  return {reinterpret_cast<const char *>(tables.pieces()->data()) + begin,
          end - begin};
}

} // namespace rlx::tables
