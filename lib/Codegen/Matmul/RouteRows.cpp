#include "lib/Codegen/Matmul/RouteRows.h"

#include "lib/Codegen/Matmul/RowTile.h"
#include "lib/Routing/Policy.h"

namespace rlx::codegen {

int64_t getExpertThreshold(graph::WeightMatMul matmul) {
  // Beyond the default there are more assignments than experts, so some rows
  // must share a matrix.
  const Assignments assignments(matmul.getAssignments());
  const int64_t threshold = getPolicy(matmul).expertThreshold;
  return threshold ? threshold : assignments.expertCount / assignments.topK;
}

int64_t getRoutedRowCount(graph::WeightMatMul matmul) {
  if (getPolicy(matmul).batchInvariant &&
      graph::getDynamicDim(matmul.getInput()))
    return kUnbounded;
  if (!matmul.getAssignments())
    return getMaxRowCount(matmul);
  return getMaxRowCount(matmul) <= getExpertThreshold(matmul) ? 1 : kUnbounded;
}

int64_t getTypicalExpertRowCount(graph::WeightMatMul matmul,
                                 int64_t promptLength) {
  if (!matmul.getAssignments() || !getPolicy(matmul).expertLargeTiles)
    return 1;
  const Assignments assignments(matmul.getAssignments());
  return std::min<int64_t>(getMaxRowCount(matmul), promptLength) *
         assignments.topK / assignments.expertCount;
}

} // namespace rlx::codegen
