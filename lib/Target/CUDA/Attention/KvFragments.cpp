#include "lib/Target/CUDA/Attention/KvFragments.h"

using namespace rlx::codegen;
using namespace rlx::codegen::gpu;

namespace rlx::cuda {

Val getSwizzledOffset(Val row, Val column) {
  return column / 32 * KvLayout::kFragmentBytes + row * 64 +
         (column % 32 * 2 ^ row / 2 * 16);
}

void storeKey(const KvHead &cache, Val tile, const Vals &vectors) {
  Val row = cache.position % KvLayout::kTileKeyCount;
  forEachHeadVector(cache, vectors, [&](Val column, Val vector) {
    store(cache.codec.encode(vector),
          tile + (row / 8 * getRowGroupBytes(cache) +
                  getSwizzledOffset(row % 8, column)));
  });
}

void storeValue(const KvHead &cache, Val tile, const Vals &vectors) {
  storeKey(cache, tile + cache.getTileBytes() / 2, vectors);
}

} // namespace rlx::cuda
