#pragma once

#include "runtime/Engine/Request.h"

#include <map>
#include <set>

namespace rlx {

struct SchedulerConfig {
  /// At most `tokenBudget` and `outputBudget`.
  int32_t slotCount;
  /// The most tokens and outputs of a step.
  int32_t tokenBudget;
  int32_t outputBudget;
  /// By `PrefixCache::Kind`. Each pool must hold the longest request, and there
  /// must be a state for each slot.
  std::array<int32_t, 3> blockCounts;
  LayerKinds layers;
  /// See `step::kLongRope`.
  int32_t longRopeThreshold = 0;
  bool hasPrefixCache = true;
};

struct BatchPlan {
  /// Each one's `sequence` is a `Request`.
  std::vector<Run> runs;
  CacheUpdates updates;
  /// Slots that have a new sequence.
  std::vector<int32_t> assignedSlots;
};

struct SchedulerCounters {
  int64_t preemptionCount = 0;
  int64_t draftCount = 0;
  int64_t acceptedDraftCount = 0;
};

/// Continuous batching: decides what each step computes, and touches no device.
///
/// A step decodes every request that is generating, and spends the rest of its
/// token budget on prompts. Half of that is reserved for the oldest prompt, and
/// otherwise the shortest go first. Requests are admitted in order of arrival.
/// When pages run out, the newest is preempted and later computed again.
class Scheduler {
public:
  explicit Scheduler(const SchedulerConfig &config);
  Scheduler(const Scheduler &) = delete;
  Scheduler &operator=(const Scheduler &) = delete;
  ~Scheduler();

  void addRequest(std::shared_ptr<Request> request);
  /// Ends `request`, with no event.
  void cancel(Request &request);
  /// A paused request is not scheduled, and is the first to be preempted.
  void setPaused(Request &request, bool isPaused);

  /// The next step, which has no runs if nothing can advance. No step may be in
  /// flight.
  BatchPlan schedule();
  /// The successor of the newest step in flight, which must be a decode step,
  /// if that has the same requests and can be planned without its results.
  std::optional<BatchPlan> scheduleNext(const BatchPlan &newest);
  /// Ends the oldest step in flight.
  std::vector<Event> update(const BatchPlan &plan,
                            std::span<const SampledToken> outputs);
  /// Forgets the steps in flight and the prefix cache, and returns the running
  /// requests, which it ends.
  std::vector<std::shared_ptr<Request>> abortRunning();

  /// Whether `schedule` may have something to do.
  bool hasWork() const { return isBatchStale || !wasIdle; }
  int32_t getRunningCount() const { return running.size(); }
  int32_t getWaitingCount() const { return waiting.size(); }
  /// The running requests that have a token, and are not paused.
  std::vector<Request *> getGeneratingRequests() const;
  const SchedulerCounters &getCounters() const { return counters; }
  const BlockPool &getPool(PrefixCache::Kind kind) const {
    return cache->getPool(kind);
  }

private:
  using RequestMap = std::map<int64_t, std::shared_ptr<Request>>;
  struct Budget {
    int32_t tokenCount, outputCount;
  };

  bool needsLongRope(int32_t length) const;
  void releaseRequests();
  void stopRunning(Request &request);
  void preempt(Request &request);
  Request *findPausedRequest() const;
  void admitRequests();
  bool tryAdmit(const std::shared_ptr<Request> &request,
                std::array<int32_t, 2> &reservedCounts);
  void skipCachedPrefix(Request &request);
  int32_t makeRunFit(Request &request, int32_t tokenCount);
  void appendRun(Request &request, int32_t tokenCount, Budget &budget);
  void scheduleDecodes(Budget &budget);
  void schedulePrefills(Budget &budget);
  BatchPlan takePlan();
  void updateRun(const Run &run, std::span<const SampledToken> outputs,
                 int32_t firstOutput, std::vector<Event> &events);
  Event::Kind acceptToken(Request &request, int32_t token);

  const SchedulerConfig config;
  std::unique_ptr<PrefixCache> cache;
  /// The plan under construction.
  BatchPlan nextPlan;
  /// The ids of the requests in it.
  std::set<int64_t> scheduledIds;
  RequestMap running, waiting;
  /// A stack.
  std::vector<int32_t> freeSlots;
  int64_t lastId = 0;
  SchedulerCounters counters;
  int32_t inFlightCount = 0;
  /// Whether `schedule` could now choose other requests than it last did.
  bool isBatchStale = false;
  /// Whether its last plan was empty.
  bool wasIdle = true;
};

} // namespace rlx
