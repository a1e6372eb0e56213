// Gives the float matrices of matmuls and gathers a denser encoding. Rows are
// padded to whole blocks, and so is each matmul's input.
#include "lib/Graph/Builder.h"
#include "lib/Transforms/Passes.h"
#include "lib/Weights/Quantise.h"

using namespace mlir;
using namespace rlx::graph;

namespace rlx::transforms {
namespace {

bool isGatherTable(WeightOp weight) {
  return llvm::any_of(weight->getUses(), [](OpOperand &use) {
    return isa<GatherOp>(use.getOwner()) && use.getOperandNumber() == 0;
  });
}

bool isMatMulWeight(OpOperand &use) {
  return isa<WeightMatMul>(use.getOwner()) && use.getOperandNumber() == 1;
}

class WeightPacker {
public:
  WeightPacker(Block &main, WeightPassContext &context)
      : main(main), context(context),
        builder(main.getParent()->getContext(), context.weights) {}

  /// Returns how many weights it packed.
  int64_t run(Packing (*pack)(const WeightData &)) {
    int64_t count = 0;
    for (WeightOp weight : llvm::to_vector(main.getOps<WeightOp>())) {
      auto found = context.weights.find(weight.getName());
      if (!weight.getEncoding().isFloat() || getShape(weight).size() < 2 ||
          found == context.weights.end())
        continue;
      if (!weight.getPanels() &&
          (getShape(weight).size() > 2 || !isGatherTable(weight))) {
        weight.setNote("not one matrix of a matmul or a gather");
        continue;
      }
      auto [packed, note] = pack(found->second);
      StringAttr earlier = weight.getNoteAttr();
      weight.setNote(earlier && !packed ? earlier.str() + "; " + note : note);
      if (!packed)
        continue;
      found->second = *packed;
      updateWeightType(weight, *packed);
      ++count;
    }
    return count;
  }

private:
  void updateWeightType(WeightOp weight, const WeightData &packed) {
    const int64_t columnCount = getShape(weight)[1];
    for (OpOperand &use : weight->getUses())
      if (isMatMulWeight(use) && !context.switches.roundsActivations)
        cast<WeightMatMul>(use.getOwner())
            .setPrecision(symbolizePrecision(weight.getEncoding().name));
    weight.setEncoding(*packed.encoding);
    if (packed.getColumnCount() == columnCount)
      return;

    auto uses = llvm::to_vector(llvm::make_pointer_range(weight->getUses()));
    weight.setUnpaddedColumns(columnCount);
    weight.getResult().setType(
        builder.getTensorType(packed.shape, builder.getF32Type()));
    builder.setLoc(weight.getLoc());
    builder.setInsertionPointAfter(weight);
    Value unpadded = slice({builder, weight}, 1, 0, columnCount);
    for (OpOperand *use : uses)
      if (!isMatMulWeight(*use))
        use->set(unpadded);
    for (OpOperand *use : uses)
      if (isMatMulWeight(*use)) {
        OpOperand &input = use->getOwner()->getOpOperand(0);
        input.set(padColumns(input.get(), packed.getColumnCount()));
      }
    if (unpadded.use_empty())
      unpadded.getDefiningOp()->erase();
  }

  /// Matmuls that shared an input still share the padded one.
  Value padColumns(Value input, int64_t columnCount) {
    Value &padded = paddedInputs[{input, columnCount}];
    if (padded)
      return padded;
    auto type = cast<RankedTensorType>(input.getType());
    builder.setInsertionPointAfterValue(input);
    SmallVector<int64_t> padding(type.getShape());
    padding.back() = columnCount - padding.back();
    Value zeros = builder.make<ConstantOp>(
        RankedTensorType::get(padding, type.getElementType(),
                              type.getEncoding()),
        builder.getF32FloatAttr(0));
    return padded = builder.make<ConcatOp>(ValueRange{input, zeros},
                                           padding.size() - 1);
  }

  Block &main;
  WeightPassContext &context;
  graph::Builder builder;
  llvm::DenseMap<std::pair<Value, int64_t>, Value> paddedInputs;
};

} // namespace

LogicalResult packTernaryWeights(Block &main, WeightPassContext &context) {
  context.stats.ternary_packed += WeightPacker(main, context).run(packTernary);
  return success();
}

LogicalResult packQ8Weights(Block &main, WeightPassContext &context) {
  context.stats.quant_packed += WeightPacker(main, context).run(packQ8);
  return success();
}

} // namespace rlx::transforms
