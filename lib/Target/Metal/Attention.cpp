// Attention over a KV cache with the pages and tiles of KvHead.h. Within a
// tile, the 16 keys and then the values are plain rows of f16, which is the
// only order that `matrix_load` reads.
#include "lib/Codegen/Attention/AttentionVariant.h"
#include "lib/Codegen/Builder/Math.h"
#include "lib/Codegen/GPU/KvHead.h"
#include "lib/Target/Metal/Emitters.h"
#include "runtime/Format/Step.h"

using namespace mlir;
using namespace rlx::codegen;
using namespace rlx::codegen::gpu;

namespace rlx::metal {
namespace {

constexpr int kTileKeyCount = KvLayout::kTileKeyCount;

/// A tile's keys are rows 0 to 15, and its values rows 16 to 31.
Val getRowAddress(const KvLayout &layout, Val tile, Val row) {
  return tile + row * (2 * layout.paddedSize);
}

/// The attention of one query head, whose first token is `token`.
class HeadAttention {
protected:
  HeadAttention(Kernel &kernel, graph::PagedAttentionOp op, Val token, Val head)
      : kernel(kernel), op(op), variant(op), token(token), head(head),
        cache(kernel, op.getCache(), getToken(kernel, op, token),
              head / getGqaGroupSize(op)),
        elemental(kernel) {}

  /// This lane's part of a scaled query, which `laneCount` lanes load together.
  Vals loadQuery(Val row, int laneCount) {
    Vals columns;
    for (int first = 0; first < cache.paddedSize; first += 4 * laneCount)
      columns.push_back(first + 4 * (thread.lane % laneCount));
    Vals vec4s = loadHead(elemental, op.getQueries(), token + row, head,
                          columns, laneCount);
    for (Val &vec4 : vec4s)
      vec4 *= variant.getQueryScale();
    return vec4s;
  }

  Val getFirstTile() {
    Val start = variant.getFirstKey(cache.position);
    return start ? start / kTileKeyCount : 0;
  }

  Val maskScore(Val score, Val key, Val position) {
    return variant.maskScore(score, key, variant.getVisibleKeys(position));
  }

  /// Adds four scores to the softmax, from each of `laneCount` lanes.
  OnlineSoftmax::Update updateSoftmax(Val scores, int laneCount) {
    return softmax.update(
        scores,
        max(softmax.rowMax, reduceLanes(reduce(scores, max), max, laneCount)));
  }

  /// Stores a row of results. `count` threads cooperate, of which this is
  /// number `first`.
  void storeRow(Val row, Val first, int count,
                function_ref<Val(Val column, int width)> read) {
    int width = getVectorWidth(cache.valueSize, 4);
    emitFor(first * width, cache.valueSize, count * width, {}, [&](Val column) {
      Index index{token + row, head * cache.valueSize + column, width};
      elemental.bind(op, index, read(column, width));
      elemental.yield(getFusionResult(op), index);
    });
  }

  Kernel &kernel;
  graph::PagedAttentionOp op;
  AttentionVariant variant;
  Val token, head;
  KvHead cache;
  Elemental elemental;
  Thread thread;
  OnlineSoftmax softmax;
};

/// A block has one head of one token, and its warps take key tiles in rotation.
/// A subgroup of 8 lanes has 4 keys of a tile, and its own online softmax.
class DecodeAttention : HeadAttention {
public:
  static constexpr int kSubgroupSize = 8;

  DecodeAttention(Kernel &kernel, graph::PagedAttentionOp op)
      : HeadAttention(kernel, op, kernel.getBlockId(1), kernel.getBlockId(0)),
        warpCount(kernel.getThreadCount() / kWarpSize), reducer(kernel),
        partials(kernel.allocateShared(4 * cache.paddedSize * warpCount)),
        query(loadQuery(0, kSubgroupSize)),
        output(query.size(), constant(f32(4), 0)) {}

  void emit() {
    emitFor(getFirstTile() + thread.warp, cache.position / kTileKeyCount + 1,
            warpCount, {softmax.rowMax, softmax.rowSum, output},
            [&](Val tile) { addTile(tile); });
    merge();
  }

private:
  Val loadVector(Val row, size_t index) const {
    return cache.codec.loadFloats(row + 8 * kSubgroupSize * index, 4);
  }

  void addTile(Val tile) {
    Val start = cache.getTileAddress(tile) + 8 * (thread.lane % kSubgroupSize);
    Vals rows, scores;
    for (int element = 0; element < 4; ++element) {
      Val key =
          tile * kTileKeyCount + thread.lane / kSubgroupSize + 4 * element;
      // Rows past the token are uninitialised, and may be NaN.
      rows.push_back(getRowAddress(cache, start,
                                   min(key, cache.position) % kTileKeyCount));
      Val score = dot4(query[0], loadVector(rows.back(), 0));
      for (size_t index = 1; index < query.size(); ++index)
        score += dot4(query[index], loadVector(rows.back(), index));
      scores.push_back(maskScore(reduceLanes(score, add, kSubgroupSize), key,
                                 cache.position));
    }
    auto [probabilities, correction] = updateSoftmax(concat(scores), 1);
    for (auto [index, sum] : llvm::enumerate(output)) {
      sum *= correction;
      for (int element = 0; element < 4; ++element)
        sum = fma(loadVector(getRowAddress(cache, rows[element], kTileKeyCount),
                             index),
                  probabilities[element], sum);
    }
  }

  void merge() {
    OnlineSoftmax merged{softmax.rowMax, Val()};
    reducer.reduce({{&merged.rowMax, max}});
    Val correction = softmax.getCorrection(merged.rowMax);
    merged.rowSum = softmax.rowSum * correction * (1.0 / kSubgroupSize);
    reducer.reduce({{&merged.rowSum, add}});
    Val denominator = variant.getDenominator(kernel, merged, head);
    for (auto [index, sum] : llvm::enumerate(output)) {
      Val scaled = sum * (correction / denominator);
      Vals vec4;
      for (int element = 0; element < 4; ++element) {
        Val value = scaled[element];
        for (int distance = kSubgroupSize; distance < kWarpSize; distance *= 2)
          value += shuffle(value, thread.lane ^ distance);
        vec4.push_back(value);
      }
      Val address = partials + (4 * cache.paddedSize * thread.warp +
                                16 * (thread.lane + kSubgroupSize * index));
      emitIf(thread.lane < kSubgroupSize,
             [&] { store(concat(vec4), address); });
    }
    emitBlockBarrier();
    storeRow(0, thread.id, warpCount * kWarpSize, [&](Val column, int width) {
      Val sum = load(f32(width), partials + 4 * column);
      for (int warp = 1; warp < warpCount; ++warp)
        sum += load(f32(width),
                    partials + 4 * column + 4 * cache.paddedSize * warp);
      return sum;
    });
  }

  int warpCount;
  BlockReducer reducer;
  Val partials;
  Vals query, output;
};

/// A block is one warp, with one head of up to 8 tokens of a span. A matrix's
/// layout over the lanes is unspecified, so the scores pass through shared
/// memory, where lanes 4g to 4g + 3 have row g; and the output is rescaled by a
/// diagonal matrix.
class PrefillAttention : HeadAttention {
public:
  PrefillAttention(Kernel &kernel, graph::PagedAttentionOp op, Val token,
                   Val count)
      : HeadAttention(kernel, op, token, kernel.getBlockId(0)), count(count),
        row(min(thread.groupId, count - 1)),
        rows(kernel.allocateShared(4 * kMatrixSize * cache.paddedSize)),
        scores(kernel.allocateShared(4 * kMatrixSize * kTileKeyCount)),
        probabilities(kernel.allocateShared(2 * kMatrixSize * kTileKeyCount)),
        diagonal(kernel.allocateShared(4 * kMatrixSize * kMatrixSize)),
        output(ceilDiv(cache.valueSize, kMatrixSize), createZeroMatrix()) {}

  void emit() {
    for (auto [index, vec4] : llvm::enumerate(loadQuery(row, 4)))
      store(convert(vec4, f16()), getRowAddress(cache, rows, thread.groupId) +
                                      8 * thread.indexInGroup + 32 * index);
    emitWarpBarrier();
    for (int index = 0;
         index < ceilDiv(op.getCache().getType().getKeySize(), kMatrixSize);
         ++index)
      queries.push_back(loadBlock(rows, 0, index));

    Val validKeyCount = cache.position + count;
    emitFor(getFirstTile(), (validKeyCount - 1) / kTileKeyCount + 1, 1,
            {softmax.rowMax, softmax.rowSum, output}, [&](Val tile) {
              Val start = cache.getTileAddress(tile);
              computeScores(start);
              computeProbabilities(tile * kTileKeyCount);
              Val values = getRowAddress(cache, start, kTileKeyCount);
              Val validCount = validKeyCount - tile * kTileKeyCount;
              emitIf(
                  validCount < kTileKeyCount, output,
                  [&] { addValues(copyValidRows(values, validCount)); },
                  [&] { addValues(values); });
            });

    emitWarpBarrier();
    for (auto [index, sum] : llvm::enumerate(output))
      storeMatrix(sum, rows + 4 * kMatrixSize * index, cache.paddedSize);
    emitWarpBarrier();
    Val inverse = reciprocal(variant.getDenominator(
        kernel, {softmax.rowMax, reduceLanes(softmax.rowSum, add, 4)}, head));
    emitIf(thread.groupId < count, [&] {
      storeRow(
          thread.groupId, thread.indexInGroup, 4, [&](Val column, int width) {
            return load(f32(width),
                        rows +
                            4 * (cache.paddedSize * thread.groupId + column)) *
                   inverse;
          });
    });
  }

private:
  /// Loads the 8 x 8 block of f16 rows at row 8 * `band` and column 8 *
  /// `index`.
  Val loadBlock(Val start, int band, size_t index, bool transposed = false) {
    return loadMatrix(
        f16(), start + 2 * kMatrixSize * (band * cache.paddedSize + index),
        cache.paddedSize, transposed);
  }

  void computeScores(Val keys) {
    emitWarpBarrier();
    for (int band : {0, 1}) {
      Val sum = createZeroMatrix();
      for (auto [index, query] : llvm::enumerate(queries))
        sum = multiplyAdd(query, loadBlock(keys, band, index, true), sum);
      storeMatrix(sum, scores + 4 * kMatrixSize * band, kTileKeyCount);
    }
    emitWarpBarrier();
  }

  void computeProbabilities(Val firstKey) {
    Val laneScores = load(f32(4), scores + 16 * thread.lane);
    Vals maskedScores;
    for (int element = 0; element < 4; ++element)
      maskedScores.push_back(maskScore(
          laneScores[element], firstKey + 4 * thread.indexInGroup + element,
          cache.position + row));
    auto [vec4, correction] = updateSoftmax(concat(maskedScores), 4);
    store(convert(vec4, f16()), probabilities + 8 * thread.lane);
    store(concat({select(equal(2 * thread.indexInGroup, thread.groupId),
                         correction, 0.0),
                  select(equal(2 * thread.indexInGroup + 1, thread.groupId),
                         correction, 0.0)}),
          diagonal + 8 * thread.lane);
    emitWarpBarrier();
    emitIf(
        equal(ballot(correction < 1.0), 0), output, [] {},
        [&] {
          Val corrections = loadMatrix(f32(), diagonal, kMatrixSize);
          for (Val &sum : output)
            sum = multiplyAdd(corrections, sum, createZeroMatrix());
        });
  }

  /// A copy with zeros from row `validCount` on, since 0 times a NaN is NaN.
  Val copyValidRows(Val values, Val validCount) {
    int rowBytes = 2 * cache.paddedSize;
    emitFor(8 * thread.lane, kTileKeyCount * rowBytes, 8 * kWarpSize, {},
            [&](Val offset) {
              store(select(offset < validCount * rowBytes,
                           load(f16(4), values + offset), constant(f16(4), 0)),
                    rows + offset);
            });
    emitWarpBarrier();
    return rows;
  }

  void addValues(Val values) {
    for (int band : {0, 1}) {
      Val lhs = loadMatrix(f16(), probabilities + 2 * kMatrixSize * band,
                           kTileKeyCount);
      for (auto [index, sum] : llvm::enumerate(output))
        sum = multiplyAdd(lhs, loadBlock(values, band, index), sum);
    }
  }

  Val count, row;
  /// `rows` holds the queries, then the last values, then the output.
  Val rows, scores, probabilities, diagonal;
  Vals queries, output;
};

} // namespace

graph::AttentionConfigAttr selectAttentionConfig(graph::PagedAttentionOp op) {
  const bool isPrefill =
      getMaxRowCount(op) > kMaxGemvRowCount && !hasOutputRows(op);
  return graph::AttentionConfigAttr::get(
      op.getContext(),
      isPrefill ? graph::AttentionPhase::Prefill
                : graph::AttentionPhase::Decode,
      /*tile_m=*/isPrefill ? kMatrixSize : 1, kTileKeyCount,
      /*warps=*/isPrefill ? 1 : 8, /*stages=*/1, /*split_kv=*/1,
      /*tiles_per_split=*/1, /*max_total_splits=*/0);
}

void emitKvStore(FusionKernelBuilder &kernels) {
  graph::KvStoreOp op = kernels.getFirstOp<graph::KvStoreOp>();
  kernels.addKernel("kv_store", kWarpSize, [&](Kernel &kernel) {
    kernel.setGrid(op.getType().getHeadCount(), Symbol::Tokens);
    Val head = kernel.getBlockId(0), token = kernel.getBlockId(1);
    KvHead cache(kernel, op.getCache(), token, head);
    Val row = getRowAddress(
        cache, cache.getTileAddress(cache.position / kTileKeyCount),
        cache.position % kTileKeyCount);
    Elemental elemental(kernel);
    for (Value tensor : {op.getKeys(), op.getValues()}) {
      forEachHeadVector(cache,
                        loadHead(elemental, tensor, token, head,
                                 getWarpColumns(cache), kWarpSize),
                        [&](Val column, Val vec4) {
                          store(cache.codec.encode(vec4), row + 2 * column);
                        });
      row = getRowAddress(cache, row, kTileKeyCount);
    }
  });
}

void emitDecodeAttention(FusionKernelBuilder &kernels) {
  auto op = kernels.getFirstOp<graph::PagedAttentionOp>();
  const auto config = kernels.getConfig<graph::AttentionConfigAttr>();
  kernels.addKernel("attention", config.getWarps() * kWarpSize,
                    [&](Kernel &kernel) {
                      kernel.setGrid(graph::getShape(op)[1], getRowExtent(op));
                      DecodeAttention(kernel, op).emit();
                    });
}

void emitPrefillAttention(FusionKernelBuilder &kernels) {
  auto op = kernels.getFirstOp<graph::PagedAttentionOp>();
  kernels.addKernel("attention_spans", kWarpSize, [&](Kernel &kernel) {
    kernel.setGrid(graph::getShape(op)[1], step::kSpanTokens / kMatrixSize,
                   Symbol::Spans);
    Val span = load(i32(2), kernel.getStepBuffer(step::kSpans) +
                                8 * kernel.getBlockId(2));
    Val first = kMatrixSize * kernel.getBlockId(1);
    emitIf(first < span[1], [&] {
      PrefillAttention(kernel, op, span[0] + first,
                       min(span[1] - first, kMatrixSize))
          .emit();
    });
  });
}

} // namespace rlx::metal
