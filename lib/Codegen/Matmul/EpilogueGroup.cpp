#include "lib/Codegen/Matmul/EpilogueGroup.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace rlx::graph;

namespace rlx::codegen {
namespace {

void collectMatMuls(Value value, llvm::SetVector<Operation *> &matmuls) {
  Operation *op = value.getDefiningOp();
  if (isa_and_nonnull<WeightMatMul>(op))
    matmuls.insert(op);
  else if (op)
    for (Value operand : op->getOperands())
      collectMatMuls(operand, matmuls);
}

} // namespace

SmallVector<EpilogueGroup> getEpilogueGroups(graph::FusionOp fusion) {
  SmallVector<EpilogueGroup> groups;
  for (Value result : fusion.getBody()->getTerminator()->getOperands()) {
    llvm::SetVector<Operation *> matmuls;
    collectMatMuls(result, matmuls);
    if (matmuls.empty())
      continue;
    EpilogueGroup merged{.results = {result}};
    llvm::erase_if(groups, [&](const EpilogueGroup &group) {
      if (llvm::none_of(group.matmuls,
                        [&](Operation *op) { return matmuls.contains(op); }))
        return false;
      matmuls.insert(group.matmuls.begin(), group.matmuls.end());
      llvm::append_range(merged.results, group.results);
      return true;
    });
    for (Operation *op : matmuls)
      merged.matmuls.push_back(cast<WeightMatMul>(op));
    groups.push_back(merged);
  }
  return groups;
}

PanelLayout getPanelLayout(WeightMatMul matmul) {
  ArrayRef<int64_t> shape = getShape(matmul.getWeight());
  return {&findWeight(matmul.getWeight()).getEncoding(), shape[0], shape[1]};
}

void emitGroupEpilogue(Elemental &elemental, const EpilogueGroup &group,
                       Index index, ArrayRef<Val> accumulators) {
  for (auto [matmul, accumulator] :
       llvm::zip_equal(group.matmuls, accumulators))
    elemental.bind(matmul->getResult(0), index, accumulator);
  for (Value result : group.results)
    elemental.yield(result, index);
}

} // namespace rlx::codegen
