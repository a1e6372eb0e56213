// Which activation rows a block of a matmul or of `rlx.pack_activations` has,
// and for which expert.
//
// A dense matmul's tiles are ranges of rows. With experts there is a row for
// each assignment, numbered token * topK + k:
//
//   order     a tile has                       assignments in memory
//   unsorted  one assignment                   expert and weight of each
//   reduced   all assignments of one token     the same
//   sorted    up to G assignments of an expert a record for each tile
//
// A record holds its expert, its row count and G assignment numbers. Unused
// tiles have a row count of 0.
#pragma once

#include "lib/Codegen/Builder/Kernel.h"

namespace rlx::codegen {

constexpr int kAssignmentBytes = 8;

/// The sizes and the storage of a tensor of expert assignments.
struct Assignments {
  explicit Assignments(mlir::Value tensor);

  bool isSorted() const { return groupSize > 1; }
  /// An upper bound for any routing.
  Extent getTileCount() const;
  Extent getBytes() const;
  Val getRecordAddress(Val buffer, Val tile) const {
    return buffer + tile * (kRecordHeaderBytes + 4 * groupSize);
  }

  static constexpr int kRecordHeaderBytes = 8;
  mlir::Value tensor;
  int expertCount, topK, groupSize;
};

struct RowOrder {
  RowOrder(graph::WeightMatMul matmul);
  RowOrder(graph::PackActivationsOp stage);

  /// The maximum number of rows that share a weight matrix.
  int64_t getMaxRowCount() const;
  /// With experts, `tileM` must be their group size.
  Extent getTileCount(int tileM) const;
  /// The length of one input row.
  int64_t getK() const { return graph::getShape(input).back(); }

  mlir::Value input;
  std::optional<Assignments> assignments;
  bool isReduced = false;
};

/// The start of a row in a tensor, in the coordinates of an `Index`.
struct RowOrigin {
  Val row;
  Val column;
};

class RowTile {
public:
  RowTile(Kernel &kernel, const RowOrder &order, Val tile, int tileM);

  /// Builds `body` so that it runs unless the tile is unused.
  void emitIfUsed(llvm::function_ref<void()> body) const;
  /// `rowInTile` is below `rowCount`.
  RowOrigin getInputOrigin(Val rowInTile) const;
  RowOrigin getResultOrigin(Val rowInTile, int64_t columnCount) const;
  /// The k-th expert of a reduced tile. It may be read before the grid
  /// dependency wait.
  Val loadReducedExpert(Val k) const;

  const RowOrder order;
  /// The tile's first row in a packed input, and its row count.
  Val firstRow, rowCount;
  /// 0 for a dense or a reduced tile.
  Val expert = 0;

private:
  Val assignmentData;
};

} // namespace rlx::codegen
