#include "runtime/Engine/EngineSizes.h"

#include "runtime/Core/StepInputs.h"
#include "runtime/KvCache/PageTable.h"
#include "runtime/KvCache/PrefixCache.h"

namespace rlx {
namespace {

using fb::Symbol;
using step::kPageTokens;
using BlockCounts = std::array<int64_t, 3>;

constexpr int32_t kMaxDefaultSlotCount = 512;
/// The default length leaves memory for this many slots.
constexpr int32_t kBaseSlotCount = 16;
/// A default slot count leaves each slot this many pages.
constexpr int64_t kMinPagesPerSlot = 8;
/// One conversation's checkpoints: at a branch, at its prompt's end, at its
/// last page, and the one that replaces that.
constexpr int64_t kMinCheckpointCount = 4;

class EngineSizer {
public:
  EngineSizer(const Device &device, const EngineOptions &options)
      : device(device), plan(device.getPlan()), options(options),
        budget(device.getDefaultContextBytes()) {}

  EngineSizes compute() {
    const int32_t maxSlotCount = std::min<int64_t>(
        options.maxSlotCount > 0 ? options.maxSlotCount : kMaxDefaultSlotCount,
        std::min<int64_t>(
            kMaxDefaultSlotCount,
            getLimits(kMaxDefaultSlotCount, kPageTokens, {})[Symbol::Tokens]));
    int32_t slotCount = options.slotCount;
    if (slotCount == 0)
      slotCount = findSlotCount(std::min(kBaseSlotCount, maxSlotCount),
                                kPageTokens, budget / 2);
    int32_t length = options.length;
    if (length == 0)
      length = findDefaultLength(
          device, kMaxCacheTokenCount, [&](int32_t tokenCount) {
            return getRequiredBytes(slotCount, tokenCount,
                                    getMinCounts(slotCount, tokenCount)) <=
                   budget;
          });
    if (options.cacheTokenCount > 0)
      length = std::min<int64_t>(length,
                                 alignUp(options.cacheTokenCount, kPageTokens));
    if (options.slotCount == 0)
      slotCount =
          std::max(slotCount, findSlotCount(maxSlotCount, length, budget));

    const BlockCounts counts = growPools(slotCount, length);
    const Sizes limits = getLimits(slotCount, length, counts);
    checkContextFits(device, limits, options.executor, slotCount, length);
    const int64_t stateCount = hasStatesPerSequence(plan)
                                   ? limits[Symbol::Sequences] *
                                         step::kVersionsPerSequence /
                                         step::kStatePeriod
                                   : counts[PrefixCache::State];
    return {length,
            int32_t(std::min<int64_t>(slotCount, limits[Symbol::Outputs])),
            {int32_t(counts[PrefixCache::Page]),
             int32_t(counts[PrefixCache::WindowPage]), int32_t(stateCount)},
            needsPadding(slotCount),
            limits};
  }

private:
  bool needsPadding(int32_t slotCount) const {
    return slotCount > device.getLimits().maxUnpaddedRowCount;
  }

  Sizes getLimits(int32_t slotCount, int32_t length,
                  const BlockCounts &counts) const {
    const int paddingCount = needsPadding(slotCount);
    // Where states come with sequences, another one holds a checkpoint.
    const int extraCount = paddingCount || hasStatesPerSequence(plan);
    Sizes limits = requireLimits(device,
                                 {.sequenceCount = slotCount + extraCount,
                                  .hasAllLogits = options.hasAllLogits},
                                 length);
    limits[Symbol::Pages] = counts[PrefixCache::Page] + paddingCount;
    limits[Symbol::WindowPages] =
        counts[PrefixCache::WindowPage] + paddingCount;
    limits[Symbol::States] = counts[PrefixCache::State] + paddingCount;
    return limits;
  }

  int64_t getRequiredBytes(int32_t slotCount, int32_t length,
                           const BlockCounts &counts) const {
    return Executor::computeRequiredBytes(
        plan, getLimits(slotCount, length, counts), options.executor);
  }

  int64_t getRingPages() const {
    return getRingPageCount(plan, device.getLimits().maxStepTokenCount);
  }

  /// With these, one request of `length` runs, and every slot has a state.
  BlockCounts getMinCounts(int32_t slotCount, int32_t length) const {
    const int64_t pageCount = PageTable::getPageCount(
        options.cacheTokenCount > 0 ? options.cacheTokenCount : length);
    return {pageCount, std::min(pageCount, getRingPages()),
            slotCount + (options.hasPrefixCache
                             ? slotCount / 4 + kMinCheckpointCount
                             : 0)};
  }

  /// The most slots that fit in `maxBytes`, and take at most half the budget
  /// with a few pages each.
  int32_t findSlotCount(int32_t maxSlotCount, int32_t length,
                        int64_t maxBytes) const {
    const int64_t baseBytes = getRequiredBytes(1, length, {0, 0, 0});
    return findLargest(maxSlotCount, [&](int32_t slotCount) {
      const BlockCounts counts = getMinCounts(slotCount, length);
      const int64_t pageCount = slotCount * kMinPagesPerSlot;
      return getRequiredBytes(slotCount, length, counts) <= maxBytes &&
             getRequiredBytes(
                 slotCount, length,
                 {pageCount, pageCount, counts[PrefixCache::State]}) -
                     baseBytes <=
                 budget / 2;
    });
  }

  /// Gives the pools equal shares of the spare memory, as far as each has a use
  /// for it.
  BlockCounts growPools(int32_t slotCount, int32_t length) const {
    const BlockCounts minCounts = getMinCounts(slotCount, length);
    const int64_t minBytes = getRequiredBytes(slotCount, length, minCounts);
    BlockCounts blockBytes;
    for (size_t kind = 0; kind < blockBytes.size(); ++kind) {
      // Enough blocks that alignment does not distort their size.
      constexpr int64_t kProbeCount = 256;
      BlockCounts counts = minCounts;
      counts[kind] += kProbeCount;
      blockBytes[kind] =
          (getRequiredBytes(slotCount, length, counts) - minBytes) /
          kProbeCount;
    }
    int64_t maxPageCount = std::min(slotCount * PageTable::getPageCount(length),
                                    kMaxCacheTokenCount / kPageTokens - 1);
    if (options.maxCacheTokenCount > 0)
      maxPageCount = std::min(
          maxPageCount, PageTable::getPageCount(options.maxCacheTokenCount));
    if (options.cacheTokenCount > 0)
      maxPageCount = 0;

    auto getCounts = [&](int64_t shareBytes) {
      BlockCounts counts = minCounts;
      auto grow = [&](PrefixCache::Kind kind, int64_t maxCount) {
        counts[kind] = std::max(
            counts[kind],
            std::min(maxCount,
                     shareBytes / std::max<int64_t>(blockBytes[kind], 1)));
      };
      grow(PrefixCache::Page, maxPageCount);
      // Checkpoints take no more memory than the pages that they belong to.
      const int64_t pageCount = counts[PrefixCache::Page];
      auto getMaxCheckpointCount = [&](PrefixCache::Kind kind) {
        return options.hasPrefixCache && blockBytes[kind] > 0
                   ? std::min(pageCount, pageCount *
                                             blockBytes[PrefixCache::Page] /
                                             blockBytes[kind])
                   : 0;
      };
      grow(PrefixCache::WindowPage,
           std::min(pageCount,
                    slotCount * getRingPages() +
                        getMaxCheckpointCount(PrefixCache::WindowPage)));
      grow(PrefixCache::State,
           slotCount + getMaxCheckpointCount(PrefixCache::State));
      return counts;
    };
    // The prefix cache eventually fills its pools, and host memory has other
    // users.
    const int64_t maxBytes = device.hasMappedWeights() ? budget / 2 : budget;
    return getCounts(findLargest(budget, [&](int64_t shareBytes) {
      int64_t bytes = minBytes;
      const BlockCounts counts = getCounts(shareBytes);
      for (size_t kind = 0; kind < counts.size(); ++kind)
        bytes += (counts[kind] - minCounts[kind]) * blockBytes[kind];
      return bytes <= maxBytes;
    }));
  }

  const Device &device;
  const fb::PlanT &plan;
  const EngineOptions &options;
  const int64_t budget;
};

} // namespace

EngineSizes computeEngineSizes(const Device &device,
                               const EngineOptions &options) {
  if (options.cacheTokenCount < 0 || options.maxCacheTokenCount < 0)
    fail("cache_tokens={} and max_cache_tokens={} must not be negative",
         options.cacheTokenCount, options.maxCacheTokenCount);
  checkContextOptions(
      device, {.length = options.length,
               .sequenceCount = options.slotCount ? options.slotCount : 1,
               .cacheTokenCount = options.cacheTokenCount});
  return EngineSizer(device, options).compute();
}

} // namespace rlx
