// The kernel of `rlx.pack_activations`. A block has one row, which it keeps in
// registers while it finds the row's scale.
#include "lib/Codegen/Builder/Math.h"
#include "lib/Codegen/GPU/RowKernels.h"
#include "lib/Codegen/GPU/Warp.h"
#include "lib/Target/CUDA/ActivationLayout.h"

using namespace rlx::codegen;
using namespace rlx::codegen::gpu;

using namespace rlx::codegen;
using namespace rlx::codegen::gpu;

namespace rlx::cuda {

static void packRow(Kernel &kernel, graph::PackActivationsOp pack,
                    RowOrigin source, Val row) {
  const mlir::Value input = getUnscaled(pack.getInput());
  graph::InverseRmsOp inverseRms = findDeferredScale(pack.getInput());
  const ActivationLayout layout(pack);
  const int64_t size = graph::getShape(input).back(),
                paddedSize = roundUp(size, kPackedColumnMultiple);
  Thread thread;
  Elemental elemental(kernel);
  Val end = source.column + size, maxMagnitude = 0.0, sumOfSquares = 0.0;
  const Index start{source.row, source.column, getVectorWidth(size, 4)};
  emitNormStatistics(kernel, start, size);

  Vals columns, vectors;
  for (int first = 0; first < paddedSize;
       first += 4 * kernel.getThreadCount()) {
    columns.push_back(first + 4 * thread.id);
    Index index{source.row, source.column + columns.back(), 4};
    vectors.push_back(elemental.computeOrZero(input, index, end, size));
    maxMagnitude = max(maxMagnitude, reduce(abs(vectors.back()), max));
    if (inverseRms) {
      Val x = elemental.computeOrZero(inverseRms.getInput(), index, end, size);
      sumOfSquares += reduce(x * x, add);
    }
  }
  if (BlockReducer reducer(kernel); inverseRms)
    reducer.reduce({{&maxMagnitude, max}, {&sumOfSquares, add}});
  else
    reducer.reduce({{&maxMagnitude, max}});

  constexpr int kExponentBias = 127, kTargetExponent = 14;
  Val exponent =
      min(max(bitcast(maxMagnitude, i32()) >> 23, kTargetExponent + 1),
          2 * kExponentBias);
  Val inverseScale =
      bitcast((2 * kExponentBias + kTargetExponent - exponent) << 23, f32());
  Val scale = bitcast((exponent - kTargetExponent) << 23, f32());
  Val packed = kernel.getResult(pack);
  emitIf(equal(thread.id, 0), [&] {
    store(inverseRms ? scale * computeInverseRms(inverseRms, sumOfSquares)
                     : scale,
          layout.getScaleAddress(packed, row));
  });
  for (size_t index = 0; index < vectors.size(); ++index)
    emitIf(columns[index] < paddedSize, [&] {
      layout.storeVec4(vectors[index] * inverseScale, packed, row,
                       columns[index]);
    });
  yieldRow(kernel, getPrologueResults(kernel.fusion), start, size);
}

void emitPackActivations(FusionKernelBuilder &kernels) {
  auto pack = kernels.getFirstOp<graph::PackActivationsOp>();
  const RowOrder order(pack);
  const int tileM = order.assignments ? order.assignments->groupSize : 1;
  const int threadCount =
      getRowThreadCount(roundUp(order.getK(), kPackedColumnMultiple));
  kernels.addKernel("stage", threadCount, [&](Kernel &kernel) {
    kernel.setGrid(order.getTileCount(tileM) * tileM);
    emitKernelPrologue(kernel);
    waitForInputs();
    Val row = kernel.getBlockId(0);
    RowTile tile(kernel, order, row / tileM, tileM);
    emitIf(row % tileM < tile.rowCount, [&] {
      packRow(kernel, pack, tile.getInputOrigin(row % tileM), row);
    });
  });
}

} // namespace rlx::cuda
