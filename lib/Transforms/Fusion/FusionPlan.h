// The result of fusion analysis: which ops form each fusion.
#pragma once

#include "lib/Target/Backend.h"

#include <deque>

namespace rlx::transforms {

struct FusionGroup {
  /// Whether the op's result may be used outside the group.
  bool owns(mlir::Operation *op) const {
    return epilogueOps.contains(op) || prologueOps.contains(op);
  }
  bool contains(mlir::Operation *op) const {
    return owns(op) || clonedProducers.contains(op);
  }
  mlir::Operation *getRoot() const { return epilogueOps.front(); }

  graph::FusionKind kind;
  /// The root op first, then the ops that are fused after or beside it.
  llvm::SetVector<mlir::Operation *> epilogueOps;
  /// Ops that the group recomputes for itself. Other groups may too.
  llvm::SetVector<mlir::Operation *> clonedProducers;
  /// Ops that it owns and that precede the root op.
  llvm::SetVector<mlir::Operation *> prologueOps;
};

/// One context in which a kernel computes an op's elements.
struct FusedUse {
  FusionGroup *group;
  /// The operand that gives the op an index other than the group's own, if any.
  mlir::OpOperand *reindexingUse = nullptr;
  /// Each element may be computed many times.
  bool isRecomputed = false;

  auto operator<=>(const FusedUse &) const = default;
};

struct FusionPlan {
  struct Node {
    /// The op's index in `ops`.
    int64_t position = 0;
    /// The position of the last root op that it is or depends on; else -1.
    int64_t lastRootPosition = -1;
    FusionGroup *owner = nullptr;
    llvm::SmallVector<FusedUse, 1> uses;
  };

  /// The group's ops, in block order.
  llvm::SmallVector<mlir::Operation *> getOps(const FusionGroup &group);
  /// The values that the group reads from memory.
  llvm::SetVector<mlir::Value> getInputs(const FusionGroup &group);

  /// The block's ops, without its terminator.
  llvm::SmallVector<mlir::Operation *> ops;
  llvm::DenseMap<mlir::Operation *, Node> nodes;
  std::deque<FusionGroup> groups;
};

/// Assigns every op of `block` to groups, without changing the IR.
FusionPlan analyzeFusions(mlir::Block &block, const codegen::Backend &backend);
/// Replaces the block's ops by an `rlx.fusion` for each group.
void outlineFusions(mlir::Block &block, FusionPlan &plan);

} // namespace rlx::transforms
