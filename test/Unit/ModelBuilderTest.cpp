#include "lib/Import/ModelBuilder.h"

#include "lib/Weights/Values.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Verifier.h"

#include <catch2/catch.hpp>

using namespace rlx;
using namespace rlx::graph;
using Catch::Contains;

namespace {

struct Fixture {
  Tensor getInput(const char *name, Dim symbol) {
    return builder.getInput(
        name, getDynamicTensorType(symbol, 8, builder.getF32Type()));
  }
  Tensor getWeight() {
    const std::vector<float> values(32);
    return builder.getWeight(
        "w", createOwnedWeight(*findEncoding("f32"), {4, 8},
                               std::as_bytes(std::span(values))));
  }

  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  ImportedModel model;
  ModelBuilder builder{context, model};
};

} // namespace

TEST_CASE_METHOD(Fixture, "entry points share weights and name their outputs") {
  for (const char *name : {"main", "draft"}) {
    builder.beginEntryPoint(name);
    Tensor x = getInput("x", Dim::Tokens);
    builder.addOutput("logits", matmul(x, transpose(getWeight(), {1, 0})));
    builder.addOutput("hidden", x);
    CHECK_THROWS_WITH(builder.addOutput("hidden", x), Contains("two outputs"));
    builder.endEntryPoint();
  }
  CHECK_THROWS_WITH(builder.beginEntryPoint("draft"), Contains("'draft'"));
  CHECK(mlir::succeeded(mlir::verify(model.graph.get())));
  CHECK(model.weights.size() == 1);
  auto draft = model.graph->lookupSymbol<mlir::func::FuncOp>("draft");
  REQUIRE(draft);
  CHECK(llvm::range_size(draft.getOps<OutputOp>()) == 2);
}

TEST_CASE_METHOD(Fixture, "ops propagate or reject a symbolic dimension") {
  builder.beginEntryPoint("main");
  Tensor x = getInput("x", Dim::Tokens);
  Tensor y = reshape(slice(x, 1, 2, 6) * 2, {kSymbolic, 2, 3});
  CHECK(y.getType() ==
        getDynamicTensorType(Dim::Tokens, {2, 3}, builder.getF32Type()));
  CHECK_THROWS_WITH(x + getInput("other", Dim::Outputs),
                    Contains("different symbolic dimensions"));
  CHECK_THROWS_WITH(reshape(x, {2, 4}), Contains("[?, 8] to [2, 4]"));
  CHECK_THROWS_WITH(reshape(getWeight(), {kSymbolic, 32}), Contains("[?, 32]"));
  CHECK_THROWS_WITH(transpose(x, {1, 0}), Contains("static shape"));
  CHECK_THROWS_WITH(slice(x, 1, 4, 6), Contains("not within axis 1"));
}
