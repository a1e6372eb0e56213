#include "lib/Target/CUDA/MatMulCommon.h"

using namespace rlx::codegen;

namespace rlx::cuda {

void emitMatMulPrologue(Kernel &kernel, graph::WeightMatMul matmul) {
  if (matmul.getAssignments() && !matmul.reducesExperts())
    gpu::waitForInputs();
  gpu::emitKernelPrologue(kernel);
}

std::string getTuningShape(llvm::ArrayRef<EpilogueGroup> groups) {
  int64_t rowCount = 0;
  for (const EpilogueGroup &group : groups)
    rowCount += group.getColumnCount() * group.matmuls.size();
  return std::to_string(rowCount) + "x" +
         std::to_string(getPanelLayout(groups[0].matmuls[0]).columns);
}

} // namespace rlx::cuda
