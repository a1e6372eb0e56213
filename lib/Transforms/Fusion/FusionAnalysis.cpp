// Matmuls, attention and norms choose their epilogues in forward sweeps. Every
// other op is then assigned in one backward sweep, after all of its users.
#include "lib/Transforms/Fusion/FusionHeuristics.h"

using namespace mlir;
using namespace rlx::graph;

namespace rlx::transforms {
namespace {

// These bound a kernel's code, its arguments and the emitters' recursion.
constexpr size_t kMaxMatMulCount = 4;
constexpr size_t kMaxEpilogueOpCount = 16;
constexpr size_t kMaxClonedOpCount = 48;

/// Matmuls with equal keys can share a kernel.
auto getHorizontalFusionKey(WeightMatMul matmul) {
  return std::tuple(matmul.getInput().getAsOpaquePointer(),
                    matmul.getAssignments().getAsOpaquePointer(),
                    matmul.getRoute(), matmul.reducesExperts());
}

/// The op that packs the attention's heads as one row, if that is their only
/// use.
PackActivationsOp findSolePacking(PagedAttentionOp attention) {
  if (!attention->hasOneUse())
    return {};
  auto reshape = dyn_cast<ReshapeOp>(*attention->user_begin());
  if (!reshape || !reshape->hasOneUse())
    return {};
  auto pack = dyn_cast<PackActivationsOp>(*reshape->user_begin());
  return pack && !pack.getAssignments() ? pack : PackActivationsOp();
}

class FusionAnalysis : public FusionPlan {
public:
  FusionAnalysis(Block &block, const codegen::Backend &backend)
      : backend(backend) {
    for (Operation &op : block.without_terminator())
      addNode(&op);
    for (Operation *op : ops)
      if (auto matmul = dyn_cast<WeightMatMul>(op); matmul && !nodes[op].owner)
        groupMatMuls(matmul);
    for (Operation *op : ops)
      if (auto attention = dyn_cast<PagedAttentionOp>(op))
        groupAttention(attention);
      else if (auto norm = dyn_cast<Norm>(op))
        groupNorm(norm);
    for (Operation *op : llvm::reverse(ops))
      assignOp(op);
    for (Operation *op : ops)
      if (FusionGroup *group = nodes[op].owner;
          group && group->kind == FusionKind::Norm &&
          op == group->epilogueOps.back())
        mergeIntoConsumer(*group);
  }

private:
  void addNode(Operation *op) {
    Node node{.position = std::ssize(ops)};
    if (!op->hasTrait<Source>() && !op->hasTrait<Elemental>())
      node.lastRootPosition = node.position;
    for (Value operand : op->getOperands())
      node.lastRootPosition =
          std::max(node.lastRootPosition,
                   nodes[operand.getDefiningOp()].lastRootPosition);
    nodes[op] = node;
    ops.push_back(op);
    if (auto matmul = dyn_cast<WeightMatMul>(op))
      ungroupedMatMuls[getHorizontalFusionKey(matmul)].push_back(op);
  }

  void addOpToGroup(FusionGroup &group, Operation *op) {
    group.epilogueOps.insert(op);
    nodes[op].owner = &group;
    nodes[op].uses.push_back(FusedUse{&group});
  }

  FusionGroup &createGroup(FusionKind kind, Operation *root) {
    addOpToGroup(groups.emplace_back(FusionGroup{kind}), root);
    return groups.back();
  }

  void groupMatMuls(WeightMatMul first) {
    FusionGroup &group = groups.emplace_back(FusionGroup{FusionKind::MatMul});
    auto &siblings = ungroupedMatMuls[getHorizontalFusionKey(first)];
    for (; !siblings.empty() && group.epilogueOps.size() < kMaxMatMulCount;
         siblings.pop_front())
      addOpToGroup(group, siblings.front());
    for (size_t index = 0; index < group.epilogueOps.size(); ++index)
      for (Operation *user : group.epilogueOps[index]->getUsers()) {
        // A value that needs no root op from `first` on cannot depend on the
        // group.
        auto isAvailable = [&](Value operand) {
          Operation *producer = operand.getDefiningOp();
          if (group.epilogueOps.contains(producer))
            return operand.getType() == user->getResult(0).getType();
          return nodes[producer].lastRootPosition < nodes[first].position;
        };
        if (user->hasTrait<Elementwise>() && !nodes[user].owner &&
            group.epilogueOps.size() < kMaxEpilogueOpCount &&
            llvm::all_of(user->getOperands(), isAvailable))
          addOpToGroup(group, user);
      }
  }

  /// Its kernel yields one value, so the epilogue is a chain.
  void groupAttention(PagedAttentionOp attention) {
    FusionGroup &group = createGroup(FusionKind::Attention, attention);
    if (auto store = attention.getCache().getDefiningOp<KvStoreOp>();
        store && store->hasOneUse() && backend.canFuseKvStore(attention))
      addOpToGroup(group, store);
    if (PackActivationsOp pack = findSolePacking(attention);
        pack && backend.canFusePacking(attention)) {
      addOpToGroup(group, pack.getInput().getDefiningOp());
      addOpToGroup(group, pack);
    }
    addEpilogueChain(group);
  }

  void addEpilogueChain(FusionGroup &group) {
    for (Operation *last = group.getRoot();
         last->hasOneUse() && group.epilogueOps.size() < kMaxEpilogueOpCount;) {
      last = *last->user_begin();
      if (!last->hasTrait<Elementwise>() || nodes[last].owner ||
          last->getResult(0).getType() !=
              group.getRoot()->getResult(0).getType())
        break;
      addOpToGroup(group, last);
    }
  }

  /// The 1/RMS scale can be deferred only through linear ops, so a layer norm,
  /// or a norm that feeds a residual add, gets its own fusion.
  void groupNorm(Norm norm) {
    if (isa<LayerNormOp>(norm) ||
        (norm->hasOneUse() && norm->user_begin()->hasTrait<Elementwise>()))
      addEpilogueChain(createGroup(FusionKind::Norm, norm));
  }

  /// Whether `consumer`'s blocks have whole rows, and read `use` at their own
  /// index before the root op.
  bool isReadAsWholeRows(OpOperand &use, const FusionGroup &consumer) {
    Operation *root = consumer.getRoot();
    if (consumer.kind == FusionKind::Norm)
      return use.get().getType() == root->getResult(0).getType() &&
             (use.getOwner()->hasTrait<Elementwise>() ||
              isa<Norm>(use.getOwner()));
    // The other consumers would defer an RMS norm's scale instead.
    if (use.get().getDefiningOp<RmsNormOp>())
      return false;
    // With experts, several blocks may have the same row, or none.
    if (auto matmul = dyn_cast<WeightMatMul>(root)) {
      if (!backend.canFuseNormStatistics(matmul) || matmul.getAssignments())
        return false;
    } else if (auto pack = dyn_cast<PackActivationsOp>(root);
               !pack || pack.getAssignments()) {
      return false;
    }
    Value input = root->getOperand(0);
    auto norm = input.getDefiningOp<RmsNormOp>();
    return use.get() == (norm && consumer.clonedProducers.contains(norm)
                             ? norm.getInput()
                             : input);
  }

  /// Makes a norm's fusion the prologue of the first fusion that uses its
  /// result.
  void mergeIntoConsumer(FusionGroup &group) {
    Operation *last = group.epilogueOps.back();
    if (last->use_empty() || last->hasAttr(kMaterialize))
      return;
    OpOperand &use =
        *llvm::min_element(last->getUses(), [&](OpOperand &a, OpOperand &b) {
          return nodes[a.getOwner()].position < nodes[b.getOwner()].position;
        });
    ArrayRef<FusedUse> uses = nodes[use.getOwner()].uses;
    if (uses.empty() || uses.front().group != uses.back().group ||
        getShape(use.get()).size() != 2)
      return;
    FusionGroup &consumer = *uses.front().group;
    // No other input of the consumer may depend on the result.
    auto isIndependent = [&](Value input) {
      return input == use.get() || last->hasOneUse() ||
             nodes[input.getDefiningOp()].lastRootPosition <
                 nodes[group.getRoot()].position;
    };
    if (!isReadAsWholeRows(use, consumer) ||
        !llvm::all_of(getInputs(consumer), isIndependent))
      return;
    for (Operation *op : getOps(group)) {
      for (FusedUse &fusedUse : nodes[op].uses)
        if (fusedUse.group == &group)
          fusedUse.group = &consumer;
      if (group.owns(op))
        nodes[op].owner = &consumer;
    }
    consumer.prologueOps.insert_range(group.prologueOps);
    consumer.prologueOps.insert_range(group.epilogueOps);
    consumer.clonedProducers.insert_range(group.clonedProducers);
  }

  /// Clones `op` into the groups that use it, or else starts a group.
  void assignOp(Operation *op) {
    if (op->hasTrait<Source>() || op->hasTrait<Sink>() || nodes[op].owner)
      return;
    SmallVector<FusedUse, 1> uses;
    bool needsMemory = op->use_empty() || op->hasAttr(kMaterialize);
    for (OpOperand &use : op->getUses()) {
      needsMemory |=
          use.getOwner()->hasTrait<Sink>() || isa<SampleOp>(use.getOwner());
      for (const FusedUse &userUse : nodes[use.getOwner()].uses)
        uses.push_back(getOperandUse(userUse, use));
    }
    llvm::sort(uses);
    uses.erase(llvm::unique(uses), uses.end());
    const bool isWithinLimit =
        op->getNumOperands() == 0 ||
        llvm::all_of(uses, [](const FusedUse &use) {
          return use.group->clonedProducers.size() < kMaxClonedOpCount;
        });
    if (needsMemory || !isWithinLimit ||
        !(isFreeToClone(op, uses) ||
          (uses.front().group == uses.back().group &&
           isWorthCloning(op, *uses.front().group, uses))))
      return startGroup(op);
    for (const FusedUse &use : uses)
      use.group->clonedProducers.insert(op);
    nodes[op].uses = uses;
  }

  void startGroup(Operation *op) {
    if (auto root = dyn_cast<FusionRoot>(op)) {
      createGroup(root.getFusionKind(), op);
      return;
    }
    // The gathers and tables at the start of a step share one dispatch.
    const std::optional<Dim> dim = getDynamicDim(op->getResult(0));
    if (!dim || nodes[op].lastRootPosition >= 0)
      createGroup(FusionKind::Loop, op);
    else if (FusionGroup *&group = initialLoops[*dim])
      addOpToGroup(*group, op);
    else
      group = &createGroup(FusionKind::Loop, op);
  }

  const codegen::Backend &backend;
  std::map<decltype(getHorizontalFusionKey({})), std::deque<Operation *>>
      ungroupedMatMuls;
  std::map<Dim, FusionGroup *> initialLoops;
};

} // namespace

SmallVector<Operation *> FusionPlan::getOps(const FusionGroup &group) {
  SmallVector<Operation *> groupOps(group.epilogueOps.begin(),
                                    group.epilogueOps.end());
  llvm::append_range(groupOps, group.clonedProducers);
  llvm::append_range(groupOps, group.prologueOps);
  llvm::sort(groupOps, [&](Operation *a, Operation *b) {
    return nodes[a].position < nodes[b].position;
  });
  return groupOps;
}

llvm::SetVector<Value> FusionPlan::getInputs(const FusionGroup &group) {
  llvm::SetVector<Value> inputs;
  for (Operation *op : getOps(group))
    for (Value operand : op->getOperands())
      if (!group.contains(operand.getDefiningOp()))
        inputs.insert(operand);
  return inputs;
}

FusionPlan analyzeFusions(Block &block, const codegen::Backend &backend) {
  // Moving the deque keeps the addresses of its groups.
  return FusionAnalysis(block, backend);
}

} // namespace rlx::transforms
