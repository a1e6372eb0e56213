// Split-KV: which token, and which part of its keys, a block of decode
// attention has.
#pragma once

#include "lib/Codegen/Attention/AttentionVariant.h"
#include "lib/Target/CUDA/Attention/Attention.h"

namespace rlx::cuda {

using namespace codegen;

/// The keys that a token reads from the cache, which exclude its own if the
/// kernel stores that; and the tiles that hold them.
struct CachedKeys : KeyRange {
  CachedKeys(graph::PagedAttentionOp op, Val position);

  Val firstTile, endTile;
};

struct SplitKv {
  /// With `max_total_splits`, a step has that many blocks per KV head for every
  /// so many rows: one for each row, and the rest for splits.
  static constexpr int kRowsPerPool = 64;

  /// The blocks that a step has for each KV head.
  static Extent getBlockCount(graph::PagedAttentionOp op,
                              graph::AttentionConfigAttr config, StepRows rows);
  /// A bound on `firstPartial + count`.
  static int getMaxPartialCount(graph::AttentionConfigAttr config) {
    return std::max(2 * config.getMaxTotalSplits(), config.getSplitKv());
  }

  /// `block` is below `getBlockCount`.
  SplitKv(Kernel &kernel, graph::PagedAttentionOp op,
          graph::AttentionConfigAttr config, StepRows rows, Val block);

  /// The block is idle unless `index < count`.
  Val row, index, count;
  /// If `count` exceeds 1: where the row's partials start among the step's.
  Val firstPartial = 0;
};

} // namespace rlx::cuda
