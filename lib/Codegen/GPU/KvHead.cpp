#include "lib/Codegen/GPU/KvHead.h"

#include "runtime/Format/Step.h"

using namespace mlir;

namespace rlx::codegen::gpu {
namespace {

constexpr int kTilesPerPage = step::kPageTokens / KvLayout::kTileKeyCount;

} // namespace

Extent KvLayout::getBytes() const {
  return paging.getPageCount() * (headCount * kTilesPerPage * getTileBytes());
}

KvHead::KvHead(Kernel &kernel, Value cache, Val token, Val head)
    : KvLayout(cast<graph::KvCacheType>(cache.getType())),
      position(loadPosition(kernel, token)),
      start(kernel.getOperand(cache) + head * (kTilesPerPage * getTileBytes())),
      pageTable(paging.getTableAddress(kernel, token)) {}

Val KvHead::getTileAddress(Val tile) const {
  Val page = load(i32(), pageTable + 4 * (tile / kTilesPerPage));
  return start +
         extendToI64(page) * (headCount * kTilesPerPage * getTileBytes()) +
         tile % kTilesPerPage * getTileBytes();
}

Vals loadHead(Elemental &elemental, Value tensor, Val token, Val head,
              const Vals &columns, int laneCount, const Vals &allColumns) {
  int64_t size = graph::getShape(tensor).back();
  graph::InverseRmsOp inverseRms = findDeferredScale(tensor);
  Val first = head * size, limit = first + size, sumOfSquares = 0.0;
  Vals vec4s;
  for (Val column : columns)
    vec4s.push_back(elemental.computeOrZero(
        getUnscaled(tensor), {token, first + column, 4}, limit, size));
  if (inverseRms) {
    for (Val column : allColumns.empty() ? columns : allColumns) {
      Val x = elemental.computeOrZero(inverseRms.getInput(),
                                      {token, first + column, 4}, limit, size);
      sumOfSquares += reduce(x * x, add);
    }
    Val scale = computeInverseRms(inverseRms,
                                  reduceLanes(sumOfSquares, add, laneCount));
    for (Val &vec4 : vec4s)
      vec4 *= scale;
  }
  return vec4s;
}

Vals getWarpColumns(const KvLayout &layout) {
  Vals columns;
  for (int first = 0; first < layout.paddedSize; first += 4 * kWarpSize)
    columns.push_back(first + 4 * Thread().lane);
  return columns;
}

void forEachHeadVector(const KvLayout &layout, const Vals &vec4s,
                       function_ref<void(Val, Val)> body) {
  Vals columns = getWarpColumns(layout);
  for (size_t index = 0; index < vec4s.size(); ++index)
    emitIf(columns[index] < layout.paddedSize,
           [&] { body(columns[index], vec4s[index]); });
}

} // namespace rlx::codegen::gpu
