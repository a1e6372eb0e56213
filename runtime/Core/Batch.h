// The description of one step, which a context or a scheduler produces.
#pragma once

#include "runtime/KvCache/StateTransition.h"
#include "runtime/Sampling/LogitsProcessing.h"

#include <algorithm>

namespace rlx {

/// What a step reads of a sequence.
struct SequenceData {
  /// All that are known, whether or not they are in the KV cache.
  std::vector<int32_t> tokens;
  /// An output within the prompt is not sampled: its token is the next one.
  int32_t promptLength = 0;
  LogitsProcessing processing;
  /// Whether its keys are rotated with LongRoPE's long factors.
  bool usesLongRope = false;
};

/// The tokens of one sequence in a step. Runs of one token come first.
struct Run {
  int32_t getEnd() const { return position + tokenCount; }
  int32_t getOutputPosition(int32_t output) const {
    return getEnd() - outputCount + output;
  }

  SequenceData *sequence;
  /// The sequence's row of the page table.
  int32_t slot;
  int32_t position;
  int32_t tokenCount;
  /// How many of its last tokens need logits.
  int32_t outputCount;
  StateTransition state;
  /// Receives a row for each output. May be null.
  float *logits = nullptr;
};

/// Whether each run has one token, and samples the next.
inline bool isDecodeStep(std::span<const Run> runs) {
  return std::ranges::all_of(runs, [](const Run &run) {
    return run.tokenCount == 1 && run.outputCount == 1 &&
           run.getEnd() >= run.sequence->promptLength;
  });
}

} // namespace rlx
