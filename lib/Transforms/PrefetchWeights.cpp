#include "lib/Transforms/Passes.h"

using namespace mlir;
using namespace rlx::graph;

namespace rlx::transforms {

static void addPrefetchOperands(FusionOp earlier, FusionOp later,
                                const Backend &backend) {
  for (auto matmul : later.getOps<WeightMatMul>())
    if (backend.shouldPrefetchWeight(getFirstOp<WeightMatMul>(earlier),
                                     matmul)) {
      WeightOp weight = findWeight(matmul.getWeight());
      earlier.getPrefetchMutable().append(weight.getResult());
      // The weight may be defined between the two fusions.
      weight->moveBefore(&earlier->getBlock()->front());
    }
}

LogicalResult prefetchWeights(ModuleOp module, const Backend &backend) {
  for (auto function : module.getOps<func::FuncOp>()) {
    SmallVector<FusionOp> matmuls;
    // For each attention, the index of the first matmul after it.
    SmallVector<size_t> successors;
    for (FusionOp fusion : function.getOps<FusionOp>())
      if (fusion.getKind() == FusionKind::MatMul)
        matmuls.push_back(fusion);
      else if (fusion.getKind() == FusionKind::Attention)
        successors.push_back(matmuls.size());
    for (size_t next : successors)
      if (next > 0 && next + 1 < matmuls.size())
        addPrefetchOperands(matmuls[next - 1], matmuls[next + 1], backend);
  }
  return success();
}

} // namespace rlx::transforms
