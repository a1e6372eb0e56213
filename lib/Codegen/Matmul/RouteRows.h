// The row counts by which the back ends route a matmul.
#pragma once

#include "lib/Codegen/Builder/Shapes.h"

namespace rlx::codegen {

/// Up to this many tokens, each assignment runs as a GEMV of its own.
int64_t getExpertThreshold(graph::WeightMatMul matmul);
/// The maximum number of rows that a route multiplies by one matrix.
int64_t getRoutedRowCount(graph::WeightMatMul matmul);
/// The rows that an expert gets of a typical prompt, or 1 if the policy forbids
/// fitting tiles to that.
int64_t getTypicalExpertRowCount(graph::WeightMatMul matmul,
                                 int64_t promptLength = kTypicalPromptLength);

} // namespace rlx::codegen
