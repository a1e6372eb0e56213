#pragma once

#include "lib/Codegen/Builder/Math.h"

namespace rlx::codegen {

/// The running softmax of one query over the keys seen so far. Scores are in
/// units of log2, and probabilities are relative to `rowMax`, which need not be
/// the exact maximum. `rowSum` may be a vector or differ between lanes; the
/// schedule adds up its parts at the end.
struct OnlineSoftmax {
  /// The maximum over no keys. It is finite, so that differences are not NaN.
  static constexpr double kInitialMax = -1e30;

  /// The factor that makes this state's sums relative to `newMax`. Split-KV
  /// partials merge as the sum of their accumulators times their corrections.
  Val getCorrection(Val newMax) const { return exp2(rowMax - newMax); }
  /// Raises `rowMax` to `newMax` and rescales `rowSum`. Returns the correction
  /// that the output accumulators need too.
  Val rescale(Val newMax) {
    Val correction = getCorrection(newMax);
    rowMax = newMax;
    rowSum *= correction;
    return correction;
  }
  /// The unnormalised probabilities, which the caller adds to `rowSum`.
  Val computeProbabilities(Val scores) const { return exp2(scores - rowMax); }

  struct Update {
    Val probabilities, correction;
  };
  /// Rescales to `newMax` and adds a vector of scores, in one step.
  Update update(Val scores, Val newMax) {
    Val probabilities =
        OnlineSoftmax{newMax, rowSum}.computeProbabilities(scores);
    Val correction = getCorrection(newMax);
    rowMax = newMax;
    rowSum = fma(rowSum, correction, reduce(probabilities, add));
    return {probabilities, correction};
  }

  Val rowMax = kInitialMax, rowSum = 0.0;
};

} // namespace rlx::codegen
