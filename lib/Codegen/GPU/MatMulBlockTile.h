// One block's output tile of a matmul fusion: the weights that it reads, and
// the epilogue that turns its accumulators into results.
#pragma once

#include "lib/Codegen/GPU/Warp.h"
#include "lib/Codegen/Matmul/EpilogueGroup.h"

namespace rlx::codegen::gpu {

/// The accumulators pass through shared memory as [split][row][matmul][column].
/// Each row is padded by four floats against bank conflicts; the first of them
/// holds the sum of squares for a deferred scale, or the row's scale.
struct TileShape {
  int tileM;
  int panelCount;
  /// The number of warps that hold a partial sum of each result.
  int splitK = 1;

  int getColumnCount() const { return panelCount * kPanelRows; }
  int getRowBytes(size_t matmulCount) const {
    return 4 * (matmulCount * getColumnCount() + 4);
  }
  int getSharedBytes(llvm::ArrayRef<EpilogueGroup> groups) const;
  int64_t getBlockCount(llvm::ArrayRef<EpilogueGroup> groups) const;
};

class MatMulBlockTile {
public:
  /// The epilogue issues the loads of this many items before it stores any.
  static constexpr int kItemsPerIteration = 4;

  /// Builds `body` once for each set of epilogue groups with equal encodings,
  /// so that Q, K and V share their code. `block` is below
  /// `shape.getBlockCount`, and `rowTile` below `RowOrder::getTileCount`.
  static void forEach(Kernel &kernel, llvm::ArrayRef<EpilogueGroup> groups,
                      const TileShape &shape, Val block, Val rowTile,
                      Val memory,
                      llvm::function_ref<void(MatMulBlockTile &)> body);

  size_t getMatMulCount() const { return groups.front().matmuls.size(); }
  graph::WeightMatMul getMatMul(size_t index = 0) const {
    return groups.front().matmuls[index];
  }
  /// The address of one of the block's panels, clamped to the weight's last.
  Val getPanelAddress(Val matmulIndex, Val panel) const {
    return getPanelAddress(matmulIndex, panel, rows.expert);
  }
  Val getPanelAddress(Val matmulIndex, Val panel, Val expert) const;

  Val getAccumulatorAddress(Val split, Val row, Val matmulIndex,
                            Val column) const;
  Val getSumOfSquaresAddress(Val split, Val row) const {
    return getAccumulatorAddress(split, row, getMatMulCount(), 0);
  }

  /// Issues the epilogue's loads early, if they are few.
  void preloadEpilogue();
  /// After a barrier: reduces the splits, applies the row's scale, runs the
  /// epilogue and stores.
  void emitEpilogue(int itemsPerIteration = kItemsPerIteration);

  const RowTile &rows;
  /// If set, loads the scale of a packed input's row, which the epilogue
  /// applies.
  std::function<Val(Val rowInTile)> loadRowScale;

private:
  struct Item {
    Index index;
    /// `rowInTile` and `column` are relative to the tile.
    Val isInBounds, rowInTile, column, rowScale;
  };

  MatMulBlockTile(Kernel &kernel, llvm::ArrayRef<EpilogueGroup> groups,
                  const TileShape &shape, Val block, const RowTile &rows,
                  Val memory);
  int getItemWidth(const EpilogueGroup &group) const;
  int getItemsPerThread(const EpilogueGroup &group) const;
  std::vector<Item> loadItems(const EpilogueGroup &group, Val first, int count);
  Vals loadAccumulators(const Item &item) const;
  void emitEpilogueItem(const EpilogueGroup &group, const Item &item);

  Kernel &kernel;
  llvm::ArrayRef<EpilogueGroup> groups;
  TileShape shape;
  Val block, memory;
  /// These belong to the block's own epilogue group.
  Val firstPanel, lastPanel;
  Vals weights;
  Elemental elemental;
  std::vector<Item> preloaded;
};

} // namespace rlx::codegen::gpu
