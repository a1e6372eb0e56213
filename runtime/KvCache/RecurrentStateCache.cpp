#include "runtime/KvCache/RecurrentStateCache.h"

#include "runtime/Format/Step.h"

#include <cassert>
#include <utility>

namespace rlx {
namespace {

constexpr int32_t kNone = PrefixCache::kNone;

int32_t getState(int32_t version) { return version / step::kStatePeriod; }

int32_t getNextVersion(int32_t version) {
  return getState(version) * step::kStatePeriod +
         (version + 1) % step::kStatePeriod;
}

bool isInPlace(StateTransition run) {
  return getState(run.source) == getState(run.destination);
}

} // namespace

bool RecurrentStateCache::canBeginRun() const {
  return pool.getAvailableCount() > 0 ||
         (version != kNone && pool.getReferenceCount(getState(version)) == 1);
}

StateTransition RecurrentStateCache::beginRun(bool preservesSource) {
  if (version == kNone) {
    version = pool.allocate() * step::kStatePeriod;
  } else if (const int32_t state = getState(version);
             pool.getAvailableCount() > 0 &&
             (preservesSource || pool.isCached(state) ||
              pool.getReferenceCount(state) > 1)) {
    // The source stays referenced until the run ends.
    const int32_t source = version;
    version = pool.allocate() * step::kStatePeriod +
              (source + 1) % step::kStatePeriod;
    return {source, version};
  }
  assert(pool.getReferenceCount(getState(version)) == 1);
  cache.detach(PrefixCache::State, getState(version));
  const int32_t source = std::exchange(version, getNextVersion(version));
  return {source, version};
}

void RecurrentStateCache::endRun(StateTransition run) {
  if (!isInPlace(run))
    pool.release(getState(run.source));
}

void RecurrentStateCache::revertRun(StateTransition run) {
  assert(!isInPlace(run) && version == run.destination);
  setVersion(run.source);
}

void RecurrentStateCache::setVersion(int32_t newVersion) {
  if (version != kNone)
    pool.release(getState(version));
  version = newVersion;
}

bool RecurrentStateCache::isLastCheckpointCached() const {
  const PrefixCache::Node *owner =
      cache.findOwner(PrefixCache::State, checkpointState);
  return owner && owner->id == checkpointNodeId;
}

void RecurrentStateCache::saveCheckpoint(PrefixCache::Node &node,
                                         StateTransition run, bool isLatestRun,
                                         bool isPermanent) {
  const int32_t state = getState(run.destination);
  if ((!isLatestRun && state == getState(version)) ||
      !cache.attach(node, PrefixCache::State, state))
    return;
  node.stateVersion = run.destination;
  if (isPermanent)
    pool.protect(state);
  if (isLastCheckpointCached() && !pool.isProtected(checkpointState))
    cache.detach(PrefixCache::State, checkpointState);
  checkpointState = state;
  checkpointNodeId = node.id;
}

void RecurrentStateCache::loadCheckpoint(const PrefixCache::Node &node) {
  pool.retain(getState(node.stateVersion));
  pool.protect(getState(node.stateVersion));
  setVersion(node.stateVersion);
}

void RecurrentStateCache::release() {
  if (isLastCheckpointCached()) {
    pool.retain(checkpointState);
    pool.protect(checkpointState);
    pool.release(checkpointState);
  }
  setVersion(kNone);
}

} // namespace rlx
