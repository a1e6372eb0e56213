#include "lib/Target/CUDA/Attention/AttentionOperands.h"

#include "lib/Codegen/Attention/AttentionVariant.h"
#include "lib/Target/CUDA/ActivationLayout.h"

using namespace rlx::codegen::gpu;

namespace rlx::cuda {

Vals loadQuery(Kernel &kernel, graph::PagedAttentionOp op, Val token, Val head,
               Val firstColumn, int64_t size) {
  auto getColumns = [](Val start, int64_t count) {
    Vals columns;
    for (int first = 0; first < count; first += 32)
      for (int vec4 : {0, 4})
        columns.push_back(start + 8 * Thread().indexInGroup + (first + vec4));
    return columns;
  };
  const int64_t paddedSize = KvLayout(op.getCache().getType()).paddedSize;
  Elemental elemental(kernel);
  Vals vec4s = loadHead(elemental, op.getQueries(), token, head,
                        getColumns(firstColumn, size), 4,
                        size < paddedSize ? getColumns(0, paddedSize) : Vals()),
       words;
  for (size_t index = 0; index < vec4s.size(); index += 2)
    words.push_back(bitcast(convert(concat({vec4s[index], vec4s[index + 1]}) *
                                        AttentionVariant(op).getQueryScale(),
                                    f16()),
                            i32(4)));
  return words;
}

void preloadOutput(Elemental &elemental, graph::PagedAttentionOp op,
                   const OutputVector &vector) {
  if (const int64_t size = graph::getShape(op).back(); size % 4 == 0)
    elemental.preload(getFusionResult(op),
                      {vector.token, vector.head * size + vector.column, 4});
}

void storeOutput(Kernel &kernel, Elemental &elemental,
                 graph::PagedAttentionOp op, const OutputVector &vector,
                 Val vec4) {
  const int64_t size = graph::getShape(op).back();
  const int width = getVectorWidth(size, 4);
  auto pack = getFusionResult(op).getDefiningOp<graph::PackActivationsOp>();
  for (int first = 0; first < 4; first += width) {
    const Index index{vector.token, vector.head * size + vector.column + first,
                      width};
    emitIf(vector.column + first < size, [&] {
      if (!pack) {
        elemental.bind(op, index, slice(vec4, first, width));
        return elemental.yield(getFusionResult(op), index);
      }
      const ActivationLayout layout(pack);
      Val packed = kernel.getResult(pack);
      layout.storeVec4(vec4, packed, index.row, index.column);
      // A weighted mean of f16 values fits in f16, so the row's scale is 1.
      emitIf(equal(index.column, 0), [&] {
        store(Val(1.0), layout.getScaleAddress(packed, index.row));
      });
    });
  }
}

} // namespace rlx::cuda
