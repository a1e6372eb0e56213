#include "lib/Codegen/GPU/MatMulBlockTile.h"

#include "lib/Codegen/Elemental/Norms.h"

using namespace mlir;

namespace rlx::codegen::gpu {
namespace {

bool haveSameEncodings(const EpilogueGroup &a, const EpilogueGroup &b) {
  return llvm::equal(a.matmuls, b.matmuls, [](auto x, auto y) {
    return getPanelLayout(x).encoding == getPanelLayout(y).encoding;
  });
}

SmallVector<int64_t> getBlockCounts(ArrayRef<EpilogueGroup> groups,
                                    const TileShape &shape) {
  return llvm::map_to_vector(groups, [&](const EpilogueGroup &group) {
    return shape.getBlockCount(group);
  });
}

} // namespace

int TileShape::getSharedBytes(ArrayRef<EpilogueGroup> groups) const {
  size_t matmulCount = 0;
  for (const EpilogueGroup &group : groups)
    matmulCount = std::max(matmulCount, group.matmuls.size());
  return splitK * tileM * getRowBytes(matmulCount);
}

int64_t TileShape::getBlockCount(ArrayRef<EpilogueGroup> groups) const {
  int64_t count = 0;
  for (const EpilogueGroup &group : groups)
    count += ceilDiv(group.getColumnCount(), getColumnCount());
  return count;
}

void MatMulBlockTile::forEach(Kernel &kernel, ArrayRef<EpilogueGroup> groups,
                              const TileShape &shape, Val block, Val rowTile,
                              Val memory,
                              function_ref<void(MatMulBlockTile &)> body) {
  SmallVector<SmallVector<EpilogueGroup>> sets;
  for (const EpilogueGroup &group : groups) {
    auto *set = llvm::find_if(
        sets, [&](auto &index) { return haveSameEncodings(index[0], group); });
    (set == sets.end() ? sets.emplace_back() : *set).push_back(group);
  }
  auto lengths = llvm::map_to_vector(
      sets, [&](auto &set) { return shape.getBlockCount(set); });
  RowTile rows(kernel, groups[0].matmuls[0], rowTile, shape.tileM);
  rows.emitIfUsed([&] {
    emitRangeSwitch(block, lengths, [&](size_t set, Val offset) {
      MatMulBlockTile tile(kernel, sets[set], shape, offset, rows, memory);
      body(tile);
    });
  });
}

MatMulBlockTile::MatMulBlockTile(Kernel &kernel, ArrayRef<EpilogueGroup> groups,
                                 const TileShape &shape, Val block,
                                 const RowTile &rows, Val memory)
    : rows(rows), kernel(kernel), groups(groups), shape(shape), block(block),
      memory(memory), weights(getMatMulCount()), elemental(kernel) {
  int64_t first = 0;
  for (const EpilogueGroup &group : groups) {
    auto selectIfInGroup = [&](Val &variable, Val value) {
      variable = variable ? select(block >= first, value, variable) : value;
    };
    selectIfInGroup(firstPanel, (block - first) * shape.panelCount);
    selectIfInGroup(lastPanel, ceilDiv(group.getColumnCount(), kPanelRows) - 1);
    for (auto [weight, matmul] : llvm::zip(weights, group.matmuls))
      selectIfInGroup(
          weight, kernel.getOperand(graph::WeightMatMul(matmul).getWeight()));
    first += shape.getBlockCount(group);
  }
}

Val MatMulBlockTile::getPanelAddress(Val matmulIndex, Val panel,
                                     Val expert) const {
  Val start = weights[0], bytes = getPanelLayout(getMatMul()).getPanelBytes();
  for (size_t index = 1; index < getMatMulCount(); ++index) {
    start = select(equal(matmulIndex, index), weights[index], start);
    bytes = select(equal(matmulIndex, index),
                   getPanelLayout(getMatMul(index)).getPanelBytes(), bytes);
  }
  return start + extendToI64(expert * (lastPanel + 1) +
                             min(firstPanel + panel, lastPanel)) *
                     bytes;
}

Val MatMulBlockTile::getAccumulatorAddress(Val split, Val row, Val matmulIndex,
                                           Val column) const {
  int rowBytes = shape.getRowBytes(getMatMulCount());
  return memory + (row * rowBytes + 4 * column) +
         split * (shape.tileM * rowBytes) +
         4 * shape.getColumnCount() * matmulIndex;
}

int MatMulBlockTile::getItemWidth(const EpilogueGroup &group) const {
  int perThread =
      ceilDiv(shape.tileM * shape.getColumnCount(), kernel.getThreadCount());
  return getVectorWidth(group.getColumnCount(),
                        std::min<int>(4, llvm::PowerOf2Ceil(perThread)));
}

int MatMulBlockTile::getItemsPerThread(const EpilogueGroup &group) const {
  return ceilDiv(shape.tileM * shape.getColumnCount() / getItemWidth(group),
                 kernel.getThreadCount());
}

std::vector<MatMulBlockTile::Item>
MatMulBlockTile::loadItems(const EpilogueGroup &group, Val first, int count) {
  int width = getItemWidth(group), itemsPerRow = shape.getColumnCount() / width;
  std::vector<Item> items;
  for (int itemIndex = 0; itemIndex < count; ++itemIndex) {
    Val item = (first + itemIndex) * kernel.getThreadCount() + Thread().id;
    Val rowInTile = min(item / itemsPerRow, rows.rowCount - 1),
        offset = item % itemsPerRow * width;
    Val column = firstPanel * kPanelRows + offset;
    RowOrigin origin = rows.getResultOrigin(rowInTile, group.getColumnCount());
    Index index{origin.row,
                origin.column + min(column, group.getColumnCount() - width),
                width};
    for (Value result : group.results)
      elemental.preload(result, index);
    Val rowScale = loadRowScale ? loadRowScale(rowInTile) : Val();
    items.push_back({index,
                     (item / itemsPerRow < rows.rowCount) &
                         (column < group.getColumnCount()),
                     rowInTile, offset, rowScale});
  }
  return items;
}

void MatMulBlockTile::preloadEpilogue() {
  if (groups.size() == 1 && getItemsPerThread(groups[0]) <= kItemsPerIteration)
    preloaded = loadItems(groups[0], 0, getItemsPerThread(groups[0]));
}

Vals MatMulBlockTile::loadAccumulators(const Item &item) const {
  auto sumSplits = [&](size_t matmulIndex, Val column, int width) {
    Vals partials;
    for (int split = 0; split < shape.splitK; ++split)
      partials.push_back(
          load(f32(width), getAccumulatorAddress(split, item.rowInTile,
                                                 matmulIndex, column)));
    // Pairwise, because the next kernel waits for this chain.
    for (size_t next = 0; next + 1 < partials.size(); next += 2)
      partials.push_back(partials[next] + partials[next + 1]);
    return partials.back();
  };
  Val rowScale = item.rowScale;
  if (graph::InverseRmsOp inverseRms =
          findDeferredScale(getMatMul().getInput()))
    rowScale = computeInverseRms(inverseRms, sumSplits(getMatMulCount(), 0, 1));
  Vals accumulators;
  for (size_t index = 0; index < getMatMulCount(); ++index) {
    Val sum = sumSplits(index, item.column, item.index.width);
    accumulators.push_back(rowScale ? sum * rowScale : sum);
  }
  return accumulators;
}

void MatMulBlockTile::emitEpilogueItem(const EpilogueGroup &group,
                                       const Item &item) {
  emitIf(item.isInBounds, [&] {
    emitGroupEpilogue(elemental, group, item.index, loadAccumulators(item));
  });
}

void MatMulBlockTile::emitEpilogue(int itemsPerIteration) {
  for (const Item &item : preloaded)
    emitEpilogueItem(groups[0], item);
  if (!preloaded.empty())
    return;
  emitRangeSwitch(
      block, getBlockCounts(groups, shape), [&](size_t groupIndex, Val) {
        const EpilogueGroup &group = groups[groupIndex];
        const int count = getItemsPerThread(group),
                  step = std::min(count, itemsPerIteration);
        if (count == 1)
          return emitEpilogueItem(group, loadItems(group, 0, 1).front());
        const int itemsPerRow = shape.getColumnCount() / getItemWidth(group);
        Val usedCount =
            (rows.rowCount * itemsPerRow + (kernel.getThreadCount() - 1)) /
            kernel.getThreadCount();
        emitFor(0, usedCount, step, {}, [&](Val first) {
          // Only the stores are conditional, so that the items' latencies
          // overlap.
          const std::vector<Item> items = loadItems(group, first, step);
          for (const Item &item : items) {
            for (auto [matmul, sum] :
                 llvm::zip(group.matmuls, loadAccumulators(item)))
              elemental.bind(matmul->getResult(0), item.index, sum);
            for (Value result : group.results)
              elemental.compute(result, item.index);
          }
          for (const Item &item : items)
            emitIf(item.isInBounds, [&] {
              for (Value result : group.results)
                elemental.yield(result, item.index);
            });
        });
      });
}

} // namespace rlx::codegen::gpu
