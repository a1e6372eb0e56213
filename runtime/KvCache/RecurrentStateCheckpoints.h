#pragma once

#include "runtime/Format/Step.h"
#include "runtime/KvCache/StateTransition.h"

#include <array>

namespace rlx {

/// Tracks the lengths to which a context's sequence can be truncated when its
/// layers discard history: a recurrent state represents a single length, and a
/// sliding window's ring buffer is overwritten.
class RecurrentStateCheckpoints {
public:
  struct Config {
    bool isRecurrent = false;
    int32_t window = 0;
    /// Pages in a sequence's ring buffer; 0 if all pages are retained.
    int32_t ringPageCount = 0;
  };

  explicit RecurrentStateCheckpoints(const Config &config) : config(config) {}

  /// Whether part of the sequence's history is not in its page table.
  bool discardsHistory() const {
    return config.isRecurrent || config.ringPageCount > 0;
  }

  /// Which of the sequence's buffers a run from `start` to `end` reads and
  /// writes. A multi-token run, or the first after a truncation, checkpoints
  /// its input state.
  StateTransition beginRun(int32_t start, int32_t end);
  /// Records that a launched step writes the positions before `end`.
  void recordWrite(int32_t end);

  /// Rewinds from `length` to the longest prefix of at most `requestedLength`
  /// from which every layer can resume, and returns its length.
  int32_t rewind(int32_t length, int32_t requestedLength);
  /// How many of a feed's last tokens should be a separate run, so that the
  /// checkpoint is just before them.
  int32_t getTailLength() const;

private:
  Config config;
  /// The state after n tokens is in `rotatingBuffers[n % kStatePeriod]`.
  std::array<int32_t, step::kStatePeriod> rotatingBuffers{0, 1, 2};
  int32_t checkpointBuffer = step::kStatePeriod;
  int32_t checkpointLength = 0;
  bool isRewound = false;
  /// Whether the caller has rewound to a non-zero length, and may again.
  bool hasPartialRewind = false;
  /// The window's first page that has not been overwritten.
  int32_t oldestValidPage = 0;
};

} // namespace rlx
