#include "lib/Transforms/Fusion/FusionHeuristics.h"

#include "lib/Graph/Builder.h"
#include "lib/Transforms/Passes.h"

using namespace mlir;
using namespace rlx::graph;

namespace rlx::transforms {
namespace {

/// Bounds the code that cloning one view adds.
constexpr size_t kMaxViewUseCount = 8;

int64_t getElementCount(Value tensor) {
  return getStaticElementCount(tensor.getType());
}

/// Whether the user reads each element of the operand more than once.
bool isReadRepeatedly(OpOperand &use) {
  Operation *op = use.getOwner();
  if (isa<WeightMatMul>(op))
    return true;
  if (isa<MatMulOp>(op))
    return getShape(op->getResult(0)).take_back(2)[1 - use.getOperandNumber()] >
           1;
  return op->hasTrait<Elemental>() && !isa<ConcatOp>(op) &&
         getElementCount(op->getResult(0)) > getElementCount(use.get());
}

bool appliesDeferredScale(Operation *op) {
  return op->hasTrait<AppliesDeferredScale>();
}

bool reachesOnlyScaleAppliers(Value value,
                              function_ref<bool(Operation *)> isFused) {
  return llvm::all_of(value.getUses(), [&](OpOperand &use) {
    Operation *user = use.getOwner();
    if (!isFused(user))
      return false;
    if (isa<ReshapeOp, RopeOp>(user))
      return use.getOperandNumber() == 0 &&
             getShape(user->getResult(0)).back() == getShape(value).back() &&
             reachesOnlyScaleAppliers(user->getResult(0), isFused);
    return appliesDeferredScale(user);
  });
}

/// Whether `op` only pads an outer dimension with constants.
bool isPadding(Operation *op) {
  auto concat = dyn_cast<ConcatOp>(op);
  return concat && concat.getAxis() + 1 < getShape(concat).size() &&
         llvm::count_if(concat.getInputs(), [](Value input) {
           return !input.getDefiningOp<ConstantOp>();
         }) == 1;
}

/// Whether `op` pads the input of a reduction over windows so small that a
/// bounds check at each read costs less than a copy. On Zen 3 that holds for 3
/// x 3, and not for 5 x 5.
bool padsSmallWindows(Operation *op, const FusedUse &use) {
  constexpr int64_t kMaxReadsPerElement = 9;
  const FusionGroup &group = *use.group;
  return isPadding(op) && group.kind == FusionKind::Loop &&
         llvm::any_of(llvm::concat<Operation *const>(group.epilogueOps,
                                                     group.clonedProducers),
                      llvm::IsaPred<ReduceOp>) &&
         getElementCount(use.reindexingUse->getOwner()->getResult(0)) <=
             kMaxReadsPerElement * getElementCount(op->getResult(0));
}

} // namespace

FusedUse getOperandUse(FusedUse userUse, OpOperand &use) {
  Operation *op = use.getOwner();
  if (!op->hasTrait<Elementwise>() ||
      getShape(use.get()) != getShape(op->getResult(0)))
    userUse.reindexingUse = &use;
  userUse.isRecomputed |= isReadRepeatedly(use);
  return userUse;
}

bool canDeferScale(RmsNormOp norm, function_ref<bool(Operation *)> isFused) {
  return reachesOnlyScaleAppliers(norm, isFused);
}

bool isFreeToClone(Operation *op, ArrayRef<FusedUse> uses) {
  if (isa<ConstantOp, IotaOp, MoeWeightsOp, SliceOp>(op))
    return true;
  if (isa<RmsNormOp>(op))
    return llvm::all_of(op->getUsers(), appliesDeferredScale);
  if (!isView(op) && !isWideningCast(op))
    return false;
  if (findWeight(getViewSource(op->getOperand(0))) ||
      (isa<ReshapeOp>(op) && getDynamicDim(op->getResult(0))))
    return true;
  if (uses.size() > kMaxViewUseCount)
    return false;
  if (!isa<TransposeOp, ViewOp>(op) ||
      llvm::none_of(uses, [](const FusedUse &use) { return use.isRecomputed; }))
    return true;
  // A tensor that is read many times should be dense, unless that enlarges it.
  return getElementCount(op->getResult(0)) >
             getElementCount(op->getOperand(0)) &&
         llvm::is_contained({0, 1}, getViewStrides(op).strides.back());
}

bool isWorthCloning(Operation *op, const FusionGroup &group,
                    ArrayRef<FusedUse> uses) {
  if (auto norm = dyn_cast<RmsNormOp>(op))
    return canDeferScale(norm,
                         [&](Operation *user) { return group.contains(user); });
  if (!op->hasTrait<Elemental>())
    return false;
  if (!getDynamicDim(op->getResult(0))) {
    // Only a loop kernel's schedule accounts for inner loops.
    if (isa<ReduceOp, MatMulOp>(op) &&
        (group.kind != FusionKind::Loop ||
         getElementCount(op->getResult(0)) !=
             getElementCount(group.getRoot()->getResult(0)) ||
         uses[0].reindexingUse))
      return false;
    return uses.size() == 1 &&
           (!uses[0].isRecomputed || padsSmallWindows(op, uses[0])) &&
           group.kind != FusionKind::MatMul;
  }
  // These kernels read each value many times, so only a gather of rows is
  // cheap.
  if (group.kind == FusionKind::MatMul)
    return isa<GatherOp>(op) && !findWeight(getViewSource(op->getOperand(0)));
  if (group.kind == FusionKind::Attention || group.kind == FusionKind::KvStore)
    return llvm::none_of(op->getUsers(), [&](Operation *user) {
      return isa<RopeOp>(user) && user->getOperand(0) != op->getResult(0);
    });
  return true;
}

} // namespace rlx::transforms
