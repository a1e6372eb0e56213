// The page tables of the KV cache, and the step inputs that attention reads.
#pragma once

#include "lib/Codegen/Builder/Kernel.h"
#include "runtime/Format/Step.h"

namespace rlx::codegen {

/// The pages of a KV cache: a whole sequence's, or a sliding window's.
class Paging {
public:
  explicit Paging(graph::KvCacheType cache)
      : hasWindow(cache.getWindow() > 0) {}

  Extent getPageCount() const {
    return hasWindow ? Symbol::WindowPages : Symbol::Pages;
  }
  /// The address of the page table of `token`'s sequence.
  Val getTableAddress(Kernel &kernel, Val token) const {
    Val sequence =
        load(i32(), kernel.getStepBuffer(step::kSequences) + 4 * token);
    Val table =
        kernel.getStepBuffer(hasWindow ? step::kWindowTable : step::kPageTable);
    return table +
           4 * extendToI64(sequence) * kernel.getSize(Symbol::SequencePages);
  }

private:
  bool hasWindow;
};

/// The number of query heads that share a KV head.
inline int getGqaGroupSize(graph::PagedAttentionOp attention) {
  return graph::getShape(attention)[1] /
         attention.getCache().getType().getHeadCount();
}

/// Whether only the tokens whose logits are requested have queries, so that the
/// queries do not form spans.
inline bool hasOutputRows(graph::PagedAttentionOp attention) {
  return graph::getDynamicDim(attention.getResult()) == graph::Dim::Outputs;
}

/// The token of a row of queries.
inline Val getToken(Kernel &kernel, graph::PagedAttentionOp attention,
                    Val row) {
  return hasOutputRows(attention)
             ? load(i32(), kernel.getStepBuffer(step::kOutputRows) + 4 * row)
             : row;
}

inline Val loadPosition(Kernel &kernel, Val token) {
  return load(i32(), kernel.getStepBuffer(step::kPositions) + 4 * token);
}

/// The fusion's one result: the attention's output after its epilogue.
inline mlir::Value getFusionResult(graph::PagedAttentionOp attention) {
  return attention->getBlock()->getTerminator()->getOperand(0);
}

} // namespace rlx::codegen
