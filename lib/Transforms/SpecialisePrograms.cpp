#include "lib/Codegen/Matmul/RouteRows.h"
#include "lib/Routing/Policy.h"
#include "lib/Transforms/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

namespace rlx::transforms {

LogicalResult specialisePrograms(ModuleOp module, const Backend &backend) {
  auto main = module.lookupSymbol<func::FuncOp>(graph::kMain);
  if (!main)
    return module.emitError("the graph has no function named main");
  if (!backend.supportsDeviceSampling())
    main.walk([](graph::SampleOp op) { op.erase(); });

  if (llvm::all_of(main.getOps<graph::InputOp>(), [](graph::InputOp input) {
        return input.getType().hasStaticShape();
      }))
    return success();

  // Under batch invariance, one program is for few rows and one for any number.
  // Their kernels differ only in their tiles.
  auto filterByPolicy = [&](std::vector<int64_t> bounds) {
    if (getPolicy(module).batchInvariant)
      llvm::erase_if(bounds, [](int64_t rows) {
        return rows != kBatchInvariantTokenCount && rows != codegen::kUnbounded;
      });
    return bounds;
  };
  // A route holds for a whole program, so a program ends where the experts'
  // route changes.
  std::vector<int64_t> tokenBounds = backend.getTokenBounds();
  // A back end that has programs for short prompts fits its experts' tiles to
  // each bound, so a typical prompt gets one too.
  const bool hasPromptBounds =
      llvm::is_contained(tokenBounds, codegen::kTypicalPromptLength / 2);
  for (auto matmul : main.getOps<graph::WeightMatMul>()) {
    if (!matmul.getAssignments())
      continue;
    tokenBounds.push_back(
        std::min(codegen::getExpertThreshold(matmul), codegen::kUnbounded));
    if (hasPromptBounds)
      tokenBounds.push_back(codegen::kTypicalPromptLength);
  }
  llvm::sort(tokenBounds);
  tokenBounds.erase(llvm::unique(tokenBounds), tokenBounds.end());

  OpBuilder builder(main);
  for (int64_t tokenBound : filterByPolicy(tokenBounds))
    for (int64_t outputBound : filterByPolicy(backend.getOutputBounds())) {
      // A bound on the outputs must save enough to be worth a program.
      if (outputBound > 1 && outputBound < tokenBound &&
          tokenBound <= 8 * outputBound)
        continue;
      std::string name = "main";
      NamedAttrList bounds;
      for (auto [rows, bound] :
           {std::pair(stringifyDim(graph::Dim::Tokens), tokenBound),
            std::pair(stringifyDim(graph::Dim::Outputs),
                      std::min(outputBound, tokenBound))})
        if (bound != codegen::kUnbounded) {
          bounds.set(rows, builder.getI64IntegerAttr(bound));
          name += "_" + rows.str() + std::to_string(bound);
        }
      auto program = cast<func::FuncOp>(builder.clone(*main));
      program.setName(name);
      program->setAttr(graph::kBounds,
                       bounds.getDictionary(module.getContext()));
      if (outputBound >= tokenBound)
        break;
    }
  main.erase();
  return success();
}

} // namespace rlx::transforms
