#pragma once

#include <cstdint>
#include <string_view>

namespace rlx::cuda {

/// Decides when to retry the capture of one graph, with exponential backoff. A
/// capture can fail transiently, for example while another thread allocates.
class GraphTracker {
public:
  enum class State : uint8_t { Pending, Live, Retrying, Abandoned, Ineligible };

  explicit GraphTracker(int maxAttemptCount)
      : maxAttemptCount(maxAttemptCount) {}

  State getState() const {
    return ineligibleReason.empty() ? state : State::Ineligible;
  }
  /// Empty unless the state is Ineligible.
  std::string_view getIneligibleReason() const { return ineligibleReason; }

  /// Counts a step that may use a graph. True if it should capture one.
  bool onEligibleStep() {
    ineligibleReason = {};
    if (state == State::Retrying && backoffStepCount-- == 0)
      state = State::Pending;
    return state == State::Pending;
  }
  /// Does not count as a failure. `reason` must outlive this.
  void onIneligibleStep(std::string_view reason) { ineligibleReason = reason; }

  void onSuccess() {
    state = State::Live;
    consecutiveFailureCount = 0;
  }
  /// Waits 8, 32, 128, 512... eligible steps, up to the maximum attempt count.
  void onFailure() {
    state = ++consecutiveFailureCount < maxAttemptCount ? State::Retrying
                                                        : State::Abandoned;
    backoffStepCount = 2 << (2 * consecutiveFailureCount);
  }

private:
  int maxAttemptCount;
  State state = State::Pending;
  std::string_view ineligibleReason;
  int consecutiveFailureCount = 0;
  int backoffStepCount = 0;
};

} // namespace rlx::cuda
