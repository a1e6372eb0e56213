#include "lib/Routing/Policy.h"
#include "runtime/Support/Error.h"
#include "tools/rlx/Session.h"

#include "mlir/IR/BuiltinOps.h"

#include <catch2/catch.hpp>

using namespace rlx;
using namespace rlx::tool;
using Catch::Contains;

TEST_CASE("a frozen policy can be repeated but not changed") {
  mlir::MLIRContext context;
  mlir::OwningOpRef<mlir::ModuleOp> module =
      mlir::ModuleOp::create(mlir::UnknownLoc::get(&context));
  const Policy policy{.fewRows = 16, .batchInvariant = true};
  freezePolicy(*module, policy);
  freezePolicy(*module, policy);
  CHECK_THROWS_WITH(freezePolicy(*module, {}), Contains("is frozen"));
  CHECK(getPolicy(*module) == policy);
}

TEST_CASE("a dispatch that differs from its receipt is an error") {
  const Json receipts = Json::parse(R"([{
      "target": "cuda:sm_80", "program": "main", "kernel": "loop_0", "threads": 128,
      "shared_bytes": 0, "weight_bytes": 64, "grid": [3, "1 * Tokens", 1],
      "dispatches": [{"index": 0}]}])");
  auto run = [&](void (*change)(rlx_dispatch &)) {
    rlx_dispatch dispatch{.program = toC("main"),
                          .kernel = toC("loop_0"),
                          .weight_bytes = 64,
                          .grid = {3, 9, 1},
                          .threads = 128};
    change(dispatch);
    RouteChecker routes(receipts, "cuda:sm_80");
    routes.record(dispatch);
    return routes.finish("a.rlx");
  };
  CHECK(run([](rlx_dispatch &) {}) == 1);
  CHECK_THROWS_WITH(run([](rlx_dispatch &d) { d.kernel = toC("loop_1"); }),
                    Contains("has kernel loop_1, and its receipt loop_0"));
  CHECK_THROWS_WITH(run([](rlx_dispatch &d) { d.grid[0] = 4; }),
                    Contains("blocks 4"));
  CHECK_THROWS_WITH(run([](rlx_dispatch &d) { d.threads = 64; }),
                    Contains("threads 64"));
  CHECK_THROWS_WITH(run([](rlx_dispatch &d) { d.index = 1; }),
                    Contains("has no receipt"));
}
