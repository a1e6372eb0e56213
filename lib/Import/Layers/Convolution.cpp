#include "lib/Import/Layers/Convolution.h"

#include "lib/Import/Layers/Indexing.h"

using namespace mlir;

namespace rlx::graph {
namespace {

/// A view of `x` as [N, output positions..., window..., C]. Channels-last order
/// allows vector loads, and needs no transpose between consecutive layers.
Tensor extractWindows(Tensor x, const Window &window, double padding) {
  window.verify(x);
  x = moveAxis(x, 1, -1);
  const size_t spatialRank = window.sizes.size();
  for (size_t axis = 0; axis < spatialRank; ++axis)
    x = pad(x, 1 + axis, window.before[axis], window.after[axis],
            PadMode::Constant, x.createScalar(padding));
  const Shape dense = getDenseStrides(x.getShape());
  Shape shape{x.getSize(0)}, strides{dense[0]};
  for (size_t axis = 0; axis < spatialRank; ++axis) {
    int64_t lastStart = x.getSize(1 + axis) - window.getSpan(axis);
    require(lastStart >= 0, "its window is larger than its padded input");
    shape.push_back(lastStart / window.strides[axis] + 1);
    strides.push_back(dense[1 + axis] * window.strides[axis]);
  }
  for (size_t axis = 0; axis < spatialRank; ++axis) {
    shape.push_back(window.sizes[axis]);
    strides.push_back(dense[1 + axis] * window.dilations[axis]);
  }
  shape.push_back(x.getSize(-1));
  strides.push_back(1);
  return view(x, shape, {0, strides});
}

/// Reshapes a [window, channel] result to [N, C, output positions...].
Tensor toChannelsFirst(Tensor result, Tensor windows, int64_t channels) {
  Shape shape(windows.getShape().take_front(windows.getRank() / 2));
  shape.push_back(channels);
  return moveAxis(reshape(result, shape), -1, 1);
}

Shape getWindowAxes(Tensor windows) {
  return llvm::to_vector(
      llvm::seq(windows.getRank() / 2, windows.getRank() - 1));
}

} // namespace

void Window::verify(Tensor x) const {
  for (const Shape *list : {&sizes, &strides, &dilations, &before, &after}) {
    int64_t minSize = list == &before || list == &after ? 0 : 1;
    require(x.getRank() > 2 && std::ssize(*list) == x.getRank() - 2 &&
                llvm::all_of(*list,
                             [&](int64_t size) {
                               return size >= minSize && size < 1 << 24;
                             }),
            "{} is invalid as kernel size, strides, dilations or padding for "
            "input {}",
            formatShape(*list), formatShape(x.getShape()));
  }
}

Tensor convolve(Tensor x, Tensor weight, const Window &window, int64_t groups) {
  Tensor windows = extractWindows(x, window, 0);
  if (weight.getRank() != x.getRank() ||
      weight.getShape().drop_front(2) != Sizes(window.sizes) || groups < 1 ||
      groups > x.getSize(1) || weight.getSize(1) * groups != x.getSize(1) ||
      weight.getSize(0) % groups != 0)
    fail("weight {} does not match input {} with {} groups",
         formatShape(weight.getShape()), formatShape(x.getShape()), groups);
  const int64_t outputChannelCount = weight.getSize(0),
                inputChannelCount = weight.getSize(1);
  if (groups > 1 && inputChannelCount == 1 && outputChannelCount == groups)
    return toChannelsFirst(
        reduce(Binary::Add, windows * moveAxis(squeezeAxes(weight, {1}), 0, -1),
               getWindowAxes(windows)),
        windows, outputChannelCount);

  const int64_t windowArea = countElements(window.sizes);
  const int64_t positionCount =
      windows.getElementCount() / windowArea / x.getSize(1);
  Tensor rows =
      reshape(moveAxis(reshape(windows, {positionCount, windowArea, groups,
                                         inputChannelCount}),
                       2, 0),
              {groups, positionCount, windowArea * inputChannelCount});
  Tensor filters =
      reshape(moveAxis(weight, 1, -1), {groups, outputChannelCount / groups,
                                        windowArea * inputChannelCount});
  if (groups == 1)
    return toChannelsFirst(matmul(squeezeAxes(rows, {0}),
                                  transpose(squeezeAxes(filters, {0}), {1, 0})),
                           windows, outputChannelCount);
  return toChannelsFirst(moveAxis(matmul(rows, moveAxis(filters, 1, 2)), 0, 1),
                         windows, outputChannelCount);
}

Tensor pool(Binary kind, Tensor x, const Window &window, double padding) {
  Tensor windows = extractWindows(x, window, padding);
  return toChannelsFirst(reduce(kind, windows, getWindowAxes(windows)), windows,
                         x.getSize(1));
}

} // namespace rlx::graph
