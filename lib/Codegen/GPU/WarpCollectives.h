#pragma once

#include "lib/Codegen/GPU/Warp.h"
#include "lib/Codegen/MoE/MoeRouting.h"

#include "mlir/Dialect/Math/IR/Math.h"

namespace rlx::codegen::gpu {

class WarpCollectives : public BlockCollectives {
public:
  int getLaneCount() const override { return kWarpSize; }
  int getLoadWidth() const override { return 4; }
  Val emitPrologue(Kernel &kernel) const override {
    emitKernelPrologue(kernel);
    waitForInputs();
    return Thread().id;
  }
  void emitBarrier() const override { emitBlockBarrier(); }
  Val reduceSum(Val value) const override { return reduceLanes(value, add); }
  LaneCounts countLanes(Val condition) const override {
    Val mask = ballot(condition), lowerLanes = (Val(1) << Thread().lane) - 1;
    return {make<mlir::math::CtPopOp>(mask & lowerLanes).getResult(),
            make<mlir::math::CtPopOp>(mask).getResult()};
  }
};

} // namespace rlx::codegen::gpu
