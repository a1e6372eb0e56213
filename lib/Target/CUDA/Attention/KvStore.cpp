// Writes a step's keys and values to the KV cache. A warp has one head of one
// token.
#include "lib/Target/CUDA/Attention/Attention.h"
#include "lib/Target/CUDA/Attention/KvFragments.h"

using namespace mlir;
using namespace rlx::codegen;
using namespace rlx::codegen::gpu;

namespace rlx::cuda {

static void storeToken(Kernel &kernel, graph::KvStoreOp op, Val token,
                       Val head) {
  KvHead cache(kernel, op.getCache(), token, head);
  Val tile = cache.getNewTileAddress();
  waitForInputs();
  Elemental elemental(kernel);
  auto loadOwnHead = [&](Value tensor) {
    return loadHead(elemental, tensor, token, head, getWarpColumns(cache),
                    kWarpSize);
  };
  Vals key = loadOwnHead(op.getKeys()), value = loadOwnHead(op.getValues());
  storeKey(cache, tile, key);
  storeValue(cache, tile, value);
}

void emitKvStore(FusionKernelBuilder &kernels, StepRows rows) {
  constexpr int kWarpCount = 8, kBlocksPerTile = kTileTokenCount / kWarpCount;
  auto op = kernels.getFirstOp<graph::KvStoreOp>();
  kernels.addKernel("kv_store", kWarpCount * kWarpSize, [&](Kernel &kernel) {
    kernel.setGrid(rows == StepRows::All
                       ? Extent(Symbol::Tokens, kWarpCount)
                       : Extent(Symbol::Tiles) * kBlocksPerTile,
                   op.getType().getHeadCount());
    emitKernelPrologue(kernel);
    Val block = kernel.getBlockId(0);
    const auto [first, count] =
        rows == StepRows::All
            ? TokenRanges::Range{0, kernel.getSize(Symbol::Tokens)}
            : TokenRanges(rows).loadRange(kernel, block / kBlocksPerTile);
    Val offset =
        (rows == StepRows::All ? block : block % kBlocksPerTile) * kWarpCount +
        Thread().warp;
    emitIf(offset < count, [&] {
      storeToken(kernel, op, first + offset, kernel.getBlockId(1));
    });
  });
}

} // namespace rlx::cuda
