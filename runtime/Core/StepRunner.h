#pragma once

#include "runtime/Core/StepInputs.h"
#include "runtime/Core/StepSampler.h"

namespace rlx {

/// Executes a language model's steps. Its caller decides what each step holds
/// and owns the KV cache's pages. Not thread-safe.
class StepRunner {
public:
  /// With `reservesPadding`, the caller leaves it the last slot, page, window
  /// page and state, for the rows that pad a decode step to its bucket.
  StepRunner(Device &device, const Sizes &limits, ExecutorOptions options,
             bool reservesPadding = false);

  void setPage(int32_t slot, int32_t index, int32_t page, int32_t windowPage) {
    inputs.setPage(slot, index, page, windowPage);
  }
  /// Zeroes a page. `symbol` is Pages or WindowPages.
  void clearPage(fb::Symbol symbol, int32_t page) {
    executor.clearStateElement(symbol, page);
  }
  void invalidateSampling(int32_t slot) { sampler.invalidate(slot); }

  /// Enqueues a step. None may be in flight.
  void launch(std::span<const Run> runs);
  /// How many successors of that step may be in flight with it.
  int32_t getMaxRunAheadCount() const { return maxRunAheadCount; }
  /// Enqueues the last step's successor, in which each sequence is fed the
  /// token that the device sampled for it.
  void launchNext(std::span<const Run> runs);
  /// Waits for the oldest step in flight, whose runs are `runs`.
  std::vector<SampledToken> collect(std::span<const Run> runs);
  /// Waits for the steps in flight, and drops their results.
  void discard();
  int32_t getInFlightCount() const { return inFlightCount; }

  GraphStatistics getGraphStatistics() const {
    return executor.getQueue().getGraphStatistics();
  }

private:
  int32_t getPaddingCount(std::span<const Run> runs) const;
  void preparePositions(int64_t pageCount);
  void enqueue(std::span<const Run> runs);
  void enqueueDeferredSampling();

  Device &device;
  Executor executor;
  StepInputs inputs;
  StepSampler sampler;
  const bool canPad;
  SequenceData paddingSequence{{0}};
  /// How many pages of positions the plan's `prepare` has covered.
  int64_t preparedPageCount = 0;
  int32_t inFlightCount = 0;

  // The properties of the steps in flight.
  Sizes sizes;
  bool isDecode = false;
  bool hasMasks = false;
  int32_t maxRunAheadCount = 0;
  /// The runs of the newest step, while only its forward pass is enqueued.
  std::vector<Run> deferredRuns;
};

Error describeNonFiniteLogits(const Artifact &artifact, int32_t position);

/// Throws `Error` unless `tokens` are in the vocabulary, and a sequence of
/// `length` tokens stays within `maxLength` with them.
void checkTokens(const Artifact &artifact, std::span<const int32_t> tokens,
                 int32_t length, int32_t maxLength);

} // namespace rlx
