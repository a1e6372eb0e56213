// What the weight passes read and report, besides the graph.
#pragma once

#include "lib/Weights/WeightStore.h"
#include "runtime/Format/Artifact_generated.h"

namespace rlx {

/// The defaults are the profile `exact`.
struct PassSwitches {
  bool fold = true;
  bool skip = true;
  bool ternary = true;
  bool quant = false;
  bool unfold = true;
  bool hoist = true;
  /// A matmul whose weight the passes pack may quantise its activations to
  /// int8.
  bool roundsActivations = false;
};

struct WeightPassContext {
  /// Passes replace and add to these.
  WeightStore &weights;
  PassSwitches switches;
  fb::StatsT stats;
  /// The number of values that became weights or constants.
  int64_t folded = 0;
  /// The time that the passes took.
  double seconds = 0;
};

} // namespace rlx
