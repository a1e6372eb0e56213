// Computes the elemental ops around a fusion's root op, at the indices where a
// schedule needs them.
#pragma once

#include "lib/Codegen/Builder/Kernel.h"

#include <map>

namespace rlx::codegen {

/// `width` consecutive values of one row of a tensor. The width is a power of
/// two that divides both the column and the row size.
struct Index {
  Val row;
  Val column;
  int width = 1;
  /// If set, the values need only lie within one slice of the last dimension.
  /// This is for static shapes on the CPU, whose loads need no alignment.
  bool isUnaligned = false;
};

/// Computes elements of a fusion's values from its arguments. Norms.h says what
/// a schedule must do for the fusion's norms.
class Elemental {
public:
  explicit Elemental(Kernel &kernel) : kernel(kernel) {}

  Val compute(mlir::Value tensor, Index index);
  /// Like `compute`, but zero from column `limit` on. The width need not divide
  /// anything: `multiple` divides the limit and the row size, and the column is
  /// a multiple of the width or of `multiple`.
  Val computeOrZero(mlir::Value tensor, Index index, Val limit,
                    int64_t multiple);

  /// Defines `tensor` at `index`. A schedule binds the root op's result before
  /// it yields.
  void bind(mlir::Value tensor, Index index, Val value);
  /// Loads the full-size tensors that the epilogue combines with the root op's
  /// result, so that their latency overlaps the main loop.
  void preload(mlir::Value tensor, Index index);
  /// Stores `tensor` at `index` to the fusion's result.
  void yield(mlir::Value tensor, Index index);

private:
  Val computeOp(mlir::Value tensor, Index index);
  Val loadArgument(mlir::Value argument, Index index);
  Val computeBroadcast(mlir::Value operand, mlir::Value result, Index index);
  Val computeRope(graph::RopeOp rope, Index index);
  Val computeInHalves(mlir::Value tensor, Index index);
  Val compute(mlir::Value tensor, llvm::ArrayRef<Val> coordinates, int width,
              bool isUnaligned = false);
  Val computeFlat(mlir::Value tensor, Val flat, int width, bool isAligned);
  Val computeUnalignedReduce(graph::ReduceOp op, Vals position, int width);
  Val computeView(mlir::Operation *op, Index index);
  Val computeConcat(graph::ConcatOp op, Index index);
  Val computeReduce(graph::ReduceOp op, Index index);
  Val computeMatMul(graph::MatMulOp op, Index index);

  Kernel &kernel;
  std::map<std::tuple<void *, void *, void *, int>, Val> cache;
};

/// The yielded values that precede the fusion's root op, such as a residual
/// that a later layer reads again.
llvm::SmallVector<mlir::Value> getPrologueResults(graph::FusionOp fusion);

/// The largest power of two up to `maxWidth` that divides `size`.
int getVectorWidth(int64_t size, int maxWidth);
/// The vector width at which a loop should yield `result`, on a target with
/// `laneCount` lanes.
int getLoopVectorWidth(mlir::Value result, int laneCount);
/// The widest unaligned `Index` that a last dimension of `size` allows.
int getUnalignedWidth(int64_t size, int laneCount);
/// An estimate of the values that a loop reads for each element of `result`.
int64_t estimateLoopWork(mlir::Value result);

} // namespace rlx::codegen
