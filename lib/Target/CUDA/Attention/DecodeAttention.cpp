// Decode attention, which is bound by memory bandwidth.
//
// A block has one token, one KV head and up to 8 of its query heads, so each
// key is read once. Its warp sets take tiles of 16 keys in rotation, and merge
// their partials in shared memory. A long context is split over more blocks
// (split-KV), of which the last to finish merges the partials through global
// memory. The grid is fixed, and the blocks that a short context does not need
// return at once.
//
// The kernel usually also stores the new key and value. Its warps then load the
// cached ones before the grid dependency wait, and the new key is one more
// partial.
#include "lib/Codegen/Builder/Math.h"
#include "lib/Target/CUDA/Attention/Attention.h"
#include "lib/Target/CUDA/Attention/AttentionOperands.h"
#include "lib/Target/CUDA/Attention/KvFragments.h"
#include "lib/Target/CUDA/Attention/SplitKv.h"
#include "lib/Target/CUDA/Attention/WarpAttention.h"
#include "lib/Target/CUDA/SplitSemaphore.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <deque>

using namespace mlir;
using namespace rlx::codegen;
using namespace rlx::codegen::gpu;

namespace rlx::cuda {
namespace {

/// The blocks that divide the query heads of one KV head.
int getQueryBlockCount(graph::PagedAttentionOp op,
                       graph::AttentionConfigAttr config) {
  return ceilDiv(getGqaGroupSize(op), config.getTileM());
}

/// Four dimensions of a query's unnormalised output, and its softmax state.
struct MergedResult {
  Val output = constant(f32(4), 0);
  OnlineSoftmax softmax;
};

Val packState(const OnlineSoftmax &softmax) {
  return concat({softmax.rowMax, softmax.rowSum});
}

/// Attention results over disjoint sets of keys. For each query, a partial
/// holds its unnormalised output, then `rowMax` and `rowSum`.
struct Partials {
  static int getQueryBytes(const KvLayout &layout) {
    return 4 * (layout.paddedSize + 4);
  }

  Val getOutputAddress(Val partial, Val query) const {
    return start + query * getQueryBytes(layout) +
           partial * (queryCount * getQueryBytes(layout));
  }
  Val getStateAddress(Val partial, Val query) const {
    return getOutputAddress(partial, query) + 4 * layout.paddedSize;
  }

  /// Merges the first `count` of `maxCount` partials, at four dimensions from
  /// `column` on.
  MergedResult merge(Val query, Val column, Val count, int maxCount) const {
    std::vector<OnlineSoftmax> states;
    Vals outputs;
    MergedResult merged;
    for (int index = 0; index < maxCount; ++index) {
      Val partial = min(index, count - 1);
      Val state = load(f32(2), getStateAddress(partial, query), 0, access);
      outputs.push_back(load(
          f32(4), getOutputAddress(partial, query) + 4 * column, 0, access));
      states.push_back({state[0], state[1]});
      merged.softmax.rowMax = max(merged.softmax.rowMax, states.back().rowMax);
    }
    for (int index = 0; index < maxCount; ++index) {
      Val correction =
          select(index < count,
                 states[index].getCorrection(merged.softmax.rowMax), 0.0);
      merged.output = fma(outputs[index], correction, merged.output);
      merged.softmax.rowSum =
          fma(states[index].rowSum, correction, merged.softmax.rowSum);
    }
    return merged;
  }

  const KvLayout &layout;
  int queryCount;
  Val start;
  kernel::Access access;
};

class DecodeAttentionEmitter {
public:
  DecodeAttentionEmitter(Kernel &kernel, graph::AttentionConfigAttr config,
                         graph::PagedAttentionOp op, StepRows stepRows)
      : kernel(kernel), config(config), op(op), variant(op),
        hasLongerRuns(stepRows == StepRows::All && getMaxRowCount(op) > 1),
        warpSetCount(config.getWarps() /
                     getWarpsPerHead(KvLayout(op.getCache().getType()))),
        fusedStore(op.getCache().getDefiningOp<graph::KvStoreOp>()),
        split(kernel, op, config, stepRows, kernel.getBlockId(1)),
        token(split.row),
        head(kernel.getBlockId(0) / getQueryBlockCount(op, config)),
        firstQuery(kernel.getBlockId(0) % getQueryBlockCount(op, config) *
                   config.getTileM()),
        cache(kernel, op.getCache(), getToken(kernel, op, token), head),
        rows(kernel.allocateShared((config.getTileM() + 1) * getRowBytes())),
        local{cache, config.getTileM(),
              kernel.allocateShared((warpSetCount + 1) * getPartialBytes()),
              kernel::Access::Cached},
        elemental(kernel) {}

  void emit() {
    emitIf(split.index < split.count, [&] {
      const CachedKeys keys(op, cache.position);
      attend({{KeyRange(keys)},
              keys.firstTile + split.index * warpSetCount + getWarpSet(),
              split.count * warpSetCount,
              keys.endTile,
              keys.end,
              getWarpSet()});
    });
  }

private:
  /// Padded so that the rows of a fragment lie in different banks.
  int getRowBytes() const {
    return 2 * cache.paddedSize + (cache.paddedSize % 64 ? 0 : 64);
  }
  int getPartialBytes() const {
    return config.getTileM() * Partials::getQueryBytes(cache);
  }
  Val getWarpSet() const { return thread.warp / getWarpsPerHead(cache); }
  Val getQueryHead(Val query) const {
    return head * getGqaGroupSize(op) +
           min(firstQuery + query, getGqaGroupSize(op) - 1);
  }

  void attend(const WarpAttention::Range &range) {
    Val newTile = fusedStore ? cache.getNewTileAddress() : Val();
    if (!fusedStore)
      waitForInputs();
    else if (hasLongerRuns)
      storeEarlierTokens();
    WarpAttention attention(kernel, variant, cache, range);
    attention.runWithPrivateLoads([&]() -> std::vector<Vals> {
      if (fusedStore)
        waitForInputs();
      storeQueriesToShared(newTile);
      emitBlockBarrier();
      Vals queryWords;
      for (int first = 0; first < attention.size; first += 32)
        queryWords.push_back(load(
            i32(4),
            rows + min(thread.groupId, config.getTileM() - 1) * getRowBytes() +
                (16 * thread.indexInGroup + 2 * attention.firstColumn) +
                2 * first));
      return {queryWords};
    });
    storeWarpPartial(attention);
    if (fusedStore)
      forEachQuery([&](Val query) { scoreNewKey(query); });
    emitBlockBarrier();
    mergeAndStore();
  }

  /// Stores the keys and values of this sequence's earlier tokens in the step.
  /// Their own blocks store them too, but perhaps after this one needs them.
  void storeEarlierTokens() {
    if (getMaxRowCount(op) > kWarpSize)
      fail("attention with a kv_store and more than {} tokens needs a "
           "mixed_attention_config",
           kWarpSize);
    auto loadSequence = [&](Val index) {
      return load(i32(), kernel.getStepBuffer(step::kSequences) + 4 * index);
    };
    Val earlier = ballot(
        (thread.lane < token) &
        equal(loadSequence(min(thread.lane, token)), loadSequence(token)));
    emitIf(earlier > 0, [&] {
      waitForInputs();
      Val first = make<math::CountTrailingZerosOp>(earlier).getResult();
      emitFor(first + thread.warp, token, config.getWarps(), {},
              [&](Val other) {
                KvHead otherCache(kernel, op.getCache(), other, head);
                Val tile = otherCache.getNewTileAddress();
                Vals key = loadOwnHead(fusedStore.getKeys(), other, head),
                     value = loadOwnHead(fusedStore.getValues(), other, head);
                storeKey(otherCache, tile, key);
                storeValue(otherCache, tile, value);
              });
      emitBlockBarrier();
    });
  }

  /// The last warps take the queries, since the first have the most keys.
  Val getWarpQuery(int first) const {
    return first + config.getWarps() - 1 - thread.warp;
  }
  void forEachQuery(function_ref<void(Val)> body) {
    for (int first = 0; first < config.getTileM(); first += config.getWarps()) {
      Val query = getWarpQuery(first);
      emitIf(query < config.getTileM(), [&] { body(query); });
    }
  }

  Vals loadOwnHead(Value tensor, Val row, Val headIndex) {
    return loadHead(elemental, tensor, row, headIndex, getWarpColumns(cache),
                    kWarpSize);
  }

  /// Stores the queries, followed by the new key, in shared memory as f16.
  void storeQueriesToShared(Val newTile) {
    auto storeRow = [&](Val row, const Vals &vec4s, double scale) {
      forEachHeadVector(cache, vec4s, [&](Val column, Val vec4) {
        store(convert(vec4 * scale, f16()),
              rows + row * getRowBytes() + 2 * column);
      });
    };
    auto loadQueryHead = [&](Val query) {
      return loadOwnHead(op.getQueries(), token, getQueryHead(query));
    };
    // If a warp has several queries, their loads overlap outside the branches.
    std::deque<Vals> loaded;
    for (int first = 0;
         config.getTileM() > config.getWarps() && first < config.getTileM();
         first += config.getWarps())
      loaded.push_back(loadQueryHead(getWarpQuery(first)));
    forEachQuery([&](Val query) {
      storeRow(query, loaded.empty() ? loadQueryHead(query) : loaded.front(),
               variant.getQueryScale());
      if (!loaded.empty())
        loaded.pop_front();
    });
    if (!fusedStore)
      return;
    Val shouldStore = equal(split.index | firstQuery, 0);
    emitIf(equal(thread.warp, 0), [&] {
      Vals key = loadOwnHead(fusedStore.getKeys(), token, head);
      storeRow(config.getTileM(), key, 1);
      emitIf(shouldStore, [&] { storeKey(cache, newTile, key); });
    });
    emitIf(equal(thread.warp, 1), [&] {
      Vals value = loadOwnHead(fusedStore.getValues(), token, head);
      forEachHeadVector(cache, value, [&](Val column, Val vec4) {
        for (int query = 0; query < config.getTileM(); ++query)
          store(cache.codec.round(vec4),
                local.getOutputAddress(warpSetCount, query) + 4 * column);
      });
      emitIf(shouldStore, [&] { storeValue(cache, newTile, value); });
    });
  }

  void scoreNewKey(Val query) {
    Val score = 0.0;
    for (Val column : getWarpColumns(cache)) {
      auto loadVector = [&](Val row) {
        return toFloat(load(f16(4), rows + row * getRowBytes() +
                                        2 * min(column, cache.paddedSize - 4)));
      };
      score += select(
          column < cache.paddedSize,
          reduce(loadVector(query) * loadVector(config.getTileM()), add), 0.0);
    }
    score = variant.transformScore(reduceLanes(score, add));
    emitIf(equal(thread.lane, 0), [&] {
      store(select(equal(split.index, 0), concat({score, 1.0}),
                   concat({2 * OnlineSoftmax::kInitialMax, 0.0})),
            local.getStateAddress(warpSetCount, query));
    });
  }

  void storeWarpPartial(const WarpAttention &attention) {
    for (int odd : {0, 1}) {
      Val query = 2 * thread.indexInGroup + odd;
      emitIf(query < config.getTileM(), [&] {
        attention.forEachOutputVector(0, odd, [&](Val column, Val vec4) {
          store(vec4, local.getOutputAddress(getWarpSet(), query) + 4 * column);
        });
      });
    }
    emitIf(equal(thread.indexInGroup | attention.firstColumn, 0) &
               (thread.groupId < config.getTileM()),
           [&] {
             store(packState(attention.softmax[0]),
                   local.getStateAddress(getWarpSet(), thread.groupId));
           });
  }

  /// Distributes the vectors of the block's outputs over its threads.
  void forEachItem(function_ref<void(Val query, Val column)> body) {
    int vectorsPerQuery = ceilDiv(cache.valueSize, 4),
        count = config.getTileM() * vectorsPerQuery;
    for (int first = 0; first < count; first += kernel.getThreadCount()) {
      Val item = first + thread.id;
      emitIf(item < count,
             [&] { body(item / vectorsPerQuery, item % vectorsPerQuery * 4); });
    }
  }

  void storeMerged(Val query, Val column, const MergedResult &merged) {
    Val vec4 = merged.output *
               reciprocal(variant.getDenominator(kernel, merged.softmax,
                                                 getQueryHead(query)));
    emitIf(firstQuery + query < getGqaGroupSize(op), [&] {
      storeOutput(kernel, elemental, op, {token, getQueryHead(query), column},
                  vec4);
    });
  }

  void mergeAndStore() {
    int partialCount = warpSetCount + (fusedStore ? 1 : 0);
    auto storeUnsplit = [&] {
      forEachItem([&](Val query, Val column) {
        storeMerged(query, column,
                    local.merge(query, column, partialCount, partialCount));
      });
    };
    if (config.getSplitKv() == 1)
      return storeUnsplit();
    emitIf(equal(split.count, 1), {}, storeUnsplit,
           [&] { mergeSplits(partialCount); });
  }

  void mergeSplits(int partialCount) {
    int64_t blocksPerToken = cache.headCount * getQueryBlockCount(op, config);
    const int partialsPerHead = SplitKv::getMaxPartialCount(config);
    const int64_t totalCount = blocksPerToken * partialsPerHead;
    Val first = kernel.getBlockId(0) * partialsPerHead + split.firstPartial;
    Partials global{
        cache, config.getTileM(),
        kernel.getScratch("partials", totalCount * getPartialBytes()) +
            first * getPartialBytes(),
        kernel::Access::Coherent};
    forEachItem([&](Val query, Val column) {
      const MergedResult merged =
          local.merge(query, column, partialCount, partialCount);
      store(merged.output,
            global.getOutputAddress(split.index, query) + 4 * column);
      emitIf(equal(column, 0), [&] {
        store(packState(merged.softmax),
              global.getStateAddress(split.index, query));
      });
    });
    Val counters = kernel.getState(
        "attention.arrivals." + std::to_string(totalCount), 4 * totalCount);
    emitIf(isLastToArrive(kernel, counters + 4 * first, split.count), [&] {
      forEachItem([&](Val query, Val column) {
        storeMerged(
            query, column,
            global.merge(query, column, split.count, config.getSplitKv()));
      });
    });
  }

  Kernel &kernel;
  graph::AttentionConfigAttr config;
  graph::PagedAttentionOp op;
  AttentionVariant variant;
  /// Whether a sequence may have several of the rows.
  bool hasLongerRuns;
  int warpSetCount;
  graph::KvStoreOp fusedStore;
  Thread thread;
  SplitKv split;
  Val token, head, firstQuery;
  KvHead cache;
  Val rows;
  Partials local;
  Elemental elemental;
};

} // namespace

void emitDecodeAttention(FusionKernelBuilder &kernels,
                         graph::AttentionConfigAttr config, StepRows rows) {
  auto op = kernels.getFirstOp<graph::PagedAttentionOp>();
  kernels.addKernel("attention", config.getWarps() * kWarpSize,
                    [&](Kernel &kernel) {
                      kernel.setGrid(op.getCache().getType().getHeadCount() *
                                         getQueryBlockCount(op, config),
                                     SplitKv::getBlockCount(op, config, rows));
                      emitKernelPrologue(kernel);
                      DecodeAttentionEmitter(kernel, config, op, rows).emit();
                    });
}

} // namespace rlx::cuda
