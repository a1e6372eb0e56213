// The semantics of the element-wise ops in kernel IR. lib/Graph/Evaluate.cpp
// must give the same results when it folds them.
#pragma once

#include "dialects/Rlx/Rlx.h"
#include "lib/Codegen/Builder/Val.h"

namespace rlx::codegen {

Val emitActivation(graph::Activation kind, Val x);
Val emitBinary(graph::Binary kind, Val a, Val b);
Val emitCast(mlir::Type element, Val x);

} // namespace rlx::codegen
