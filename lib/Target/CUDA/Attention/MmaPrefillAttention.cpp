// Prefill attention on `mma`. A warp set has one query head of a span of up to
// 16 tokens. The sets of a block share a KV head, whose tiles they read from
// global memory once.
#include "lib/Codegen/Builder/Math.h"
#include "lib/Target/CUDA/Attention/Attention.h"
#include "lib/Target/CUDA/Attention/AttentionOperands.h"
#include "lib/Target/CUDA/Attention/WarpAttention.h"
#include "runtime/Format/Step.h"

using namespace mlir;

namespace rlx::cuda {
namespace {

constexpr int kQueryTileCount = step::kSpanTokens / 8;

void storeSpan(Kernel &kernel, graph::PagedAttentionOp op,
               const WarpAttention &attention, TokenRanges::Range span,
               Val head) {
  Elemental elemental(kernel);
  for (int tile = 0; tile < kQueryTileCount; ++tile)
    for (int odd : {0, 1}) {
      Val denominator = AttentionVariant(op).getDenominator(
          kernel, attention.softmax[tile], head);
      Val inverse = reciprocal(attention.shuffleFromColumn(denominator, odd));
      Val row = 2 * Thread().indexInGroup + (8 * tile + odd);
      emitIf(row < span.count, [&] {
        attention.forEachOutputVector(tile, odd, [&](Val column, Val vec4) {
          storeOutput(kernel, elemental, op, {span.first + row, head, column},
                      vec4 * inverse);
        });
      });
    }
}

void attendSpan(Kernel &kernel, graph::PagedAttentionOp op, int stageCount,
                TokenRanges::Range span, Val head) {
  const AttentionVariant variant(op);
  KvHead cache(kernel, op.getCache(), span.first, head / getGqaGroupSize(op));
  WarpAttention::Range range{.stride = 1,
                             .validKeyCount = cache.position + span.count};
  Val start = variant.getFirstKey(cache.position);
  range.first = start ? start / KvLayout::kTileKeyCount : 0;
  range.end = (range.validKeyCount - 1) / KvLayout::kTileKeyCount + 1;
  Vals rows;
  for (int tile = 0; tile < kQueryTileCount; ++tile) {
    rows.push_back(min(8 * tile + Thread().groupId, span.count - 1));
    range.visibleKeys.push_back(
        variant.getVisibleKeys(cache.position + rows.back()));
  }
  waitForInputs();
  WarpAttention attention(kernel, variant, cache, range);
  attention.runWithSharedPipeline(stageCount, [&] {
    std::vector<Vals> queries;
    for (Val row : rows)
      queries.push_back(loadQuery(kernel, op, span.first + row, head,
                                  attention.firstColumn, attention.size));
    return queries;
  });
  storeSpan(kernel, op, attention, span, head);
}

} // namespace

void emitMmaPrefillAttention(FusionKernelBuilder &kernels,
                             graph::AttentionConfigAttr config,
                             TokenRanges ranges) {
  auto op = kernels.getFirstOp<graph::PagedAttentionOp>();
  const int warpsPerHead = getWarpsPerHead(KvLayout(op.getCache().getType()));
  const int headsPerBlock = config.getWarps() / warpsPerHead,
            spanCount = ceilDiv(ranges.getMaxLength(), step::kSpanTokens);
  kernels.addKernel(
      "attention_spans", headsPerBlock * warpsPerHead * kWarpSize,
      [&](Kernel &kernel) {
        kernel.setGrid(graph::getShape(op)[1] / headsPerBlock, spanCount,
                       ranges.getCount());
        emitKernelPrologue(kernel);
        const auto [first, count] =
            ranges.loadRange(kernel, kernel.getBlockId(2));
        // Later spans have more keys, so they are scheduled first.
        Val offset = (spanCount - 1 - kernel.getBlockId(1)) * step::kSpanTokens;
        Val head =
            kernel.getBlockId(0) * headsPerBlock + Thread().warp / warpsPerHead;
        emitIf(offset < count, [&] {
          attendSpan(kernel, op, config.getStages(),
                     {first + offset, min(count - offset, step::kSpanTokens)},
                     head);
        });
      });
}

} // namespace rlx::cuda
