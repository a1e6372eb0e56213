// Ops that select, reorder or pad elements, composed of primitive ops.
#pragma once

#include "lib/Graph/Builder.h"

namespace rlx::graph {

/// The axes from `first` to the last.
Shape getAxesFrom(Tensor x, int64_t first);
Tensor squeezeAxes(Tensor x, Sizes axes);
/// Reshapes `vector` to broadcast along `axis` of `x`.
Tensor alignWithAxis(Tensor vector, Tensor x, int64_t axis);

/// The i32 index of the first or last `Max` or `Min`. Keeps the axis.
Tensor argReduce(Binary kind, Tensor x, int64_t axis,
                 bool selectsLastIndex = false);
/// The indices of the `count` largest (`Max`) or smallest (`Min`) values. The
/// lower index wins a tie.
Tensor topKIndices(Binary kind, Tensor x, int64_t axis, int64_t count);
Tensor gatherElements(Tensor x, Tensor indices, int64_t axis);
Tensor cumulativeSum(Tensor x, int64_t axis, bool isExclusive);
Tensor trilu(Tensor x, bool isUpper, int64_t diagonal);
Tensor reverse(Tensor x, int64_t axis);
Tensor tile(Tensor x, Sizes repeats);

enum class PadMode : uint8_t { Constant, Reflect, Replicate, Circular };
/// A negative amount crops. `value` is a scalar.
Tensor pad(Tensor x, int64_t axis, int64_t before, int64_t after, PadMode mode,
           Tensor value);

} // namespace rlx::graph
