#include "lib/Codegen/Matmul/RowTile.h"

using namespace mlir;

namespace rlx::codegen {

Assignments::Assignments(Value tensor) : tensor(tensor) {
  auto type = cast<graph::AssignmentType>(getElementTypeOrSelf(tensor));
  expertCount = type.getExpertCount();
  topK = graph::getShape(tensor).back();
  groupSize = type.getGroupSize();
}

Extent Assignments::getTileCount() const {
  if (!isSorted())
    return getRowExtent(tensor) * topK;
  // Each expert may leave one tile partly filled. An extent is a product and
  // has no constant term, so that padding is counted for each chunk of tokens.
  // A chunk is long enough to fill a tile of each expert.
  const int64_t chunkLength = std::min<int64_t>(
      getMaxRowCount(tensor),
      std::max(kTypicalPromptLength, groupSize * expertCount / topK));
  return getRowExtent(tensor, chunkLength) *
         std::min(ceilDiv(chunkLength * topK, groupSize) + expertCount,
                  ceilDiv(chunkLength, groupSize) * expertCount);
}

Extent Assignments::getBytes() const {
  return getTileCount() *
         (isSorted() ? kRecordHeaderBytes + 4 * groupSize : kAssignmentBytes);
}

RowOrder::RowOrder(graph::WeightMatMul matmul)
    : input(matmul.getInput()), isReduced(matmul.reducesExperts()) {
  if (matmul.getAssignments())
    assignments.emplace(matmul.getAssignments());
}

RowOrder::RowOrder(graph::PackActivationsOp stage) : input(stage.getInput()) {
  if (stage.getAssignments())
    assignments.emplace(stage.getAssignments());
}

int64_t RowOrder::getMaxRowCount() const {
  return assignments ? assignments->groupSize : codegen::getMaxRowCount(input);
}

Extent RowOrder::getTileCount(int tileM) const {
  assert(!assignments || tileM == assignments->groupSize);
  return assignments && !isReduced ? assignments->getTileCount()
                                   : getRowExtent(input, tileM);
}

RowTile::RowTile(Kernel &kernel, const RowOrder &order, Val tile, int tileM)
    : order(order), firstRow(tile * tileM), rowCount(1) {
  if (!order.assignments) {
    if (order.getMaxRowCount() == 1)
      firstRow = 0;
    else if (tileM > 1)
      rowCount = min(kernel.getRowCount(order.input) - firstRow, tileM);
    return;
  }
  assignmentData = kernel.getOperand(order.assignments->tensor);
  if (order.assignments->isSorted()) {
    assignmentData = order.assignments->getRecordAddress(assignmentData, tile);
    expert = load(i32(), assignmentData);
    rowCount = load(i32(), assignmentData + 4);
  } else if (!order.isReduced) {
    expert = load(i32(), assignmentData + tile * kAssignmentBytes);
  }
}

void RowTile::emitIfUsed(function_ref<void()> body) const {
  if (order.assignments && order.assignments->isSorted())
    emitIf(rowCount > 0, body);
  else
    body();
}

RowOrigin RowTile::getInputOrigin(Val rowInTile) const {
  return getResultOrigin(
      rowInTile, graph::getShape(order.input).size() == 3 ? order.getK() : 0);
}

RowOrigin RowTile::getResultOrigin(Val rowInTile, int64_t columnCount) const {
  if (!order.assignments || order.isReduced)
    return {firstRow + rowInTile, 0};
  Val assignment =
      order.assignments->isSorted()
          ? load(i32(), assignmentData + Assignments::kRecordHeaderBytes +
                            4 * rowInTile)
          : firstRow;
  return {assignment / order.assignments->topK,
          assignment % order.assignments->topK * columnCount};
}

Val RowTile::loadReducedExpert(Val k) const {
  return load(i32(),
              assignmentData +
                  (firstRow * order.assignments->topK + k) * kAssignmentBytes,
              0, kernel::Access::Coherent);
}

} // namespace rlx::codegen
