// Softmax and normalization layers.
#pragma once

#include "lib/Graph/Builder.h"

namespace rlx::graph {

Tensor mean(Tensor x, Sizes axes);
Tensor softmax(Tensor x, Sizes axes, bool isLog = false);
/// To zero mean and unit variance.
Tensor normalizeMeanVariance(Tensor x, Sizes axes, double epsilon);
Tensor normalizeRms(Tensor x, Sizes axes, double epsilon);
/// `normalizeMeanVariance` of each group of the channels on axis 1.
Tensor normalizeGroups(Tensor x, int64_t groups, double epsilon);
/// `statistics` are gamma, beta, mean and variance.
Tensor batchNorm(Tensor x, int64_t axis, llvm::ArrayRef<Tensor> statistics,
                 double epsilon);

// Along the last axis, times `weight`. Each is a single op, which the back ends
// fuse into a following matmul.
Tensor rmsNorm(Tensor x, Tensor weight, double epsilon);
Tensor layerNorm(Tensor x, Tensor weight, double epsilon);

} // namespace rlx::graph
