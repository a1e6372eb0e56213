#pragma once

#include "lib/Import/Layers/Decoder.h"

namespace rlx::graph {

/// A rotary position embedding with its scaling folded in: at position p, pair
/// i rotates by p * frequencies[i] and is scaled by `magnitude`.
struct RopeParameters {
  std::vector<float> frequencies;
  double magnitude = 1;
  /// LongRoPE: these replace `frequencies` at every position of a sequence of
  /// more than `longRopeThreshold` tokens.
  std::vector<float> longFrequencies;
  int64_t longRopeThreshold = 0;
};

/// Throws `Error` for an unsupported type of scaling.
RopeParameters readRope(Decoder &decoder, int64_t headSize);
/// For the sliding-window layers of a model that gives them a separate rope.
RopeParameters readSlidingRope(Checkpoint &checkpoint, int64_t headSize);

/// Each token's row of the cosine and sine tables.
struct RopeTables {
  RopeStyle style = RopeStyle::NeoX;
  /// Null if the model has no rope.
  Tensor cos, sin;
};

/// `name` distinguishes the ropes of a model that has several.
RopeTables buildRopeTables(Decoder &decoder, RopeStyle style,
                           const RopeParameters &rope,
                           const std::string &name = "rope");

} // namespace rlx::graph
