#include "lib/Target/CPU/KvLayout.h"

#include "lib/Target/CPU/Emitters.h"

using namespace rlx::codegen;

namespace rlx::cpu {

Val KvPageLayout::getHeadAddress(Kernel &kernel, mlir::Value cache, Val token,
                                 Val page, Val head) const {
  Val physicalPage =
      load(i32(), paging.getTableAddress(kernel, token) + 4 * page);
  return kernel.getOperand(cache) + extendToI64(physicalPage) * getPageBytes() +
         head * getHeadBytes();
}

void emitKvStore(FusionKernelBuilder &kernels) {
  graph::KvStoreOp op = kernels.getFirstOp<graph::KvStoreOp>();
  KvPageLayout layout(op.getCache().getType());
  kernels.addKernel("kv_store", 1, [&](Kernel &kernel) {
    // Adjacent positions share the cache lines of a block of keys, so one
    // thread writes them.
    kernel.setGrid(layout.headCount, getRowExtent(op.getKeys(), kLanes));
    Val head = kernel.getBlockId(0), first = kernel.getBlockId(1) * kLanes;
    Val end = min(first + kLanes, kernel.getRowCount(op.getKeys()));
    const RowBuffer key(kernel, layout.keySize),
        value(kernel, layout.valueSize);
    emitFor(first, end, 1, {}, [&](Val token) {
      Val position = loadPosition(kernel, token);
      Val slot = position % step::kPageTokens;
      Val page = layout.getHeadAddress(kernel, op.getCache(), token,
                                       position / step::kPageTokens, head);

      Val scale = key.fill(op.getKeys(), token, head * layout.keySize);
      Val keys =
          page + slot / kLanes * layout.getKeyBlockBytes() + slot % kLanes * 2;
      int width = getVectorWidth(layout.keySize, 8);
      emitFor(0, layout.keySize, width, {}, [&](Val column) {
        Val encoded =
            layout.codec.encode(key.loadValues(column, width) * scale);
        for (int lane = 0; lane < width; ++lane)
          store(encoded[lane],
                keys + column * kBlockRowBytes + lane * kBlockRowBytes);
      });

      scale = value.fill(op.getValues(), token, head * layout.valueSize);
      Val values = page + layout.getValuesOffset() + slot * kBlockRowBytes;
      emitRepeat(layout.getValueBlockCount(), [&](Val columnBlock) {
        store(
            layout.codec.encode(value.loadValues(columnBlock * kLanes) * scale),
            values + columnBlock * KvPageLayout::kValueBlockBytes);
      });
    });
  });
}

} // namespace rlx::cpu
