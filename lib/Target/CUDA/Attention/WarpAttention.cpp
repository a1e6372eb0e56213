#include "lib/Target/CUDA/Attention/WarpAttention.h"

#include "lib/Codegen/Builder/Math.h"
#include "lib/Target/CUDA/Attention/KvFragments.h"

using namespace mlir;
using namespace rlx::codegen;
using namespace rlx::codegen::gpu;

namespace rlx::cuda {

using kernel::MmaType;

constexpr int kTileKeyCount = KvLayout::kTileKeyCount;
constexpr int kFragmentBytes = KvLayout::kFragmentBytes;

int getWarpsPerHead(const KvLayout &layout) {
  return getVectorWidth(
      layout.paddedSize / 32,
      std::min<int>(llvm::PowerOf2Ceil(ceilDiv(layout.paddedSize, 128)), 4));
}

Val getFirstHeadColumn(const KvLayout &layout) {
  return Thread().warp % getWarpsPerHead(layout) *
         (layout.paddedSize / getWarpsPerHead(layout));
}

WarpAttention::WarpAttention(Kernel &kernel, const AttentionVariant &variant,
                             const KvHead &cache, Range keyTiles)
    : size(cache.paddedSize / getWarpsPerHead(cache)),
      firstColumn(getFirstHeadColumn(cache)),
      softmax(keyTiles.visibleKeys.size()), kernel(kernel), variant(variant),
      cache(cache), range(std::move(keyTiles)),
      keys(size / 16, constant(i32(4), 0)),
      bufferBytes(16 * kernel.getThreadCount() * std::ssize(softmax)),
      output(softmax.size(), Vals(size / 16, constant(f32(4), 0))) {
  for (int first = 0; first < size; first += 64)
    values.insert(values.end(), 4, constant(i32(getValueWidth(first) / 2), 0));
  if (size < cache.paddedSize)
    exchange = kernel.allocateShared(2 * bufferBytes);
}

Val WarpAttention::getKey(Val index) const {
  return readsSharedMemory ? index ^ (index / 2 % 2)
                           : index / 2 + index % 2 * 4;
}

void WarpAttention::loadKeys(Val keyTile) {
  Val start =
      keyTile + getSwizzledOffset(getKey(thread.groupId),
                                  firstColumn + 8 * thread.indexInGroup);
  const size_t chunkCount = keys.size() / 2;
  for (auto [index, fragment] : llvm::enumerate(keys))
    fragment = load(
        i32(4), start + (index / chunkCount * (cache.getFragmentCount() / 2) +
                         index % chunkCount) *
                            kFragmentBytes);
}

void WarpAttention::loadValues(Val keyTile) {
  for (auto [index, words] : llvm::enumerate(values)) {
    const int first = index / 4 * 64;
    Val offset =
        getSwizzledOffset(getKey(2 * thread.indexInGroup + index % 2),
                          firstColumn + getValueWidth(first) * thread.groupId);
    words = load(words.getType(),
                 keyTile + offset +
                     ((2 + index / 2 % 2) * getRowGroupBytes(cache) +
                      first / 32 * kFragmentBytes));
  }
}

/// Every warp adds in the same order, so the set agrees on the probabilities.
void WarpAttention::reducePartialScores(Vals &scores, int queryTileCount) {
  const int warpsPerHead = cache.paddedSize / size,
            tileBytes = bufferBytes / queryTileCount;
  Val start = exchange + bufferIndex * bufferBytes;
  for (int tile = 0; tile < queryTileCount; ++tile)
    store(
        concat({slice(scores[0], 2 * tile, 2), slice(scores[1], 2 * tile, 2)}),
        start + 16 * thread.id + tile * tileBytes);
  emitBlockBarrier();
  start += 16 * (thread.warp / warpsPerHead * warpsPerHead * kWarpSize +
                 thread.lane);
  Vals accumulators;
  for (int tile = 0; tile < queryTileCount; ++tile) {
    accumulators.push_back(load(f32(4), start + tile * tileBytes));
    for (int other = 1; other < warpsPerHead; ++other)
      accumulators.back() +=
          load(f32(4), start + (tile * tileBytes + 16 * kWarpSize * other));
  }
  for (int half : {0, 1})
    scores[half] = concat({slice(accumulators.front(), 2 * half, 2),
                           slice(accumulators.back(), 2 * half, 2)});
  bufferIndex = bufferIndex ^ 1;
}

Val WarpAttention::shuffleFromColumn(Val value, int odd) const {
  return shuffle(value, 8 * thread.indexInGroup + 4 * odd);
}

void WarpAttention::forEachOutputVector(
    int tile, int odd, function_ref<void(Val, Val)> body) const {
  for (int fragment = 0; fragment < size / 16; fragment += 2) {
    const int first = fragment / 4 * 64;
    Val low = output[tile][fragment], high = output[tile][fragment + 1];
    body(firstColumn + getValueWidth(first) * thread.groupId +
             (first + fragment % 4 * 2),
         concat({low[odd], low[2 + odd], high[odd], high[2 + odd]}));
  }
}

/// Returns the scores for each half of the tile's keys.
Vals WarpAttention::computeScores(const std::vector<Vals> &queries) const {
  const int chunkCount = size / 32;
  // Four independent MMA chains have half the latency of two.
  Vals accumulators(4, constant(f32(4), 0));
  for (int chunk = 0; chunk < chunkCount; ++chunk)
    for (int word : {0, 2}) {
      Val low = queries[0][chunk];
      Val high = queries.size() > 1 ? queries[1][chunk] : constant(i32(4), 0);
      for (int half : {0, 1})
        accumulators[word + half] =
            mma(MmaType::F16,
                {low[word], high[word], low[word + 1], high[word + 1]},
                slice(keys[half * chunkCount + chunk], word, 2),
                accumulators[word + half]);
    }
  return {accumulators[0] + accumulators[2], accumulators[1] + accumulators[3]};
}

/// Returns each query tile's probabilities as the two words of a B operand.
Vals WarpAttention::computeProbabilities(Val keyTile, Vals scores) {
  const int queryTileCount = softmax.size();
  if (exchange)
    reducePartialScores(scores, queryTileCount);

  // Probabilities may reach 2^8 before the accumulators are rescaled, which is
  // then rare.
  constexpr double kMaxLogProbability = 8;
  Vals maskedScores, laneMax;
  Val needsRescale = constant(getIntType(1), 0);
  for (int tile = 0; tile < queryTileCount; ++tile) {
    Vals vec4;
    for (int index = 0; index < 4; ++index) {
      Val key = keyTile * kTileKeyCount +
                getKey(2 * thread.indexInGroup + index % 2) + index / 2 * 8;
      vec4.push_back(variant.maskScore(scores[index / 2][2 * tile + index % 2],
                                       key, range.visibleKeys[tile]));
    }
    maskedScores.push_back(concat(vec4));
    laneMax.push_back(reduce(maskedScores.back(), max));
    needsRescale = needsRescale |
                   (laneMax.back() > softmax[tile].rowMax + kMaxLogProbability);
  }
  IterArgs rescaled(output);
  llvm::append_range(rescaled, withSoftmax({}));
  emitIf(
      equal(ballot(needsRescale), 0), rescaled, [] {},
      [&] {
        for (int tile = 0; tile < queryTileCount; ++tile) {
          // Each row decides alone, so that others do not affect its rounding.
          Val tileMax = reduceLanes(laneMax[tile], max, 4),
              rowMax = softmax[tile].rowMax;
          Val correction = softmax[tile].rescale(
              select(tileMax > rowMax + kMaxLogProbability, tileMax, rowMax));
          Val even = shuffleFromColumn(correction, 0),
              odd = shuffleFromColumn(correction, 1);
          for (Val &c : output[tile])
            c *= concat({even, odd, even, odd});
        }
      });
  Vals probabilities;
  for (int tile = 0; tile < queryTileCount; ++tile) {
    Val probability = softmax[tile].computeProbabilities(maskedScores[tile]);
    softmax[tile].rowSum += reduce(probability, add);
    probabilities.push_back(bitcast(convert(probability, f16()), i32(2)));
  }
  return probabilities;
}

void WarpAttention::addValues(Val keyTile, const Vals &probabilities) {
  Val validCount = range.validKeyCount - keyTile * kTileKeyCount;
  emitIf(validCount < kTileKeyCount, values, [&] {
    for (auto [index, words] : llvm::enumerate(values))
      words = select(getKey(2 * thread.indexInGroup + index % 2) +
                             index / 2 % 2 * 8 <
                         validCount,
                     words, 0);
  });
  // An A operand's word holds one dimension of two keys.
  for (int fragment = 0; fragment < size / 16; ++fragment) {
    const int first = fragment / 4 * 4, word = fragment % 4;
    Vals a;
    for (int key : {first, first + 2})
      for (int selector : {0x5410, 0x7632})
        a.push_back(
            permute(values[key][word], values[key + 1][word], selector));
    for (auto [probability, accumulators] : llvm::zip(probabilities, output))
      accumulators[fragment] =
          mma(MmaType::F16, a, probability, accumulators[fragment]);
  }
}

void WarpAttention::reduceRowSums() {
  for (OnlineSoftmax &state : softmax)
    state.rowSum = reduceLanes(state.rowSum, add, 4);
}

IterArgs WarpAttention::withSoftmax(const IterArgs &others) {
  IterArgs all;
  for (Val OnlineSoftmax::*field :
       {&OnlineSoftmax::rowMax, &OnlineSoftmax::rowSum})
    for (OnlineSoftmax &state : softmax)
      all.add(state.*field);
  llvm::append_range(all, others);
  return all;
}

void WarpAttention::runWithPrivateLoads(Queries getQueries) {
  emitIf(range.first < range.end, {keys, values}, [&] {
    Val keyTile = cache.getTileAddress(range.first);
    loadKeys(keyTile);
    loadValues(keyTile);
  });
  const std::vector<Vals> queries = getQueries();
  Val lag = exchange ? range.lag : 0;
  emitFor(range.first - lag, range.end, range.stride,
          withSoftmax({output, keys, values, bufferIndex}), [&](Val leading) {
            // A tile past the end has no visible key, and only uninitialised
            // values.
            Val keyTile = leading + lag;
            Val next = keyTile + range.stride, hasNext = next < range.end;
            Val address = cache.getTileAddress(min(next, range.end - 1));
            Vals scores = computeScores(queries);
            emitIf(hasNext, keys, [&] { loadKeys(address); });
            addValues(keyTile, computeProbabilities(keyTile, scores));
            emitIf(hasNext, values, [&] { loadValues(address); });
          });
  reduceRowSums();
}

void WarpAttention::runWithSharedPipeline(int stageCount, Queries getQueries) {
  readsSharedMemory = true;
  const int bytes = cache.getTileBytes();
  Val stages = kernel.allocateShared(stageCount * bytes);
  auto getStage = [&](Val keyTile) {
    return stages + keyTile % stageCount * bytes;
  };
  auto copy = [&](Val keyTile) {
    emitIf(keyTile < range.end, [&] {
      startCopy(getStage(keyTile), cache.getTileAddress(keyTile), bytes,
                kernel.getThreadCount());
    });
    make<kernel::AsyncCopyCommitOp>();
  };
  for (int stage = 0; stage < stageCount - 1; ++stage)
    copy(range.first + stage);
  const std::vector<Vals> queries = getQueries();
  emitFor(range.first, range.end, 1, withSoftmax({output, bufferIndex}),
          [&](Val keyTile) {
            make<kernel::AsyncCopyWaitOp>(stageCount - 2);
            emitBlockBarrier();
            loadKeys(getStage(keyTile));
            Vals scores = computeScores(queries);
            copy(keyTile + (stageCount - 1));
            loadValues(getStage(keyTile));
            addValues(keyTile, computeProbabilities(keyTile, scores));
          });
  reduceRowSums();
}

} // namespace rlx::cuda
