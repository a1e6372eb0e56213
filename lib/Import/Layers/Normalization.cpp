#include "lib/Import/Layers/Normalization.h"

#include "lib/Import/Layers/Indexing.h"

using namespace mlir;

namespace rlx::graph {

Tensor mean(Tensor x, Sizes axes) {
  Tensor sum = reduce(Binary::Add, x, axes);
  int64_t count =
      x.getElementCount() / std::max<int64_t>(sum.getElementCount(), 1);
  return sum / count;
}

Tensor softmax(Tensor x, Sizes axes, bool isLog) {
  Tensor shifted = x - reduce(Binary::Max, x, axes);
  Tensor exponentials = apply(Activation::Exp, shifted);
  Tensor sum = reduce(Binary::Add, exponentials, axes);
  return isLog ? shifted - apply(Activation::Log, sum)
               : exponentials * (1 / sum);
}

Tensor normalizeMeanVariance(Tensor x, Sizes axes, double epsilon) {
  return normalizeRms(x - mean(x, axes), axes, epsilon);
}

Tensor normalizeRms(Tensor x, Sizes axes, double epsilon) {
  return x * (1 / apply(Activation::Sqrt, mean(x * x, axes) + epsilon));
}

Tensor normalizeGroups(Tensor x, int64_t groups, double epsilon) {
  require(groups > 0 && x.getSize(1) % groups == 0,
          "{} channels are not divisible into {} groups", x.getSize(1), groups);
  Shape rows{x.getSize(0), groups,
             x.getSize(1) / groups * countElements(x.getShape().drop_front(2))};
  return reshape(normalizeMeanVariance(reshape(x, rows), {2}, epsilon),
                 x.getShape());
}

Tensor batchNorm(Tensor x, int64_t axis, ArrayRef<Tensor> statistics,
                 double epsilon) {
  Tensor factor =
      statistics[0] / apply(Activation::Sqrt, statistics[3] + epsilon);
  return (x - alignWithAxis(statistics[2], x, axis)) *
             alignWithAxis(factor, x, axis) +
         alignWithAxis(statistics[1], x, axis);
}

Tensor rmsNorm(Tensor x, Tensor weight, double epsilon) {
  Builder &builder = x.getBuilder();
  return builder.make<RmsNormOp>(x.getType(), x, weight,
                                 builder.getF32FloatAttr(epsilon));
}

Tensor layerNorm(Tensor x, Tensor weight, double epsilon) {
  Builder &builder = x.getBuilder();
  return builder.make<LayerNormOp>(x.getType(), x, weight,
                                   builder.getF32FloatAttr(epsilon));
}

} // namespace rlx::graph
