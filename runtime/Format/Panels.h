// The stored order of a matrix, which every target reads without a copy.
//
// Sixteen rows make a panel, and a panel is a sequence of tiles, each holding
// one block of every row. Within a tile the rows' blocks are interleaved in
// units of a 32-bit word, or of a block scale that stands alone. For Q8_0:
//
//   byte 0    d of row 0, d of row 1, ... d of row 15
//   byte 32   values 0-3 of row 0, values 0-3 of row 1, ... of row 15
//   byte 96   values 4-7 of row 0, ...
//
// So the unit at `offset` in row r's block is at 16 * offset + r * unit. A SIMD
// load gives one word of 8 or 16 rows, one row per lane; on a GPU, eight bytes
// give the two rows that a thread holds of an `mma` operand. Padding is zero.
#pragma once

#include "runtime/Format/Encoding.h"

#include <cstddef>

namespace rlx {

constexpr int kPanelRows = 16;

/// The size of the unit that starts at `offset` in a block.
int getUnitBytes(const Encoding &encoding, int offset);

/// A matrix of `rows` rows (N) of `columns` values (K), in panels.
struct PanelLayout {
  const Encoding *encoding;
  int64_t rows;
  int64_t columns;

  int64_t getPanelCount() const { return (rows + kPanelRows - 1) / kPanelRows; }
  int64_t getTileCount() const {
    return (columns + encoding->blockSize - 1) / encoding->blockSize;
  }
  int64_t getTileBytes() const {
    return int64_t{kPanelRows} * encoding->blockBytes;
  }
  int64_t getPanelBytes() const { return getTileCount() * getTileBytes(); }
  int64_t bytes() const { return getPanelCount() * getPanelBytes(); }
  int64_t getStoredBytes(bool inPanels) const {
    return inPanels ? bytes() : rows * encoding->getRowBytes(columns);
  }

  /// Writes `getPanelBytes()` to `out`, from the whole matrix, row by row.
  void pack(const std::byte *matrix, int64_t panel, std::byte *out) const;
  /// The inverse: writes the real rows of `panel`, whose bytes are at `in`, to
  /// `out`, row by row. Returns how many bytes that is.
  int64_t unpack(const std::byte *in, int64_t panel, std::byte *out) const;
};

} // namespace rlx
