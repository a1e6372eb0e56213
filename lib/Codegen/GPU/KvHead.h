// The addressing of a GPU's KV cache, and the loads of a head's new keys,
// values and queries.
//
// A page holds each head's positions in tiles of 16: the keys, then the values.
// Both are padded with zeros to one size, a multiple of 32. CUDA and Metal each
// choose the order within a tile.
#pragma once

#include "lib/Codegen/Attention/KvCodec.h"
#include "lib/Codegen/Attention/Paging.h"
#include "lib/Codegen/Elemental/Norms.h"
#include "lib/Codegen/GPU/Warp.h"

namespace rlx::codegen::gpu {

struct KvLayout {
  static constexpr int kTileKeyCount = 16;
  static constexpr int kFragmentBytes = 512;

  explicit KvLayout(graph::KvCacheType type)
      : headCount(type.getHeadCount()), valueSize(type.getValueSize()),
        paddedSize(roundUp(std::max(type.getKeySize(), valueSize), 32)),
        paging(type), codec(type) {}

  /// The fragments in a tile's keys, and also in its values.
  int getFragmentCount() const { return paddedSize / 16; }
  int getTileBytes() const { return 2 * getFragmentCount() * kFragmentBytes; }
  Extent getBytes() const;

  int64_t headCount, valueSize, paddedSize;
  Paging paging;
  KvCodec codec;
};

/// One head of one sequence.
class KvHead : public KvLayout {
public:
  KvHead(Kernel &kernel, mlir::Value cache, Val token, Val head);

  Val getTileAddress(Val tile) const;
  /// The tile that holds the token's position.
  Val getNewTileAddress() const {
    return getTileAddress(position / kTileKeyCount);
  }

  Val position;

private:
  Val start, pageTable;
};

/// Loads one head of a tensor of [tokens, heads, size], and applies any
/// deferred scale. `laneCount` lanes cooperate; this one gets four values at
/// each of `columns`, zero past the end. If those do not cover the head,
/// `allColumns` must.
Vals loadHead(Elemental &elemental, mlir::Value tensor, Val token, Val head,
              const Vals &columns, int laneCount, const Vals &allColumns = {});
/// The columns at which the lanes of a whole warp cover a head.
Vals getWarpColumns(const KvLayout &layout);
/// Calls `body(column, vec4)` for the vectors within the padded head.
void forEachHeadVector(const KvLayout &layout, const Vals &vec4s,
                       llvm::function_ref<void(Val, Val)> body);

} // namespace rlx::codegen::gpu
