// The order of keys and values within a KV tile on CUDA. Both are sequences of
// 512-byte fragments of 8 positions by 32 dimensions: first those of positions
// 0 to 7, then those of 8 to 15. A position has a line of 64 bytes in each,
// whose 16-byte chunk p lies at p ^ (position / 2).
//
// That is `wgmma`'s 64-byte swizzle, so a TMA copy of a tile is an operand as
// it is. A warp also reads a fragment into `mma` operands with one coalesced
// load.
#pragma once

#include "lib/Codegen/GPU/KvHead.h"

namespace rlx::cuda {

using codegen::Val;
using codegen::Vals;

/// The bytes of the keys, or of the values, of 8 positions.
inline int getRowGroupBytes(const codegen::gpu::KvLayout &layout) {
  return layout.getTileBytes() / 4;
}
/// The offset of a dimension of row `row`, which is below 8, in its group.
Val getSwizzledOffset(Val row, Val column);

/// A warp stores what `loadHead` returned, at the token's position in `tile`.
void storeKey(const codegen::gpu::KvHead &cache, Val tile, const Vals &vectors);
void storeValue(const codegen::gpu::KvHead &cache, Val tile,
                const Vals &vectors);

} // namespace rlx::cuda
