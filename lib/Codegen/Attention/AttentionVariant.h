#pragma once

#include "lib/Codegen/Attention/OnlineSoftmax.h"
#include "lib/Codegen/Builder/Kernel.h"

namespace rlx::codegen {

/// The positions [`begin`, `end`). `begin` is null if it is always 0.
struct KeyRange {
  Val begin, end;

  Val contains(Val key) const {
    return begin ? (key < end) & (key >= begin) : key < end;
  }
};

/// The semantics of an `rlx.paged_attention`: its score transform, its mask and
/// its softmax denominator. Every back end's kernels call this, and add only
/// their own tiling.
class AttentionVariant {
public:
  explicit AttentionVariant(graph::PagedAttentionOp op) : op(op) {}

  /// Multiplies the queries, so that scores are in units of log2.
  double getQueryScale() const;
  /// The first key that `position` attends to; null if that is always 0.
  Val getFirstKey(Val position) const;
  KeyRange getVisibleKeys(Val position) const;

  Val transformScore(Val score) const;
  /// The transformed score, or -infinity if `key` is outside `visible`. `score`
  /// and `key` may be vectors.
  Val maskScore(Val score, Val key, const KeyRange &visible) const;
  /// Divides the output of query head `head`. `softmax` covers all of its keys.
  Val getDenominator(Kernel &kernel, const OnlineSoftmax &softmax,
                     Val head) const;

private:
  /// An op's getters are not const.
  mutable graph::PagedAttentionOp op;
};

} // namespace rlx::codegen
