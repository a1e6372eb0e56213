#pragma once

#include "runtime/KvCache/PrefixCache.h"
#include "runtime/KvCache/StateTransition.h"

namespace rlx {

/// One sequence's use of the pool of recurrent states. It holds one state,
/// which runs update in place. A checkpoint is that same state once the prefix
/// cache has it too; the next run then writes a new one, so nothing is ever
/// copied.
class RecurrentStateCache {
public:
  explicit RecurrentStateCache(PrefixCache &cache)
      : cache(cache), pool(cache.getPool(PrefixCache::State)) {}

  /// Whether `beginRun` can provide a state to write.
  bool canBeginRun() const;
  /// With `preservesSource`, the run writes another state if one is available.
  StateTransition beginRun(bool preservesSource);
  /// Ends the oldest run in flight.
  void endRun(StateTransition run);
  /// The same, but returns to its source, which it must have preserved.
  void revertRun(StateTransition run);

  /// Makes the result of `run` the checkpoint of `node`, unless a later run has
  /// overwritten it. The sequence's next checkpoint replaces this one, unless
  /// it `isPermanent` or another sequence starts from it.
  void saveCheckpoint(PrefixCache::Node &node, StateTransition run,
                      bool isLatestRun, bool isPermanent);
  void loadCheckpoint(const PrefixCache::Node &node);
  /// Releases its state, and leaves its last checkpoint in the cache.
  void release();

private:
  void setVersion(int32_t newVersion);
  bool isLastCheckpointCached() const;

  PrefixCache &cache;
  BlockPool &pool;
  /// The result of the latest run.
  int32_t version = PrefixCache::kNone;
  /// The sequence's last checkpoint, and the id of its node.
  int32_t checkpointState = PrefixCache::kNone;
  uint64_t checkpointNodeId = 0;
};

} // namespace rlx
