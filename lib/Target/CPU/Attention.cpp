// Attention over the paged KV cache, one page at a time with an online softmax.
//
// Take 4 query heads of size 64 per KV head, on AVX2. A block has one KV head
// and one span of up to 16 tokens: 64 query rows. For each page it takes them 4
// at a time: scores against 64 keys, their exponentials, and those times 64
// values. The page (16 KiB) stays in L1 for all the rows.
//
// One token has too few KV heads to occupy many threads. So page p belongs to
// split p % n of a fixed number (split-KV), each has a block, and a second
// kernel merges the partials. A span's block computes the same partials one
// after the other, so that a token's result has the same bits in any step.
#include "lib/Codegen/Attention/AttentionVariant.h"
#include "lib/Target/CPU/Emitters.h"
#include "lib/Target/CPU/KvLayout.h"
#include "lib/Target/CPU/PrefetchStreams.h"

using namespace rlx::codegen;

namespace rlx::cpu {
namespace {

constexpr int kPageLength = step::kPageTokens;
constexpr int kStreamCount = 4;

/// The byte offsets in a query row's state: its unnormalised output, a vector
/// whose lanes add up to `rowSum`, and `rowMax`.
struct RowStateLayout {
  explicit RowStateLayout(const KvPageLayout &cache)
      : rowSumOffset(cache.getValueBlockCount() * kVectorBytes),
        rowMaxOffset(rowSumOffset + kVectorBytes),
        bytes(rowMaxOffset + kVectorBytes) {}

  int64_t rowSumOffset, rowMaxOffset, bytes;
};

/// The column blocks of a page's keys or values.
struct ColumnBlocks {
  Val page;
  int64_t offset, bytes;
  /// The number of blocks that are multiplied at once.
  int blocksPerStep;
};

class AttentionEmitter {
public:
  AttentionEmitter(graph::PagedAttentionOp op,
                   graph::AttentionConfigAttr config)
      : op(op), variant(op), cache(op.getCache().getType()), stateLayout(cache),
        gqaGroupSize(getGqaGroupSize(op)),
        isDecode(config.getPhase() == graph::AttentionPhase::Decode),
        splitCount(config.getSplitKv()), tileM(config.getTileM()),
        tileBlockCount(config.getTileN() / kLanes) {}

  void emit(FusionKernelBuilder &kernels) {
    kernels.addKernel("attention", 1, [&](Kernel &kernel) { attend(kernel); });
    if (hasBlockPerSplit())
      kernels.addKernel("merge", 1, [&](Kernel &kernel) {
        kernel.setGrid(cache.headCount, getRowExtent(op));
        Val head = kernel.getBlockId(0);
        storeOutputs(kernel, getPartials(kernel, head), 0, head, gqaGroupSize);
      });
  }

private:
  bool hasBlockPerSplit() const { return isDecode && splitCount > 1; }
  int64_t getPartialBytes() const {
    return getBlockRowCount() * stateLayout.bytes;
  }
  int64_t getBlockRowCount() const {
    return roundUp((isDecode ? 1 : step::kSpanTokens) * gqaGroupSize, tileM);
  }
  Val getPartials(Kernel &kernel, Val head) const {
    return kernel.getScratch("shares",
                             cache.headCount * splitCount * getPartialBytes()) +
           head * (splitCount * getPartialBytes());
  }
  Val getFirstKey(Val position) const {
    Val first = variant.getFirstKey(position);
    return first ? first : 0;
  }

  void attend(Kernel &kernel) {
    const bool inSpans = !hasOutputRows(op);
    kernel.setGrid(cache.headCount, inSpans ? Symbol::Spans : getRowExtent(op),
                   hasBlockPerSplit() ? splitCount : 1);
    Val head = kernel.getBlockId(0);
    Val firstRow = kernel.getBlockId(1), tokenCount = 1;
    if (inSpans) {
      Val span = kernel.getStepBuffer(step::kSpans) + 8 * kernel.getBlockId(1);
      firstRow = load(i32(), span);
      tokenCount = isDecode ? 1 : load(i32(), span + 4);
    }
    Val firstToken = codegen::getToken(kernel, op, firstRow);
    Val rowCount = tokenCount * gqaGroupSize;
    Val paddedRowCount = (rowCount + (tileM - 1)) / tileM * tileM;
    Val firstPosition = loadPosition(kernel, firstToken);
    auto getRowToken = [&](Val row) {
      return min(row / gqaGroupSize, tokenCount - 1);
    };

    RowBuffer query(kernel, cache.keySize);
    int64_t queryBytes = 4 * query.paddedSize;
    Val queries = kernel.allocateShared(getBlockRowCount() * queryBytes);
    Val scores = kernel.allocateShared(tileM * kPageLength * 4);
    Val partials = hasBlockPerSplit()
                       ? getPartials(kernel, head)
                       : kernel.allocateShared(splitCount * getPartialBytes());
    emitRepeat(paddedRowCount, [&](Val row) {
      Val scale = query.fill(op.getQueries(), firstRow + getRowToken(row),
                             (head * gqaGroupSize + row % gqaGroupSize) *
                                 cache.keySize) *
                  variant.getQueryScale();
      emitFor(0, query.paddedSize, kLanes, {}, [&](Val column) {
        store(query.loadValues(column) * scale,
              queries + row * queryBytes + 4 * column);
      });
    });

    Val begin = getFirstKey(firstPosition) / kPageLength;
    Val end = (firstPosition + tokenCount - 1) / kPageLength + 1;
    auto attendSplit = [&](Val split) {
      Val states = partials + split * getPartialBytes();
      emitRepeat(paddedRowCount, [&](Val row) {
        clearState(states + row * stateLayout.bytes);
      });
      Val firstPage =
          begin + (split + splitCount - begin % splitCount) % splitCount;
      emitFor(firstPage, end, splitCount, {}, [&](Val page) {
        Val keys =
            cache.getHeadAddress(kernel, op.getCache(), firstToken, page, head);
        if (isDecode)
          nextPage = {cache.getHeadAddress(kernel, op.getCache(), firstToken,
                                           min(page + splitCount, end - 1),
                                           head),
                      cache.getHeadBytes() / kStreamCount, kStreamCount};
        emitFor(0, paddedRowCount, tileM, {}, [&](Val first) {
          Vals positions;
          for (int row = 0; row < tileM; ++row)
            positions.push_back(firstPosition + getRowToken(first + row));
          addPage(keys, page * kPageLength, positions,
                  queries + first * queryBytes, queryBytes, scores,
                  states + first * stateLayout.bytes);
        });
      });
    };
    if (hasBlockPerSplit())
      return attendSplit(kernel.getBlockId(2));
    emitRepeat(splitCount, attendSplit);
    storeOutputs(kernel, partials, firstRow, head, rowCount);
  }

  void clearState(Val state) const {
    emitFor(0, stateLayout.rowMaxOffset, kVectorBytes, {}, [&](Val offset) {
      store(constant(f32(kLanes), 0), state + offset);
    });
    store(OnlineSoftmax::kInitialMax, state + stateLayout.rowMaxOffset);
  }

  /// `positions` are those of the tile's query rows.
  void addPage(Val page, Val pageStart, const Vals &positions, Val queries,
               int64_t queryBytes, Val scores, Val states) {
    Val end = min(variant.getVisibleKeys(positions.back()).end - pageStart,
                  kPageLength);
    ColumnBlocks keys{
        page, 0, cache.getKeyBlockBytes(),
        getVectorWidth(KvPageLayout::kKeyBlockCount, tileBlockCount)};
    emitFor(0, end, keys.blocksPerStep * kLanes, {}, [&](Val slot) {
      multiply(
          keys, slot / kLanes, queries, queryBytes, 0, cache.keySize,
          [](int, Val) { return constant(f32(kLanes), 0); },
          [&](int row, Val block) {
            return scores + row * kPageLength * 4 + block * kVectorBytes;
          });
    });

    Vals corrections;
    for (auto [row, position] : llvm::enumerate(positions))
      corrections.push_back(computeProbabilities(
          scores + row * kPageLength * 4, pageStart,
          variant.getVisibleKeys(position), states + row * stateLayout.bytes));

    ColumnBlocks values{
        page, cache.getValuesOffset(), KvPageLayout::kValueBlockBytes,
        getVectorWidth(cache.getValueBlockCount(), tileBlockCount)};
    auto getOutputAddress = [&](int row, Val block) {
      return states + row * stateLayout.bytes + block * kVectorBytes;
    };
    emitFor(0, cache.getValueBlockCount(), values.blocksPerStep, {},
            [&](Val first) {
              multiply(
                  values, first, scores, kPageLength * 4,
                  max(getFirstKey(positions.front()) - pageStart, 0), end,
                  [&](int row, Val block) {
                    return load(f32(kLanes), getOutputAddress(row, block)) *
                           corrections[row];
                  },
                  getOutputAddress);
            });
  }

  /// Multiplies the tile's rows of `lhs` by rows [`begin`, `end`) of the column
  /// blocks from `first` on, adds `getInitial`, and stores at `getTarget`.
  void multiply(const ColumnBlocks &blocks, Val first, Val lhs,
                int64_t rowBytes, Val begin, Val end,
                llvm::function_ref<Val(int, Val)> getInitial,
                llvm::function_ref<Val(int, Val)> getTarget) const {
    std::vector<Vals> accumulators(blocks.blocksPerStep);
    for (auto [block, sum] : llvm::enumerate(accumulators))
      for (int row = 0; row < tileM; ++row)
        sum.push_back(getInitial(row, first + block));
    Val pageOffset = blocks.offset + first * blocks.bytes;
    Val start = blocks.page + pageOffset;
    emitFor(begin, end, 1, {accumulators}, [&](Val step) {
      // Prefetches as much of the next page as has been read of this one.
      const int bytes = blocks.blocksPerStep * kBlockRowBytes;
      for (int offset = 0; nextPage && offset < bytes; offset += kVectorBytes)
        nextPage->prefetchLine((pageOffset + step * bytes + offset) /
                               kVectorBytes);
      for (auto [block, sum] : llvm::enumerate(accumulators)) {
        Val address =
            start + extendToI64(step) * kBlockRowBytes + block * blocks.bytes;
        Val rhs = cache.codec.loadFloats(address, kLanes);
        for (int row = 0; row < tileM; ++row)
          sum[row] = fma(
              rhs, load(f32(), lhs + 4 * extendToI64(step) + row * rowBytes),
              sum[row]);
      }
    });
    for (auto [block, sum] : llvm::enumerate(accumulators))
      for (int row = 0; row < tileM; ++row)
        store(sum[row], getTarget(row, first + block));
  }

  /// Turns a row's scores into probabilities, in place. Returns the correction
  /// of its earlier output.
  Val computeProbabilities(Val scores, Val pageStart, const KeyRange &visible,
                           Val state) {
    Vals laneIndices;
    for (int lane = 0; lane < kLanes; ++lane)
      laneIndices.push_back(lane);
    Val previousMax = load(f32(), state + stateLayout.rowMaxOffset);
    Val laneMax = splat(previousMax, kLanes);
    emitFor(0, kPageLength, kLanes, {laneMax}, [&](Val first) {
      Val score =
          variant.maskScore(load(f32(kLanes), scores + 4 * first),
                            (pageStart + first) + concat(laneIndices), visible);
      store(score, scores + 4 * first);
      laneMax = fastMax(laneMax, score);
    });
    OnlineSoftmax online{previousMax,
                         load(f32(kLanes), state + stateLayout.rowSumOffset)};
    Val correction = online.rescale(reduce(laneMax, fastMax));
    emitFor(0, kPageLength, kLanes, {online.rowSum}, [&](Val first) {
      Val probabilities =
          online.computeProbabilities(load(f32(kLanes), scores + 4 * first));
      store(probabilities, scores + 4 * first);
      online.rowSum += probabilities;
    });
    store(online.rowSum, state + stateLayout.rowSumOffset);
    store(online.rowMax, state + stateLayout.rowMaxOffset);
    return correction;
  }

  void storeOutput(Kernel &kernel, Val token, Val head, Val state) {
    const OnlineSoftmax online{
        load(f32(), state + stateLayout.rowMaxOffset),
        reduce(load(f32(kLanes), state + stateLayout.rowSumOffset), add)};
    Val scale = 1.0 / variant.getDenominator(kernel, online, head);
    int width = getVectorWidth(cache.valueSize, kLanes);
    emitFor(0, cache.valueSize, width, {}, [&](Val column) {
      Elemental elemental(kernel);
      Index index{token, head * cache.valueSize + column, width};
      elemental.bind(op, index, load(f32(width), state + 4 * column) * scale);
      elemental.yield(getFusionResult(op), index);
    });
  }

  /// Merges the partials of each of a block's query rows, and stores the
  /// result.
  void storeOutputs(Kernel &kernel, Val partials, Val firstRow, Val head,
                    Val rowCount) {
    Val merged = kernel.allocateShared(stateLayout.bytes);
    emitRepeat(rowCount, [&](Val row) {
      auto getState = [&](Val split) {
        return partials + split * getPartialBytes() + row * stateLayout.bytes;
      };
      auto loadMax = [&](Val split) {
        return load(f32(), getState(split) + stateLayout.rowMaxOffset);
      };
      Val mergedMax = OnlineSoftmax::kInitialMax;
      emitFor(0, splitCount, 1, {mergedMax}, [&](Val split) {
        mergedMax = fastMax(mergedMax, loadMax(split));
      });
      clearState(merged);
      store(mergedMax, merged + stateLayout.rowMaxOffset);
      emitRepeat(splitCount, [&](Val split) {
        Val correction = OnlineSoftmax{loadMax(split)}.getCorrection(mergedMax);
        // The sum follows the output, and takes the same corrections.
        emitFor(0, stateLayout.rowMaxOffset, kVectorBytes, {}, [&](Val offset) {
          store(fma(load(f32(kLanes), getState(split) + offset), correction,
                    load(f32(kLanes), merged + offset)),
                merged + offset);
        });
      });
      storeOutput(kernel, firstRow + row / gqaGroupSize,
                  head * gqaGroupSize + row % gqaGroupSize, merged);
    });
  }

  graph::PagedAttentionOp op;
  AttentionVariant variant;
  KvPageLayout cache;
  RowStateLayout stateLayout;
  int64_t gqaGroupSize;
  bool isDecode;
  int64_t splitCount;
  int tileM, tileBlockCount;
  /// In decode, which is bound by memory: this head in the next page.
  std::optional<PrefetchStreams> nextPage;
};

} // namespace

graph::AttentionConfigAttr selectAttentionConfig(graph::PagedAttentionOp op,
                                                 const Isa &isa,
                                                 const Tuning &tuning) {
  const bool isDecode = getMaxRowCount(op) == 1;
  const int64_t gqaGroupSize = getGqaGroupSize(op);
  const int tileM =
      isDecode
          ? ceilDiv(gqaGroupSize, ceilDiv(gqaGroupSize, isa.accumulatorCount))
          : 4;
  const int splitKv = ceilDiv(tuning.get(TuningKey::CpuAttentionBlocks, 16),
                              op.getCache().getType().getHeadCount());
  return graph::AttentionConfigAttr::get(
      op.getContext(),
      isDecode ? graph::AttentionPhase::Decode : graph::AttentionPhase::Prefill,
      tileM,
      /*tile_n=*/kLanes *
          llvm::bit_floor<unsigned>(isa.accumulatorCount / tileM),
      /*warps=*/1, /*stages=*/1, splitKv, /*tiles_per_split=*/1,
      /*max_total_splits=*/0);
}

void emitAttention(FusionKernelBuilder &kernels) {
  AttentionEmitter(kernels.getFirstOp<graph::PagedAttentionOp>(),
                   kernels.getConfig<graph::AttentionConfigAttr>())
      .emit(kernels);
}

} // namespace rlx::cpu
