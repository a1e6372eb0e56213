#include "lib/Target/CPU/PackActivations.h"

#include "lib/Codegen/Builder/Math.h"
#include "lib/Codegen/Matmul/RowTile.h"
#include "lib/Target/CPU/Emitters.h"
#include "lib/Target/CPU/RowKernels.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace rlx::codegen;

namespace rlx::cpu {
namespace {

/// Quantises values to integers with one scale.
struct Quantizer {
  Quantizer(const RowBuffer &buffer, Val first, int64_t count,
            const ActivationFormat &format)
      : buffer(buffer) {
    // As integers, magnitudes keep their order and a NaN is the largest, so it
    // propagates to the scale and to the result.
    Val maxMagnitude = constant(i32(kLanes), 0);
    emitFor(first, first + count, kLanes, {maxMagnitude}, [&](Val column) {
      maxMagnitude = max(maxMagnitude,
                         bitcast(abs(buffer.loadValues(column)), i32(kLanes)));
    });
    scale = bitcast(reduce(maxMagnitude, max), f32()) / format.getMaxValue();
    inverse = 1.0 / fastMax(scale, std::numeric_limits<float>::min());
  }

  Val quantize(Val column) const {
    return bitcast(fma(buffer.loadValues(column), inverse, kRoundingBias),
                   i32(kLanes)) -
           std::bit_cast<int32_t>(static_cast<float>(kRoundingBias));
  }

  const RowBuffer &buffer;
  Val scale, inverse;
};

void packF32(const RowBuffer &buffer, Val rowScale, Val out) {
  emitFor(0, buffer.paddedSize, kLanes, {}, [&](Val column) {
    store(buffer.loadValues(column) * rowScale, out + 4 * column);
  });
}

void packInt16(const RowBuffer &buffer, Val rowScale,
               const PackedMatrix &packed, Val out) {
  Quantizer quantizer(buffer, 0, buffer.paddedSize, packed.format);
  store(quantizer.scale * rowScale, out + packed.getRowScaleOffset());
  llvm::SmallVector<int64_t> order;
  for (int first = 0; first < kLanes; first += 4)
    order.append({first, first + 2, first + 1, first + 3});
  emitFor(0, buffer.paddedSize, kLanes, {}, [&](Val column) {
    Val quantized = quantizer.quantize(column);
    quantized =
        make<mlir::vector::ShuffleOp>(quantized, quantized, order).getResult();
    store(convert(quantized, getIntType(16)), out + 2 * column);
  });
}

void packInt8(const RowBuffer &buffer, Val rowScale, const PackedMatrix &packed,
              Val out) {
  static_assert(ActivationFormat::kMinSumLength == kLanes);
  const ActivationFormat &format = packed.format;
  int leafCount = format.blockSize / kLanes;
  emitRepeat(packed.blockCount, [&](Val index) {
    Val first = index * format.blockSize;
    Val block = out + index * format.getBlockBytes();
    Val sumTree = block + format.getSumOffset(0);
    Quantizer quantizer(buffer, first, format.blockSize, format);
    store(quantizer.scale * rowScale, block + format.getScaleOffset());
    emitRepeat(leafCount, [&](Val leaf) {
      Val quantized = quantizer.quantize(first + leaf * kLanes);
      store(convert(quantized, getIntType(8)), block + leaf * kLanes, 4);
      store(convert(reduce(quantized, add), getIntType(16)),
            sumTree + 2 * (leafCount + leaf));
    });
    for (int entry = leafCount - 1; entry > 0; --entry)
      store(load(getIntType(16), sumTree + 4 * entry) +
                load(getIntType(16), sumTree + 4 * entry + 2),
            sumTree + 2 * entry);
  });
}

int getPackTileM(const RowOrder &order, const Isa &isa) {
  return order.assignments || order.getMaxRowCount() == 1
             ? order.getMaxRowCount()
             : getMinTileM(isa);
}

} // namespace

graph::BlockLayoutAttr selectInputLayout(graph::WeightMatMul matmul,
                                         const Isa &isa) {
  graph::WeightOp weight = graph::findWeight(matmul.getWeight());
  const Encoding &encoding = weight.getEncoding();
  int bits = 8;
  if (encoding.isFloat() || matmul.getPrecision())
    bits = 32;
  else if (encoding.codes.isSigned &&
           (matmul.getOutliers() || isa.byteDot == kernel::Dot::U8Pairs))
    bits = 16;
  else if (matmul.getOutliers())
    bits = 32;
  return graph::BlockLayoutAttr::get(matmul.getContext(), bits,
                                     encoding.blockSize);
}

ActivationFormat getInputFormat(mlir::Value input) {
  if (auto layout = graph::getPackedLayout<graph::BlockLayoutAttr>(input))
    return {layout.getBits() / 8, layout.getBlockSize()};
  return {4, findEncoding("f32")->blockSize};
}

PackedMatrix::PackedMatrix(mlir::Value input)
    : format(getInputFormat(input)),
      blockCount(ceilDiv(graph::getShape(input).back(), format.blockSize)) {}

int64_t PackedMatrix::getRowBytes() const {
  // An odd number of lines spreads a tile's rows over the cache's sets.
  return roundUp(getRowScaleOffset() + 4, kVectorBytes) | kVectorBytes;
}

Extent getPackedRowCount(graph::PackActivationsOp pack, const Isa &isa) {
  int tile = getPackTileM(pack, isa);
  return RowOrder(pack).getTileCount(tile) * tile;
}

void emitPackActivations(FusionKernelBuilder &kernels, const Isa &isa) {
  graph::PackActivationsOp pack =
      kernels.getFirstOp<graph::PackActivationsOp>();
  PackedMatrix packed(pack);
  kernels.addKernel("stage", 1, [&](Kernel &kernel) {
    kernel.setGrid(getPackedRowCount(pack, isa));
    Val row = kernel.getBlockId(0);
    const int tileM = getPackTileM(pack, isa), minTileM = getMinTileM(isa);
    RowTile tile(kernel, pack, row / tileM, tileM);
    emitIf(row % tileM / minTileM * minTileM < tile.rowCount, [&] {
      RowBuffer buffer(kernel, tile.order.getK(), packed.format.blockSize);
      RowOrigin source =
          tile.getInputOrigin(min(row % tileM, tile.rowCount - 1));
      emitNormStatistics(kernel, source.row, source.column, buffer.size);
      Val rowScale = buffer.fill(pack.getInput(), source.row, source.column);
      emitIf(row % tileM < tile.rowCount, [&] {
        yieldRow(kernel, getPrologueResults(kernel.fusion), source.row,
                 source.column, buffer.size);
      });
      Val out =
          kernel.getResult(pack) + extendToI64(row) * packed.getRowBytes();
      if (packed.format.isFloat())
        packF32(buffer, rowScale, out);
      else if (packed.format.hasRowScale())
        packInt16(buffer, rowScale, packed, out);
      else
        packInt8(buffer, rowScale, packed, out);
    });
  });
}

} // namespace rlx::cpu
