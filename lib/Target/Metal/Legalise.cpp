// After this pass a vector has 1, 2 or 4 elements, only float arithmetic is
// vectorised, every access is aligned to its size, and bf16 only holds bits.
// Scalarised lanes are joined by `vector.from_elements`, through which the next
// op's extractions fold, so that the wide and boolean vectors become dead.
#include "lib/Codegen/Builder/Val.h"
#include "lib/Target/Metal/Msl.h"
#include "lib/Target/Passes.h"

#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;
using namespace rlx::codegen;

namespace rlx::metal {
namespace {

bool isLegalType(Type type) { return !getTypeName(type).empty(); }

Vals extractLanes(Val value) {
  Vals lanes;
  for (int lane = 0; lane < value.getWidth(); ++lane)
    lanes.push_back(value[lane]);
  return lanes;
}

/// Unlike `concat`, this keeps a vector of one element, and does not fold.
Val joinLanes(Type type, ArrayRef<Val> parts) {
  SmallVector<Value> lanes;
  for (Val part : parts)
    llvm::append_range(lanes, extractLanes(part));
  return isa<VectorType>(type)
             ? make<vector::FromElementsOp>(type, lanes).getResult()
             : lanes.front();
}

Val extractRange(Val value, int first, int width) {
  return joinLanes(getVectorType(value.getElementType(), width),
                   ArrayRef(extractLanes(value)).slice(first, width));
}

Val scalarize(Operation *op) {
  Val whole = op->getResult(0);
  Vals lanes;
  for (int lane = 0; lane < whole.getWidth(); ++lane) {
    Operation *copy = op->clone();
    for (OpOperand &operand : copy->getOpOperands())
      operand.set(Val(operand.get())[lane]);
    copy->getResult(0).setType(whole.getElementType());
    lanes.emplace_back(getBuilder().insert(copy)->getResult(0));
  }
  return joinLanes(whole.getType(), lanes);
}

/// The elements that one access of this alignment can move; 0 if less than one.
int getAccessWidth(Val value, int alignment) {
  int size = getByteSize(value.getElementType());
  return size > alignment
             ? 0
             : std::gcd(value.getWidth(), std::min(4, alignment / size));
}

Val splitLoad(kernel::LoadOp op) {
  Val whole = op.getResult(), address = op.getBuffer();
  int alignment = op.getAlignment(), width = getAccessWidth(whole, alignment);
  int size = getByteSize(whole.getElementType());
  if (width == whole.getWidth())
    return whole;
  Vals parts;
  for (int first = 0; first < whole.getWidth(); first += std::max(width, 1)) {
    if (width) {
      parts.push_back(load(getVectorType(whole.getElementType(), width),
                           address + first * size));
      continue;
    }
    Val bits = constant(getIntType(8 * size), 0);
    for (int offset = 0; offset < size; offset += alignment) {
      Val part =
          load(getIntType(8 * alignment), address + (first * size + offset));
      bits = bits | zeroExtend(part, 8 * size) << 8 * offset;
    }
    parts.push_back(bitcast(bits, whole.getElementType()));
  }
  return joinLanes(whole.getType(), parts);
}

void splitStore(kernel::StoreOp op) {
  Val whole = op.getValue();
  int width = getAccessWidth(whole, op.getAlignment());
  if (width == 0 || width == whole.getWidth())
    return;
  for (int first = 0; first < whole.getWidth(); first += width)
    store(extractRange(whole, first, width),
          Val(op.getBuffer()) + first * getByteSize(whole.getElementType()));
  op.erase();
}

Val splitBitcast(vector::BitCastOp op) {
  Val from = op.getSource(), to = op.getResult();
  if (isLegalType(from.getType()) && isLegalType(to.getType()))
    return to;
  int count = std::gcd(from.getWidth(), to.getWidth()),
      width = from.getWidth() / count;
  Vals parts;
  for (int part = 0; part < count; ++part)
    parts.push_back(
        bitcast(extractRange(from, part * width, width),
                getVectorType(to.getElementType(), to.getWidth() / count)));
  return joinLanes(to.getType(), parts);
}

/// The top bit of a selector's nibble replicates the byte's sign.
Val expandPermute(kernel::PermuteOp op) {
  Val result = 0;
  for (int index = 0; index < 4; ++index) {
    Val nibble = Val(op.getSelector()) >> 4 * index;
    Val word = select(equal(nibble & 4, 0), op.getLow(), op.getHigh());
    Val byte = (word >> 8 * (nibble & 3)) & 0xff;
    byte = select(equal(nibble & 8, 0), byte, (byte >> 7) * 0xff);
    result = result | byte << 8 * index;
  }
  return result;
}

Val propagateNan(Val a, Val b, Val (*combine)(Val, Val)) {
  return select(equal(a, a) & equal(b, b), combine(a, b), a + b);
}

bool isHint(Operation *op) {
  return isa<kernel::PrefetchOp, kernel::BulkPrefetchOp,
             kernel::LaunchDependentsOp, kernel::GridDependencyWaitOp>(op);
}

/// Returns the replacement of the op's result, or null.
Val expand(Operation *op) {
  if (isHint(op)) {
    op->erase();
    return {};
  }
  return llvm::TypeSwitch<Operation *, Val>(op)
      .Case(expandPermute)
      .Case([](arith::MaximumFOp op) {
        return propagateNan(op.getLhs(), op.getRhs(), codegen::max);
      })
      .Case([](arith::MinimumFOp op) {
        return propagateNan(op.getLhs(), op.getRhs(), codegen::min);
      })
      .Default(Val());
}

Val splitVectors(Operation *op) {
  return llvm::TypeSwitch<Operation *, Val>(op)
      .Case(splitLoad)
      .Case(splitBitcast)
      .Case([](kernel::StoreOp op) { return splitStore(op), Val(); })
      .Case([](vector::ExtractOp op) {
        return Val(op.getSource())[op.getStaticPosition().front()];
      })
      .Case([](vector::ShuffleOp op) {
        Vals all = extractLanes(op.getV1()), lanes;
        llvm::append_range(all, extractLanes(op.getV2()));
        for (int64_t lane : op.getMask())
          lanes.push_back(all[lane]);
        return joinLanes(op.getType(), lanes);
      })
      .Case([](vector::BroadcastOp op) {
        return joinLanes(op.getType(), Vals(op.getType().getNumElements(),
                                            Val(op.getSource())[0]));
      })
      .Default([](Operation *op) {
        bool isVector = op->hasTrait<OpTrait::Elementwise>() &&
                        isa<VectorType>(op->getResult(0).getType());
        return isVector && !canPrint(op) ? scalarize(op) : Val();
      });
}

void rewriteAll(func::FuncOp kernel, Val (*rewrite)(Operation *)) {
  ImplicitLocOpBuilder opBuilder(kernel.getLoc(), kernel.getContext());
  BuildScope scope(opBuilder);
  kernel.getBody().walk([&](Operation *op) {
    opBuilder.setInsertionPoint(op);
    if (Value result = rewrite(op); result && result != op->getResult(0)) {
      op->getResult(0).replaceAllUsesWith(result);
      op->erase();
    }
  });
}

void legalise(ModuleOp kernels) {
  RewritePatternSet expansions(kernels.getContext());
  arith::populateExpandBFloat16Patterns(expansions);
  populateMathPolynomialApproximationPatterns(expansions, [](StringRef name) {
    return llvm::is_contained({"math.tanh", "math.atan"}, name);
  });
  walkAndApplyPatterns(kernels, std::move(expansions));

  IRRewriter rewriter(kernels.getContext());
  for (auto kernel : kernels.getOps<func::FuncOp>()) {
    rewriteAll(kernel, expand);
    rewriteAll(kernel, splitVectors);
    kernel.getBody().walk<WalkOrder::PostOrder, ReverseIterator>(
        [](Operation *op) {
          if (isOpTriviallyDead(op))
            op->erase();
        });
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, kernel);
  }
}

} // namespace
} // namespace rlx::metal

namespace rlx {
#define GEN_PASS_DEF_LEGALISEFORMETAL
#include "lib/Target/Passes.h.inc"

namespace {
struct LegaliseForMetalPass : impl::LegaliseForMetalBase<LegaliseForMetalPass> {
  void runOnOperation() override { metal::legalise(getOperation()); }
};
} // namespace
} // namespace rlx
