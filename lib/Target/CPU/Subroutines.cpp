#include "lib/Target/CPU/Subroutines.h"

#include "lib/Codegen/Builder/Val.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace rlx::codegen;

namespace rlx::cpu {
namespace {

/// Clones into `body` the constants that it captures. Its other captured values
/// become its arguments, and are returned.
SmallVector<Value> isolateRegion(Region &body) {
  llvm::SetVector<Value> used;
  // Which constants are inside depends on the surrounding code, so all move out
  // first.
  body.walk([&](arith::ConstantOp constant) {
    constant->moveBefore(body.getParentOp());
  });
  getUsedValuesDefinedAbove(body, body, used);
  SmallVector<Value> arguments;
  OpBuilder opBuilder(body);
  for (Value value : used) {
    Value inner;
    if (auto constant = value.getDefiningOp<arith::ConstantOp>()) {
      inner = opBuilder.clone(*constant)->getResult(0);
    } else {
      inner = body.addArgument(value.getType(), value.getLoc());
      arguments.push_back(value);
    }
    replaceAllUsesInRegionWith(value, inner, body);
  }
  return arguments;
}

} // namespace

void emitSubroutine(function_ref<void()> body) {
  auto op = make<scf::ExecuteRegionOp>(TypeRange());
  OpBuilder::InsertionGuard guard(getBuilder());
  getBuilder().createBlock(&op.getRegion());
  body();
  make<scf::YieldOp>();
}

void outlineSubroutines(ModuleOp kernels) {
  IRRewriter rewriter(kernels.getContext());
  SmallVector<OwningOpRef<func::FuncOp>> functions;
  kernels.walk([&](scf::ExecuteRegionOp op) {
    Region &body = op.getRegion();
    SmallVector<Value> arguments = isolateRegion(body);
    rewriter.setInsertionPointToEnd(&body.front());
    rewriter.replaceOpWithNewOp<func::ReturnOp>(body.front().getTerminator());
    auto *existing = llvm::find_if(functions, [&](auto &function) {
      return OperationEquivalence::isRegionEquivalentTo(
          &function->getBody(), &body, OperationEquivalence::IgnoreLocations);
    });
    if (existing == functions.end()) {
      existing = &functions.emplace_back(func::FuncOp::create(
          op.getLoc(), (kSubroutinePrefix + Twine(functions.size())).str(),
          rewriter.getFunctionType(body.getArgumentTypes(), {})));
      (*existing)->getBody().takeBody(body);
    }
    rewriter.setInsertionPoint(op);
    rewriter.replaceOpWithNewOp<func::CallOp>(op, **existing, arguments);
  });
  for (auto &function : functions)
    kernels.push_back(function.release());
}

} // namespace rlx::cpu
