#include "runtime/Format/Panels.h"

#include <algorithm>
#include <cstring>

namespace rlx {
namespace {

/// Calls `copy(offset in GGUF order, offset in the panel, bytes)` for each unit
/// of a panel's real rows, and returns how many bytes those rows have.
template <typename Copy>
int64_t forEachUnit(const PanelLayout &layout, int64_t panel, Copy copy) {
  const Encoding &encoding = *layout.encoding;
  const int64_t rowBytes = encoding.getRowBytes(layout.columns);
  const int64_t rows =
      std::min<int64_t>(kPanelRows, layout.rows - panel * kPanelRows);
  for (int64_t block = 0; block < rowBytes; block += encoding.blockBytes) {
    int64_t end = std::min(block + encoding.blockBytes, rowBytes);
    for (int64_t at = block; at < end;) {
      int unit = getUnitBytes(encoding, static_cast<int>(at - block));
      // Constant sizes let each copy compile to one move.
      if (unit == 4 && at + 4 <= end)
        for (int64_t row = 0; row < rows; ++row)
          copy(row * rowBytes + at, at * kPanelRows + row * 4, 4);
      else if (unit == 1)
        for (int64_t row = 0; row < rows; ++row)
          copy(row * rowBytes + at, at * kPanelRows + row, 1);
      else
        for (int64_t row = 0; row < rows; ++row)
          copy(row * rowBytes + at, at * kPanelRows + row * unit, 2);
      at += unit;
    }
  }
  return rows * rowBytes;
}

} // namespace

int getUnitBytes(const Encoding &encoding, int offset) {
  int spare = encoding.blockBytes % 4;
  return spare && offset == encoding.d ? spare : 4;
}

void PanelLayout::pack(const std::byte *matrix, int64_t panel,
                       std::byte *out) const {
  if (columns % encoding->blockSize != 0 || (panel + 1) * kPanelRows > rows)
    std::memset(out, 0, getPanelBytes());
  const std::byte *first =
      matrix + panel * kPanelRows * encoding->getRowBytes(columns);
  forEachUnit(*this, panel, [&](int64_t plain, int64_t packed, size_t bytes) {
    std::memcpy(out + packed, first + plain, bytes);
  });
}

int64_t PanelLayout::unpack(const std::byte *in, int64_t panel,
                            std::byte *out) const {
  return forEachUnit(*this, panel,
                     [&](int64_t plain, int64_t packed, size_t bytes) {
                       std::memcpy(out + plain, in + packed, bytes);
                     });
}

} // namespace rlx
