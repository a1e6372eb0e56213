// The structure of a matmul fusion.
#pragma once

#include "lib/Codegen/Elemental/Elemental.h"
#include "lib/Codegen/Matmul/RowTile.h"
#include "runtime/Format/Panels.h"

namespace rlx::codegen {

/// Matmuls that one epilogue combines, such as gate and up, so that a block
/// must compute the same columns of each. Q, K and V are three groups of one
/// matmul each.
struct EpilogueGroup {
  llvm::SmallVector<graph::WeightMatMul> matmuls;
  /// The yielded values that depend on them.
  llvm::SmallVector<mlir::Value> results;

  int64_t getColumnCount() const {
    return graph::getShape(results.front()).back();
  }
};

/// All matmuls of a fusion have the same input and route.
llvm::SmallVector<EpilogueGroup> getEpilogueGroups(graph::FusionOp fusion);

PanelLayout getPanelLayout(graph::WeightMatMul matmul);

/// Runs the epilogue on each matmul's accumulators at `index`, and stores the
/// results.
void emitGroupEpilogue(Elemental &elemental, const EpilogueGroup &group,
                       Index index, llvm::ArrayRef<Val> accumulators);

} // namespace rlx::codegen
