#include "lib/Transforms/Fusion/FusionPlan.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace rlx::graph;

namespace rlx::transforms {
namespace {

class FusionOutliner {
public:
  FusionOutliner(Block &block, FusionPlan &plan) : block(block), plan(plan) {}

  void run() {
    for (Operation *op : plan.ops)
      if (FusionGroup *group = plan.nodes[op].owner;
          group && isLastInGroup(op, *group))
        outlineWithProducers(group);
    for (Operation *op : llvm::reverse(plan.ops))
      if (op->hasTrait<Sink>()) {
        Value value = materialized.lookupOrDefault(op->getOperand(0));
        op->setOperand(0, value);
        op->moveAfter(value.getDefiningOp());
      } else if (!op->hasTrait<Source>()) {
        op->erase();
      }
  }

private:
  bool isLastInGroup(Operation *op, const FusionGroup &group) {
    return llvm::all_of(group.epilogueOps, [&](Operation *other) {
      return plan.nodes[other].position <= plan.nodes[op].position;
    });
  }

  /// Outlines in topological order. It is iterative because a graph may be
  /// deep.
  void outlineWithProducers(FusionGroup *last) {
    for (SmallVector<FusionGroup *> stack{last}; !stack.empty();) {
      FusionGroup *group = stack.back();
      const size_t depth = stack.size();
      for (Value input : plan.getInputs(*group))
        if (FusionGroup *producer = plan.nodes[input.getDefiningOp()].owner;
            producer && !outlined.contains(producer))
          stack.push_back(producer);
      if (stack.size() == depth && outlined.insert(stack.pop_back_val()).second)
        outlineGroup(*group);
    }
  }

  void outlineGroup(const FusionGroup &group) {
    const SmallVector<Operation *> ops = plan.getOps(group);
    const llvm::SetVector<Value> inputs = plan.getInputs(group);
    auto isOutsideGroup = [&](Operation *user) {
      return user->hasTrait<Sink>() ||
             llvm::any_of(plan.nodes[user].uses, [&](const FusedUse &use) {
               return use.group != &group;
             });
    };
    SmallVector<Value> results;
    for (Operation *op : ops)
      if (group.owns(op) && llvm::any_of(op->getUsers(), isOutsideGroup))
        results.push_back(op->getResult(0));

    ImplicitLocOpBuilder builder(group.getRoot()->getLoc(),
                                 block.getTerminator());
    auto fusion = FusionOp::create(
        builder, ValueRange(results).getTypes(), group.kind,
        llvm::map_to_vector(
            inputs,
            [&](Value input) { return materialized.lookupOrDefault(input); }),
        /*prefetch=*/ValueRange(), /*config=*/Attribute());
    Block *body = builder.createBlock(&fusion.getRegion());
    IRMapping mapping;
    for (Value input : inputs)
      mapping.map(input, body->addArgument(input.getType(), builder.getLoc()));
    for (Operation *op : ops)
      builder.clone(*op, mapping);
    YieldOp::create(builder, llvm::map_to_vector(results, [&](Value result) {
                      return mapping.lookup(result);
                    }));
    materialized.map(results, fusion.getResults());
  }

  Block &block;
  FusionPlan &plan;
  /// From an original value to the fusion result that holds it in memory.
  IRMapping materialized;
  llvm::DenseSet<FusionGroup *> outlined;
};

} // namespace

void outlineFusions(Block &block, FusionPlan &plan) {
  FusionOutliner(block, plan).run();
}

} // namespace rlx::transforms
