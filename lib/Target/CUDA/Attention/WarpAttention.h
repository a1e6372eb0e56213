// One warp's attention of 8 or 16 queries over tiles of 16 keys, with an online
// softmax.
//
// The scores are [queries, keys], so a lane's accumulators are exactly its part
// of the B operand in V' x P'. The output is therefore transposed, [dimensions,
// queries], and 8 queries need no padding to the 16 rows of an MMA.
//
// A head of more than 128 dimensions would not fit in a warp's registers. A set
// of warps then splits the head, and adds up its partial scores in shared
// memory.
#pragma once

#include "lib/Codegen/Attention/AttentionVariant.h"
#include "lib/Codegen/GPU/KvHead.h"

namespace rlx::cuda {

using namespace codegen;
using namespace codegen::gpu;

/// The warps that split one head. Each has a multiple of 32 dimensions.
int getWarpsPerHead(const KvLayout &layout);
/// The first dimension of this warp's part of the head.
Val getFirstHeadColumn(const KvLayout &layout);

class WarpAttention {
public:
  /// Queries g and, with two query tiles, g + 8 attend to `visibleKeys`. The
  /// warp takes key tiles `first`, `first + stride` and so on, before `end`.
  struct Range {
    std::vector<KeyRange> visibleKeys;
    Val first, stride, end;
    /// Values from this position on are uninitialised, and may be NaN.
    Val validKeyCount;
    /// The offset of `first` from that of the block's first warp set. The sets
    /// meet at the block's barrier, so all run as many iterations as that one.
    Val lag = 0;
  };

  WarpAttention(Kernel &kernel, const AttentionVariant &variant,
                const KvHead &cache, Range range);

  /// The number of dimensions that this warp has, and the first of them. Below,
  /// dimensions count from there.
  const int size;
  const Val firstColumn;

  /// `queries[tile][i]` is this lane's 8 dimensions from 32i + 8t on, as scaled
  /// f16. Both loops first start their own loads, and then call this.
  using Queries = llvm::function_ref<std::vector<Vals>()>;
  /// Each warp set loads its own key tiles, straight into registers.
  void runWithPrivateLoads(Queries queries);
  /// All warp sets have the same range, whose tiles pass through shared memory.
  void runWithSharedPipeline(int stageCount, Queries queries);

  /// For each query tile, the state of query g.
  std::vector<OnlineSoftmax> softmax;
  /// Visits this lane's dimensions of query 2t + `odd`, four at a time and not
  /// yet normalised. Here `column` counts from the head's start.
  void forEachOutputVector(
      int tile, int odd,
      llvm::function_ref<void(Val column, Val vec4)> body) const;
  /// The value that the lanes of group 2t + `odd` hold.
  Val shuffleFromColumn(Val value, int odd) const;

private:
  /// Which of 8 keys is column `index` of the scores. The order makes the loads
  /// of values whole cache lines, or free of bank conflicts.
  Val getKey(Val index) const;
  /// A lane has this many adjacent dimensions of the values from `first` on.
  int getValueWidth(int first) const { return size - first >= 64 ? 8 : 4; }
  void loadKeys(Val keyTile);
  void loadValues(Val keyTile);
  void reducePartialScores(Vals &scores, int queryTileCount);
  Vals computeScores(const std::vector<Vals> &queries) const;
  Vals computeProbabilities(Val keyTile, Vals scores);
  void addValues(Val keyTile, const Vals &probabilities);

  void reduceRowSums();
  /// `iterArgs`, after each tile's `rowMax` and `rowSum`.
  IterArgs withSoftmax(const IterArgs &others);

  Kernel &kernel;
  const AttentionVariant &variant;
  const KvHead &cache;
  Range range;
  Thread thread;
  bool readsSharedMemory = false;
  /// For every 64 dimensions, `values` has an entry for each of a lane's four
  /// keys.
  Vals keys, values;
  /// Double-buffered, so that an iteration needs one barrier.
  Val exchange, bufferIndex = 0;
  int64_t bufferBytes;
  /// For each query tile, the accumulators of every 16 dimensions.
  std::vector<Vals> output;
};

} // namespace rlx::cuda
