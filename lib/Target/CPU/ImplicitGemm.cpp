#include "lib/Target/CPU/ImplicitGemm.h"

#include "lib/Graph/Builder.h"
#include "lib/Target/CPU/Subroutines.h"

using namespace rlx::codegen;
using namespace rlx::graph;

namespace rlx::cpu {
namespace {

/// The columns of a panel in one iteration of the inner loop.
constexpr int kMaxUnrollFactor = 4;
/// This many of the first passes over a panel each prefetch a part of the next.
constexpr int kPrefetchingPasses = 4;
static_assert(kMaxUnrollFactor <= kPrefetchingPasses,
              "an iteration prefetches one line");

/// Such a view would grow if it were copied. Any other view is faster to copy.
bool hasOverlappingWindows(mlir::Operation *op) {
  return isView(op) && getStaticElementCount(op->getResult(0).getType()) >
                           getStaticElementCount(op->getOperand(0).getType());
}

} // namespace

std::optional<ImplicitGemmInput> ImplicitGemmInput::match(mlir::Value matrix) {
  if (getDynamicDim(matrix) || getShape(matrix).size() != 2)
    return std::nullopt;
  const int64_t k = getShape(matrix)[1];
  ImplicitGemmInput found;
  found.rowCount = getShape(matrix)[0];
  found.source = getReshapeSource(matrix);
  if (mlir::Operation *view = found.source.getDefiningOp();
      hasOverlappingWindows(view)) {
    auto [offset, strides] = getViewStrides(view);
    for (auto [size, stride] :
         llvm::reverse(llvm::zip(getShape(found.source), strides)))
      if (found.segmentCount * found.segmentSize >= k) {
        found.rowAxes.push_back({size, stride});
      } else if (found.segmentCount == 1 && stride == found.segmentSize) {
        found.segmentSize *= size;
      } else {
        found.segmentCount *= size;
        found.segmentAxes.push_back({size, stride});
      }
    found.offset = offset;
    found.source = getReshapeSource(view->getOperand(0));
  } else {
    found.segmentSize = k;
    found.rowAxes.push_back({found.rowCount, k});
  }
  if (found.segmentCount * found.segmentSize != k ||
      found.segmentSize < kMaxUnrollFactor || findWeight(found.source))
    return std::nullopt;
  return found;
}

Val ImplicitGemmInput::getByteOffset(Val index, const Axes &axes) {
  Val values = 0;
  for (const auto &[size, stride] : axes) {
    values += (&size == &axes.back().size ? index : index % size) * stride;
    index = index / size;
  }
  return convert(values, getIntType(64)) * 4;
}

void ImplicitGemmInput::multiplyTile(const Vals &starts, Val panel,
                                     Val nextPanel, Val accumulators) const {
  int unrollFactor = kMaxUnrollFactor;
  while (segmentSize % unrollFactor != 0)
    --unrollFactor;
  Vals rowSums(starts.size(), constant(f32(kLanes), 0));
  emitFor(0, segmentCount, 1, {rowSums}, [&](Val segment) {
    Val bytes = getByteOffset(segment, segmentAxes);
    emitFor(0, segmentSize, unrollFactor, {rowSums}, [&](Val first) {
      Val column = extendToI64(segment) * segmentSize + extendToI64(first);
      make<kernel::PrefetchOp>(nextPanel +
                               column * (kVectorBytes / kPrefetchingPasses));
      for (int step = 0; step < unrollFactor; ++step) {
        Val weights =
            load(f32(kLanes),
                 panel + column * kVectorBytes + step * kVectorBytes, 16);
        for (auto [rowSum, start] : llvm::zip(rowSums, starts))
          rowSum = fma(
              weights,
              load(f32(), start + bytes + 4 * extendToI64(first) + 4 * step),
              rowSum);
      }
    });
  });
  for (auto [row, rowSum] : llvm::enumerate(rowSums))
    store(rowSum, accumulators + row * kVectorBytes);
}

void ImplicitGemmInput::multiply(
    Kernel &kernel, const Isa &isa, Val first, Val count, Val panel,
    Val nextPanel, Val accumulators,
    llvm::function_ref<void(Val)> prefetchRow) const {
  const Val base = kernel.getOperand(source) + 4 * offset;
  auto emitRowLoop = [&](Val begin, Val end, int width) {
    emitFor(begin, end, width, {}, [&](Val row) {
      Vals starts;
      for (int offsetInTile = 0; offsetInTile < width; ++offsetInTile) {
        starts.push_back(base +
                         getByteOffset(first + row + offsetInTile, rowAxes));
        prefetchRow(row + offsetInTile);
      }
      Val part = min(row / width, kPrefetchingPasses - 1);
      multiplyTile(starts, panel,
                   nextPanel +
                       extendToI64(part) * (segmentCount * segmentSize *
                                            kVectorBytes / kPrefetchingPasses),
                   accumulators + row * kVectorBytes);
    });
  };
  const int width = getTileM(isa);
  Val fullTileRows = count / width * width;
  emitSubroutine([&] {
    emitRowLoop(0, fullTileRows, width);
    if (rowCount % width != 0)
      emitRowLoop(fullTileRows, count, rowCount % width);
  });
}

} // namespace rlx::cpu
