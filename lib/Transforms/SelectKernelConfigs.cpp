#include "lib/Transforms/Passes.h"

using namespace mlir;

namespace rlx::transforms {

LogicalResult selectKernelConfigs(ModuleOp module, const Backend &backend) {
  for (auto function : module.getOps<func::FuncOp>())
    for (auto fusion : function.getOps<graph::FusionOp>()) {
      for (auto matmul : fusion.getOps<graph::WeightMatMul>())
        if (!matmul.getRoute())
          return matmul.emitOpError("has no route; run route-matmuls first");
      if (!fusion.getConfig())
        fusion.setConfigAttr(backend.selectConfig(fusion));
    }
  return success();
}

} // namespace rlx::transforms
