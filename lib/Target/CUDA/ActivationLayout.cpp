#include "lib/Target/CUDA/ActivationLayout.h"

#include "lib/Codegen/GPU/Warp.h"

using namespace rlx::codegen;
using rlx::graph::Precision;

namespace rlx::cuda {

/// The start of a tile, which holds its rows' scales.
constexpr int kScaleBytes = 256;

static graph::MmaLayoutAttr getLayout(mlir::Value packed) {
  return graph::getPackedLayout<graph::MmaLayoutAttr>(packed);
}

ActivationLayout::ActivationLayout(mlir::Value packed)
    : tileM(getLayout(packed).getTileM()),
      element(getLayout(packed).getElement()),
      isInterleaved(getLayout(packed).getInterleaved()),
      columnCount(graph::getShape(packed).back()) {}

kernel::MmaType ActivationLayout::getMmaType() const {
  return element == Precision::TF32   ? kernel::MmaType::TF32
         : element == Precision::BF16 ? kernel::MmaType::BF16
                                      : kernel::MmaType::F16;
}

int64_t ActivationLayout::getTileBytes() const {
  return kScaleBytes + getElementBytes() * tileM *
                           roundUp(columnCount, kPackedColumnMultiple);
}

Extent ActivationLayout::getBytes(const RowOrder &order) const {
  const int rowMultiple = order.assignments      ? order.assignments->groupSize
                          : tileM == kLargeTileM ? kRowPadding
                                                 : std::max(tileM, kSmallTileM);
  return order.getTileCount(rowMultiple) *
         (rowMultiple / tileM * getTileBytes());
}

Val ActivationLayout::getScaleAddress(Val buffer, Val row) const {
  return buffer + extendToI64(row / tileM) * getTileBytes() + 4 * (row % tileM);
}

Val ActivationLayout::getWordAddress(Val buffer, Val row, Val column) const {
  // The offset within the chunk's row, in units of 16 bits.
  Val halfIndex = column % getChunkColumnCount() * (getElementBytes() / 2);
  Val indexInGroup = isInterleaved ? halfIndex % 16 / 4 : halfIndex % 8 / 2;
  Val word = 2 * (halfIndex / 16) +
             (isInterleaved ? halfIndex % 2 : halfIndex % 16 / 8);
  Val offset = isSwizzled() ? 16 * (word ^ (row % 8)) + 4 * indexInGroup
                            : 16 * indexInGroup + 4 * word;
  return buffer + extendToI64(row / tileM) * getTileBytes() +
         (kScaleBytes + column / getChunkColumnCount() * getChunkBytes() +
          row % tileM * (getElementBytes() * getChunkColumnCount()) + offset);
}

void ActivationLayout::storeVec4(Val values, Val buffer, Val row,
                                 Val column) const {
  if (element == Precision::TF32)
    return store(roundToTf32(bitcast(values, i32(4))),
                 getWordAddress(buffer, row, column));
  const int pairStride = isInterleaved ? 2 : 1;
  for (int first : {0, 3 - pairStride})
    store(gpu::packHalves(values[first], values[first + pairStride],
                          element == Precision::BF16 ? bf16() : f16()),
          getWordAddress(buffer, row, column + first));
}

Val roundToTf32(Val bits) {
  // The carry could turn a NaN into zero.
  Val value = bitcast(bits, f32(bits.getWidth()));
  return select(equal(value, value), bits + 0x1000, 0x7fffe000);
}

} // namespace rlx::cuda
