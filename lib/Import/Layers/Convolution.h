// Convolution and pooling, composed of strided views, matmuls and reductions.
#pragma once

#include "lib/Graph/Builder.h"

namespace rlx::graph {

/// Each field has one entry per spatial axis.
struct Window {
  Shape sizes, strides, dilations, before, after;

  /// Throws unless the fields are valid for `x`: [N, C, spatial axes...].
  void verify(Tensor x) const;
  int64_t getSpan(size_t axis) const {
    return (sizes[axis] - 1) * dilations[axis] + 1;
  }
};

/// `weight` is [O, C / groups, window...].
Tensor convolve(Tensor x, Tensor weight, const Window &window, int64_t groups);
Tensor pool(Binary kind, Tensor x, const Window &window, double padding);

} // namespace rlx::graph
