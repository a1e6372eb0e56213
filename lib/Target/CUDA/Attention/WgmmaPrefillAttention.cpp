// Prefill attention on `wgmma`, with warp specialisation.
//
// Take heads of size 128, four query heads to a KV head. A block has 128 query
// rows of one KV head: 32 tokens by its four heads. Two producer warps copy the
// keys and the values, 128 at a time, from their pages to shared memory. Each
// of two consumer warpgroups has 64 rows, and in each iteration
//
//   starts  S = Q K' for the next keys, and O += P V for the previous ones;
//   computes the softmax of S while the second product runs.
//
// The warpgroups start their products in turn, so that one's softmax also
// overlaps the other's products. Iterations cover fixed ranges of positions,
// and a masked key changes nothing, so a row's result does not depend on its
// block.
#include "lib/Target/CUDA/Attention/WgmmaPrefillAttention.h"

#include "lib/Codegen/Attention/AttentionVariant.h"
#include "lib/Target/CUDA/Attention/Attention.h"
#include "lib/Target/CUDA/Attention/AttentionOperands.h"
#include "lib/Target/CUDA/Attention/KvFragments.h"
#include "lib/Target/CUDA/WarpSpecialization.h"

using namespace mlir;

namespace rlx::cuda {
namespace {

constexpr int kRowsPerWarpgroup = 64, kSwizzleBytes = 64;
/// Named barriers. Warpgroup i starts its products after `kFirstOrderBarrier` +
/// i.
constexpr int kConsumerBarrier = 1, kFirstOrderBarrier = 2;

class WgmmaAttentionEmitter {
public:
  /// The block has `rowCount` rows from `firstRow` on. Row r is query head r %
  /// G of token `firstToken` + r / G, for a GQA group size of G.
  WgmmaAttentionEmitter(Kernel &kernel, graph::PagedAttentionOp op,
                        graph::AttentionConfigAttr config, Val firstToken,
                        Val kvHead, Val firstRow, Val rowCount)
      : kernel(kernel), op(op), config(config), variant(op),
        cache(kernel, op.getCache(), firstToken, kvHead),
        firstToken(firstToken), kvHead(kvHead), firstRow(firstRow),
        rowCount(rowCount), groupBytes(getRowGroupBytes(cache)),
        stageBytes(config.getTileN() / 8 * groupBytes),
        sliceCount(getValueSliceCount(cache)),
        sliceSize(cache.paddedSize / sliceCount),
        keyStages(kernel.allocateShared(
            std::max(2 * config.getStages() * stageBytes +
                         config.getTileM() / 8 * groupBytes,
                     config.getTileM() * getOutputRowBytes()))),
        valueStages(keyStages + config.getStages() * stageBytes),
        queries(valueStages + config.getStages() * stageBytes),
        keyPipeline(kernel, config.getStages(), config.getWarps()),
        valuePipeline(kernel, config.getStages(), config.getWarps()),
        firstVisible(variant.getVisibleKeys(getPosition(0))),
        lastVisible(variant.getVisibleKeys(getPosition(rowCount))),
        firstBlockKey(firstVisible.begin
                          ? firstVisible.begin / config.getTileN() *
                                config.getTileN()
                          : 0) {}

  void emit() {
    WarpSpecialization{config.getWarps()}.emitRoles(
        kernel,
        [&](Val warp) {
          emitIf(equal(warp, 0), [&] { copyBlocks(/*isValues=*/false); });
          emitIf(equal(warp, 1), [&] { copyBlocks(/*isValues=*/true); });
        },
        [&](Val warp) { consume(warp); });
  }

private:
  /// Rows past the block's last repeat it.
  Val getPackedRow(Val row) const { return firstRow + min(row, rowCount - 1); }
  Val getTokenOffset(Val row) const {
    return getPackedRow(row) / getGqaGroupSize(op);
  }
  Val getPosition(Val row) const {
    return cache.position + getTokenOffset(row);
  }
  Val getQueryHead(Val row) const {
    return kvHead * getGqaGroupSize(op) +
           getPackedRow(row) % getGqaGroupSize(op);
  }
  /// Padded against bank conflicts.
  int getOutputRowBytes() const { return 4 * cache.paddedSize + 32; }

  /// Copies only the positions that the sequence has written. The others may be
  /// NaN, which a probability of 0 would not cancel, so values there become 0.
  void copyBlocks(bool isValues) {
    constexpr int kTileLength = KvLayout::kTileKeyCount;
    const MbarrierPipeline &pipeline = isValues ? valuePipeline : keyPipeline;
    const int tileN = config.getTileN(),
              sourceOffset = isValues * 2 * groupBytes;
    const int fragmentsPerGroup = groupBytes / KvLayout::kFragmentBytes;
    const KeyRange copied{
        firstVisible.begin ? firstVisible.begin / kTileLength * kTileLength : 0,
        lastVisible.end};
    waitForInputs();
    MbarrierPipeline::Cursor cursor;
    emitFor(
        firstBlockKey, copied.end, tileN, {cursor.stage, cursor.phase},
        [&](Val blockKey) {
          Val stage =
              (isValues ? valueStages : keyStages) + cursor.stage * stageBytes;
          Val tileKey = blockKey + thread.lane * kTileLength;
          Val tile =
              cache.getTileAddress(min(tileKey, copied.end - 1) / kTileLength);
          pipeline.waitUntilEmpty(cursor);
          pipeline.issueCopy(cursor,
                             (thread.lane < tileN / kTileLength) &
                                 (tileKey >= copied.begin) &
                                 (tileKey + kTileLength <= copied.end),
                             stage + thread.lane * (2 * groupBytes),
                             tile + sourceOffset, 2 * groupBytes);
          // A partial last tile takes a copy for each fragment.
          emitIf(copied.end < blockKey + tileN, [&] {
            Val lastTile = (copied.end - 1) / kTileLength;
            Val offset = thread.lane * KvLayout::kFragmentBytes;
            Val lineCount = min(copied.end % kTileLength -
                                    thread.lane / fragmentsPerGroup * 8,
                                8);
            pipeline.issueCopy(
                cursor, lineCount > 0,
                stage +
                    ((lastTile - blockKey / kTileLength) * (2 * groupBytes) +
                     offset),
                cache.getTileAddress(lastTile) + (offset + sourceOffset),
                lineCount * kSwizzleBytes);
          });
          Val count =
              min(blockKey + tileN, copied.end) - max(blockKey, copied.begin);
          if (isValues)
            emitIf(count < tileN,
                   [&] { clearOtherRows(stage, blockKey, copied); });
          pipeline.commitCopies(cursor, count * (groupBytes / 8));
          cursor = pipeline.getNext(cursor);
        });
  }

  void clearOtherRows(Val stage, Val blockKey, const KeyRange &copied) {
    emitFor(0, config.getTileN() / 8, 1, {}, [&](Val group) {
      emitIf(
          copied.contains(blockKey + 8 * group + thread.groupId), {}, [] {},
          [&] {
            for (int offset = 0; offset < groupBytes;
                 offset += KvLayout::kFragmentBytes)
              store(constant(i32(4), 0),
                    stage + (group * groupBytes + 16 * thread.lane) + offset);
          });
    });
    make<kernel::FenceProxyAsyncOp>();
  }

  void synchronizeConsumers() const {
    make<kernel::NamedBarrierOp>(Val(kConsumerBarrier), kernel.getThreadCount(),
                                 /*wait=*/true);
  }

  void storeQueries(Val warp) {
    emitFor(warp, config.getTileM() / 8, config.getWarps(), {}, [&](Val group) {
      Val row = 8 * group + thread.groupId;
      Val address = queries + (group * groupBytes +
                               getSwizzledOffset(thread.groupId,
                                                 8 * thread.indexInGroup));
      for (auto [index, words] : llvm::enumerate(
               loadQuery(kernel, op, firstToken + getTokenOffset(row),
                         getQueryHead(row), 0, cache.paddedSize)))
        store(words, address + index * KvLayout::kFragmentBytes);
    });
    make<kernel::FenceProxyAsyncOp>();
    synchronizeConsumers();
  }

  /// Waits until this warpgroup may start its products, or lets the next one.
  void signalOrder(Val index, bool waits) const {
    if (const int count = config.getWarps() / kWarpsPerWarpgroup; count > 1)
      make<kernel::NamedBarrierOp>(index % count + kFirstOrderBarrier,
                                   2 * kWarpgroupSize, waits);
  }

  Val startScores(const MbarrierPipeline::Cursor &cursor) const {
    Val rows =
        queries + warpgroup / sliceCount * (kRowsPerWarpgroup / 8 * groupBytes);
    Val keys = keyStages + cursor.stage * stageBytes;
    Val scores = constant(f32(config.getTileN() / 2), 0);
    make<kernel::WgmmaFenceOp>();
    for (int step = 0; step < cache.paddedSize / 16; ++step) {
      const int offset = step / 2 * KvLayout::kFragmentBytes + step % 2 * 32;
      scores = make<kernel::WgmmaOp>(kernel::MmaType::F16, rows + offset,
                                     keys + offset, scores, kSwizzleBytes,
                                     groupBytes, /*transpose_b=*/false)
                   .getResult();
    }
    make<kernel::WgmmaCommitOp>();
    return scores;
  }

  void startOutput(const MbarrierPipeline::Cursor &cursor) {
    Val values = valueStages + (cursor.stage * stageBytes +
                                warpgroup % sliceCount * (16 * sliceSize));
    valuePipeline.waitUntilFull(cursor);
    make<kernel::WgmmaFenceOp>();
    for (auto [step, words] : llvm::enumerate(probabilities))
      output = make<kernel::WgmmaOp>(kernel::MmaType::F16, words,
                                     values + 2 * step * groupBytes, output,
                                     kSwizzleBytes, groupBytes,
                                     /*transpose_b=*/true)
                   .getResult();
    make<kernel::WgmmaCommitOp>();
  }

  /// A lane's accumulators hold two columns of row g, two of row g + 8, and so
  /// on. These convert between them and a vector for each of the two rows.
  static Val getRowElements(Val accumulators, int half) {
    Vals pairs;
    for (int first = 2 * half; first < accumulators.getWidth(); first += 4)
      pairs.push_back(slice(accumulators, first, 2));
    return concat(pairs);
  }
  static Val interleaveRows(Val upper, Val lower) {
    Vals pairs;
    for (int first = 0; first < upper.getWidth(); first += 2)
      for (Val row : {upper, lower})
        pairs.push_back(slice(row, first, 2));
    return concat(pairs);
  }

  /// Only a block of keys at the diagonal or at the window's start needs this.
  void maskScores(Vals &rows, Val blockKey) const {
    Val needsMask = firstVisible.end < blockKey + config.getTileN();
    if (lastVisible.begin)
      needsMask = needsMask | (blockKey < lastVisible.begin);
    emitIf(needsMask, rows, [&] {
      Vals offsets;
      for (int index = 0; index < rows[0].getWidth(); ++index)
        offsets.emplace_back(index / 2 * 8 + index % 2);
      Val laneKey = blockKey + 2 * thread.indexInGroup;
      for (auto [scores, row] : llvm::zip(rows, laneRows)) {
        const auto [begin, end] = variant.getVisibleKeys(getPosition(row));
        scores = select(
            KeyRange{begin ? begin - laneKey : begin, end - laneKey}.contains(
                concat(offsets)),
            scores, -std::numeric_limits<double>::infinity());
      }
    });
  }

  std::array<OnlineSoftmax::Update, 2> updateSoftmax(Val scores, Val blockKey) {
    scores = variant.transformScore(addOptimizationBarrier(scores));
    Vals rows{getRowElements(scores, 0), getRowElements(scores, 1)};
    maskScores(rows, blockKey);
    std::array<OnlineSoftmax::Update, 2> updates;
    for (auto [update, state, row] : llvm::zip(updates, softmax, rows))
      update = state.update(
          row, max(state.rowMax, reduceLanes(reduce(row, max), max, 4)));
    return updates;
  }

  void setProbabilities(const std::array<OnlineSoftmax::Update, 2> &updates) {
    Val all =
        interleaveRows(updates[0].probabilities, updates[1].probabilities);
    for (auto [step, words] : llvm::enumerate(probabilities))
      words = addOptimizationBarrier(
          bitcast(convert(slice(all, 8 * step, 8), f16()), i32(4)));
  }

  void scaleOutput(Val upper, Val lower) {
    output = addOptimizationBarrier(output) *
             interleaveRows(splat(upper, sliceSize / 4),
                            splat(lower, sliceSize / 4));
  }

  void consume(Val warp) {
    warpgroup = warp / kWarpsPerWarpgroup;
    for (int half : {0, 1})
      laneRows.push_back(warpgroup / sliceCount * kRowsPerWarpgroup +
                         warp % kWarpsPerWarpgroup * 16 + thread.groupId +
                         8 * half);
    emitIf(equal(warpgroup, config.getWarps() / kWarpsPerWarpgroup - 1),
           [&] { signalOrder(0, /*waits=*/false); });
    waitForInputs();
    storeQueries(warp);

    MbarrierPipeline::Cursor cursor;
    probabilities.resize(config.getTileN() / 16);
    keyPipeline.waitUntilFull(cursor);
    Val firstScores = startScores(cursor);
    make<kernel::WgmmaWaitOp>(0);
    keyPipeline.releaseStage(cursor.stage);
    setProbabilities(updateSoftmax(firstScores, firstBlockKey));
    output = addOptimizationBarrier(constant(f32(sliceSize / 2), 0));

    emitFor(
        firstBlockKey + config.getTileN(), lastVisible.end, config.getTileN(),
        {cursor.stage, cursor.phase, output, probabilities, softmax[0].rowMax,
         softmax[0].rowSum, softmax[1].rowMax, softmax[1].rowSum},
        [&](Val blockKey) {
          const MbarrierPipeline::Cursor next = keyPipeline.getNext(cursor);
          keyPipeline.waitUntilFull(next);
          signalOrder(warpgroup, /*waits=*/true);
          Val scores = startScores(next);
          startOutput(cursor);
          signalOrder(warpgroup + 1, /*waits=*/false);
          make<kernel::WgmmaWaitOp>(1);
          keyPipeline.releaseStage(next.stage);
          auto updates = updateSoftmax(scores, blockKey);
          // This wait has already ended. Without its branch, ptxas moves the
          // `wgmma` wait above the softmax.
          for (OnlineSoftmax::Update &update : updates)
            update.probabilities = addOptimizationBarrier(update.probabilities);
          valuePipeline.waitUntilFull(cursor);
          make<kernel::WgmmaWaitOp>(0);
          valuePipeline.releaseStage(cursor.stage);
          scaleOutput(updates[0].correction, updates[1].correction);
          output = addOptimizationBarrier(output);
          setProbabilities(updates);
          cursor = next;
        });
    startOutput(cursor);
    make<kernel::WgmmaWaitOp>(0);
    // The first warpgroup consumes the last arrival at its barrier.
    emitIf(equal(warpgroup, 0), [&] { signalOrder(0, /*waits=*/true); });
    storeNormalizedRows();
    storeResults();
  }

  /// Through shared memory, so that the stores to global memory are coalesced.
  void storeNormalizedRows() {
    Vals inverses;
    for (auto [state, row] : llvm::zip(softmax, laneRows)) {
      state.rowSum = reduceLanes(state.rowSum, add, 4);
      inverses.push_back(
          reciprocal(variant.getDenominator(kernel, state, getQueryHead(row))));
    }
    scaleOutput(inverses[0], inverses[1]);
    synchronizeConsumers();
    for (auto [half, row] : llvm::enumerate(laneRows)) {
      Val address = keyStages + (row * getOutputRowBytes() +
                                 warpgroup % sliceCount * (4 * sliceSize) +
                                 8 * thread.indexInGroup);
      for (int group = 0; group < sliceSize / 8; ++group)
        store(slice(output, 4 * group + 2 * half, 2), address + 32 * group);
    }
    synchronizeConsumers();
  }

  void storeResults() {
    // The loads of this many items precede their stores.
    constexpr int kItemsPerIteration = 4;
    const int threadCount = kernel.getThreadCount(),
              itemsPerRow = ceilDiv(cache.valueSize, 4);
    Val itemCount = rowCount * itemsPerRow;
    emitFor(thread.id, itemCount, kItemsPerIteration * threadCount, {},
            [&](Val first) {
              Elemental elemental(kernel);
              std::vector<std::pair<OutputVector, Val>> items;
              for (int index = 0; index < kItemsPerIteration; ++index) {
                Val item = min(first + index * threadCount, itemCount - 1);
                Val row = item / itemsPerRow, column = item % itemsPerRow * 4;
                items.emplace_back(
                    OutputVector{firstToken + getTokenOffset(row),
                                 getQueryHead(row), column},
                    load(f32(4),
                         keyStages + (row * getOutputRowBytes() + 4 * column)));
                preloadOutput(elemental, op, items.back().first);
              }
              for (int index = 0; index < kItemsPerIteration; ++index)
                emitIf(first + index * threadCount < itemCount, [&] {
                  storeOutput(kernel, elemental, op, items[index].first,
                              items[index].second);
                });
            });
  }

  Kernel &kernel;
  graph::PagedAttentionOp op;
  graph::AttentionConfigAttr config;
  AttentionVariant variant;
  KvHead cache;
  Thread thread;
  Val firstToken, kvHead, firstRow, rowCount;
  int groupBytes, stageBytes, sliceCount, sliceSize;
  /// Shared memory, all of which the results finally reuse.
  Val keyStages, valueStages, queries;
  MbarrierPipeline keyPipeline, valuePipeline;
  /// The keys of the block's first and last rows.
  KeyRange firstVisible, lastVisible;
  Val firstBlockKey;

  // The state of a consumer, whose lanes each have two rows.
  Val warpgroup, output;
  Vals laneRows, probabilities;
  std::array<OnlineSoftmax, 2> softmax;
};

/// A config from `--tune` or from the input IR may not suit its heads.
void checkPrefillConfig(graph::AttentionConfigAttr config,
                        const KvLayout &layout) {
  const int sliceCount = getValueSliceCount(layout);
  if (config.getTileM() % kRowsPerWarpgroup != 0 ||
      config.getTileM() * sliceCount != 16 * config.getWarps() ||
      config.getTileN() % 16 != 0 || config.getTileN() > 256 ||
      config.getStages() < 2)
    fail("this prefill attention_config needs a tile_m that is a multiple of "
         "{}, {} warps for every {} rows, a tile_n that is a multiple of 16 up "
         "to 256, and at least 2 stages",
         kRowsPerWarpgroup, kWarpsPerWarpgroup * sliceCount, kRowsPerWarpgroup);
}

} // namespace

void emitWgmmaPrefillAttention(FusionKernelBuilder &kernels,
                               graph::AttentionConfigAttr config,
                               TokenRanges ranges) {
  auto op = kernels.getFirstOp<graph::PagedAttentionOp>();
  const KvLayout layout(op.getCache().getType());
  checkPrefillConfig(config, layout);
  const int blocksPerRange =
      ceilDiv(ranges.getMaxLength() * getGqaGroupSize(op), config.getTileM());
  kernels.addKernel(
      "attention_tiles", WarpSpecialization{config.getWarps()}.getThreadCount(),
      [&](Kernel &kernel) {
        kernel.setGrid(layout.headCount, blocksPerRange, ranges.getCount());
        emitKernelPrologue(kernel);
        const auto [first, count] =
            ranges.loadRange(kernel, kernel.getBlockId(2));
        // Later rows have more keys, so they are scheduled first.
        Val firstRow =
            (blocksPerRange - 1 - kernel.getBlockId(1)) * config.getTileM();
        Val rowCount =
            min(count * getGqaGroupSize(op) - firstRow, config.getTileM());
        emitIf(rowCount > 0, [&] {
          WgmmaAttentionEmitter(kernel, op, config, first, kernel.getBlockId(0),
                                firstRow, rowCount)
              .emit();
        });
      });
}

} // namespace rlx::cuda
