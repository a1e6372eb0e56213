#pragma once

#include "runtime/KvCache/RecurrentStateCache.h"
#include "runtime/KvCache/SlidingWindow.h"

#include <optional>

namespace rlx {

/// Which kinds of layer a model has, beside full attention.
struct LayerKinds {
  /// The largest sliding window, or 0.
  int32_t window = 0;
  bool isRecurrent = false;
};

/// What the device must be told before a step.
struct CacheUpdates {
  struct PageEntry {
    int32_t slot, index, page, windowPage;
  };
  std::vector<PageEntry> pageEntries;
  /// To be zeroed.
  std::vector<int32_t> clearedPages, clearedWindowPages;
};

/// The blocks that one running sequence holds. It starts from the longest
/// cached prefix, and caches each page that it completes.
class SequenceCache {
public:
  struct Options {
    int32_t slot = 0;
    /// Without one, it neither reads nor writes the prefix cache.
    std::optional<std::string> cacheNamespace;
    /// Where a later request is likely to diverge from the prompt. A multiple
    /// of the page size.
    int32_t promptCheckpoint = 0;
    /// Zero each page that it allocates.
    bool clearsPages = false;
  };

  SequenceCache(PrefixCache &cache, LayerKinds layers, CacheUpdates &updates,
                Options options);
  SequenceCache(const SequenceCache &) = delete;
  SequenceCache &operator=(const SequenceCache &) = delete;
  /// No run may be in flight.
  ~SequenceCache();

  int32_t getSlot() const { return options.slot; }
  /// The tokens whose runs have ended.
  int32_t getLength() const { return length; }
  /// The pages of each pool that it must still allocate for `finalLength`.
  std::array<int32_t, 2> getMissingCounts(int32_t finalLength) const;

  /// Skips to the longest prefix of `tokens` from which every layer can resume,
  /// if that is ahead of it. No run may be in flight.
  void skipCachedPrefix(std::span<const int32_t> tokens);
  /// The key of the next page that it will cache, if `tokens` fill that page.
  std::optional<std::string> getNextKey(std::span<const int32_t> tokens) const;

  /// The longest next run for which pages are available, and that does not pass
  /// a checkpoint.
  int32_t getMaxRunLength() const;
  /// Whether a state is available for the next run, and for reverting it.
  bool hasState(bool isTentative = false) const;
  /// Allocates for the next `count` tokens. A run that `isTentative` may end
  /// with only some of them accepted.
  StateTransition beginRun(int32_t count, bool isTentative = false);
  /// Ends the oldest run, of `count` tokens. `tokens` are the sequence's, as
  /// far as they are known.
  void endRun(StateTransition run, int32_t count,
              std::span<const int32_t> tokens);
  /// Ends a tentative run, of which only `acceptedCount` tokens stay. A
  /// recurrent sequence must compute those again.
  void endPartialRun(StateTransition run, int32_t acceptedCount,
                     std::span<const int32_t> tokens);
  /// Stops caching. The pages that it alone holds are zeroed and not kept.
  void markCorrupt();

private:
  int32_t allocatePage(PrefixCache::Kind kind);
  void publishPage(int32_t index);
  void cacheFullPages(std::span<const int32_t> tokens);
  std::string makeKey(uint64_t parentId, int32_t index,
                      std::span<const int32_t> tokens) const;
  void releasePagesFrom(int32_t index);
  std::array<int32_t, 2> getCheckpoints() const {
    return {branchPosition, options.promptCheckpoint};
  }

  PrefixCache &cache;
  BlockPool &pagePool;
  const LayerKinds layers;
  CacheUpdates &updates;
  Options options;
  std::vector<int32_t> pages;
  SlidingWindow window;
  RecurrentStateCache state;
  int32_t length = 0;
  /// Includes the runs in flight.
  int32_t scheduledLength = 0;
  /// How many of `pages` have nodes, and the id of the last.
  int32_t cachedPageCount = 0;
  uint64_t lastNodeId = PrefixCache::kRoot;
  /// Where it diverges from an earlier sequence that left no checkpoint there.
  int32_t branchPosition = 0;
  bool isCorrupt = false;
};

} // namespace rlx
