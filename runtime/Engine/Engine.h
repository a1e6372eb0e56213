#pragma once

#include "runtime/Core/StepRunner.h"
#include "runtime/Engine/EngineSizes.h"
#include "runtime/Engine/Scheduler.h"
#include "runtime/Engine/Speculation.h"
#include "runtime/Support/Stopwatch.h"

#include <condition_variable>
#include <deque>
#include <mutex>

namespace rlx {

struct GeneratedToken : SampledToken {
  Event::Kind kind;
  /// Seconds from submission.
  double time;
  /// Null unless the request `needsLogits`.
  std::shared_ptr<const float> logits;
};

/// A request, and what its owner has not yet read of it.
class Generation : public Request {
public:
  int32_t getCachedTokenCount() const { return reportedCachedCount; }
  double getQueueTime() const { return queueTime; }
  int32_t getProgress() const { return progress; }

  bool needsLogits = false;
  /// As `LogitsProcessing::fillMask`, which the engine derives from it.
  std::function<bool(std::span<uint32_t> mask)> fillFilterMask;
  /// Receives each generated token but the last. May be null.
  std::function<void(int32_t token)> onToken;

private:
  friend class Engine;

  Stopwatch stopwatch;
  std::atomic<int32_t> reportedCachedCount = 0, progress = 0;
  std::atomic<double> queueTime = 0;
  /// Only the stepping thread uses it.
  bool hasEmptyMask = false;

  // The engine's mutex guards the rest.
  std::vector<GeneratedToken> unread;
  std::optional<Error> error;
  bool isComplete = false;
  bool isCancelled = false;
  bool isBufferFull = false;
};

struct EngineStatistics {
  int32_t usedPageCount = 0;
  int32_t evictablePageCount = 0;
  int32_t runningCount = 0;
  int32_t waitingCount = 0;
  int64_t stepCount = 0;
  SchedulerCounters counters;
  GraphStatistics graphs;
};

/// Connects a scheduler, a device and the threads that own requests, as
/// engine.h documents. One thread at a time steps, without the mutex, and only
/// that thread touches the scheduler and the runner.
class Engine {
public:
  Engine(Device &device, EngineOptions options);

  const EngineSizes &getSizes() const { return sizes; }
  EngineStatistics getStatistics() const;

  /// Validates and enqueues all of them, or none.
  void submit(std::span<const std::shared_ptr<Generation>> generations);
  void cancel(const std::shared_ptr<Generation> &generation);
  /// Takes the unread tokens. With none, throws a failed generation's error.
  std::vector<GeneratedToken>
  read(const std::shared_ptr<Generation> &generation);

  /// Runs one step, unless `timeout` seconds pass first.
  void step(double timeout);
  /// Runs steps until one of `generations` has unread tokens or has ended.
  void wait(std::span<Generation *const> generations, double timeout);

private:
  using Lock = std::unique_lock<std::mutex>;
  struct InFlightStep {
    BatchPlan plan;
    /// By output. Empty if no request needs them.
    std::vector<std::shared_ptr<const float>> logits;
  };

  void checkRequest(const Generation &generation) const;
  bool canSpeculate(const Generation &generation) const;
  bool fillMask(Generation &generation, std::span<uint32_t> mask) const;
  void stepUntil(double timeout, const std::function<bool()> &isDone);
  void runStep(Lock &lock);
  void applyChanges();
  void enqueue(BatchPlan plan);
  void advance();
  void publish(std::span<const Event> events, std::span<SampledToken> outputs,
               const InFlightStep &step);
  void failGeneration(Generation &generation, const Error &error);
  void recover(const Error &error);

  Device &device;
  const EngineOptions options;
  const EngineSizes sizes;
  const int32_t vocabularySize;
  /// Empty if drafts are verified whatever they cost.
  const std::optional<StepCostModel> stepCosts;
  /// Empty after a failure that could not be repaired.
  std::optional<StepRunner> runner;
  Scheduler scheduler;
  std::deque<InFlightStep> inFlightSteps;

  mutable std::mutex mutex;
  std::condition_variable stateChanged;
  bool isStepping = false;
  bool hasWork = false;
  /// Generations that were submitted, cancelled or resumed since the last step.
  std::vector<std::shared_ptr<Generation>> changed;
  int32_t unscheduledCount = 0;
  EngineStatistics statistics;
};

} // namespace rlx
