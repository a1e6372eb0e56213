#include "lib/Target/Passes.h"

#include "lib/Codegen/Builder/Math.h"
#include "lib/Target/CPU/RowKernels.h"
#include "lib/Target/CPU/Subroutines.h"
#include "lib/Target/LLVM/KernelToLlvm.h"

#include "mlir/Conversion/LLVMCommon/Pattern.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/UB/IR/UBOps.h"

#include <numbers>

using namespace mlir;
using namespace rlx::codegen;
using rlx::kernel::Dot;

namespace rlx {
#define GEN_PASS_DEF_CONVERTKERNELTOLLVM
#include "lib/Target/Passes.h.inc"
} // namespace rlx

namespace rlx::cpu {
namespace {

/// Replaces each `Op` by the value that `expand` builds.
template <typename Op>
void expandAll(Operation *root, function_ref<Val(Op)> expand) {
  root->walk([&](Op op) {
    ImplicitLocOpBuilder opBuilder(op.getLoc(), op);
    BuildScope scope(opBuilder);
    op->getResult(0).replaceAllUsesWith(expand(op));
    op.erase();
  });
}

/// Subnormal results are flushed to 0, since they can be very slow.
Val expandExp2(math::Exp2Op op) {
  Val x = fastMax(op.getOperand(), -126.0);
  x = select(x > 129.0, 129.0, x);
  Val biased = x + kRoundingBias;
  Val fraction = x - (biased - kRoundingBias);
  // Twice 2^fraction, by its Taylor series, times half the power: 2^128 is not
  // finite.
  std::array<double, 8> terms{2};
  for (size_t n = 1; n < terms.size(); ++n)
    terms[n] = terms[n - 1] * std::numbers::ln2 / n;
  Val series = terms.back();
  for (double term : llvm::drop_begin(llvm::reverse(terms)))
    series = fma(fraction, series, term);
  Val power = (bitcast(biased, i32(x.getWidth())) + 126) << 23;
  return series * bitcast(power, x.getType());
}

Val callIntrinsic(StringRef name, Type result, ArrayRef<Value> arguments) {
  return make<LLVM::CallIntrinsicOp>(
             result, getBuilder().getStringAttr("llvm." + name), arguments)
      .getResult(0);
}

/// `kernel.dot` on one register.
Val dotRegister(Dot kind, Val a, Val b, Val c) {
  int laneCount = c.getWidth();
  Type words = i32(laneCount), halves = getIntType(16, 2 * laneCount);
  Type elements = kind == Dot::I16 ? halves : getIntType(8, 4 * laneCount);
  a = bitcast(a, elements);
  b = bitcast(b, elements);
  switch (kind) {
  case Dot::U8Pairs:
    return bitcast(bitcast(c, halves) +
                       callIntrinsic("x86.avx2.pmadd.ub.sw", halves, {a, b}),
                   words);
  case Dot::U8:
    return callIntrinsic("x86.avx512.vpdpbusd.512", words, {c, a, b});
  case Dot::S8: {
    if (laneCount == 4)
      return callIntrinsic("aarch64.neon.sdot", words, {c, a, b});
    // AVX2 needs one unsigned operand, so the other takes both signs.
    Val magnitudes = make<math::AbsIOp>(a).getResult();
    Val pairs = callIntrinsic(
        "x86.avx2.pmadd.ub.sw", halves,
        {magnitudes, callIntrinsic("x86.avx2.psign.b", elements, {b, a})});
    return c + callIntrinsic("x86.avx2.pmadd.wd", words,
                             {pairs, constant(halves, 1)});
  }
  case Dot::I16:
    break;
  }
  if (laneCount > 4)
    return c + callIntrinsic(laneCount == 8 ? "x86.avx2.pmadd.wd"
                                            : "x86.avx512.pmaddw.d.512",
                             words, {a, b});
  Val elementProducts = convert(a, i32()) * convert(b, i32());
  return c + callIntrinsic("aarch64.neon.addp", words,
                           {slice(elementProducts, 0, laneCount),
                            slice(elementProducts, laneCount, laneCount)});
}

/// An optimisation barrier. Without it, LLVM reorders the accumulations of an
/// unrolled tile until they spill, which costs a third of the speed.
Val addOptimizationBarrier(Val value, const Isa &isa) {
  auto op = make<LLVM::InlineAsmOp>(
      value.getType(), ValueRange(value), "",
      isa.byteDot == Dot::S8 ? "=w,0,~{memory}" : "=v,0,~{memory}",
      /*has_side_effects=*/true,
      /*is_align_stack=*/false, LLVM::TailCallKind::None, nullptr, nullptr);
  return op.getResult(0);
}

Val expandDot(Dot kind, Val a, Val b, Val c, const Isa &isa) {
  if (c.getWidth() == isa.registerLanes)
    return addOptimizationBarrier(dotRegister(kind, a, b, c), isa);
  int half = c.getWidth() / 2;
  auto expandPart = [&](int first) {
    return expandDot(kind, slice(a, first, half), slice(b, first, half),
                     slice(c, first, half), isa);
  };
  Val low, high;
  if (isa.byteDot == Dot::U8Pairs && kind != Dot::S8) {
    // Both products before either sum, which Zen 3 runs 3% faster.
    auto multiplyPart = [&](int first) {
      return expandDot(kind, slice(a, first, half), slice(b, first, half),
                       constant(i32(half), 0), isa);
    };
    auto sum = [&](int first, Val addend) {
      Type type = kind == Dot::I16 ? i32(half) : getIntType(16, 2 * half);
      return addOptimizationBarrier(
          bitcast(bitcast(slice(c, first, half), type) + bitcast(addend, type),
                  i32(half)),
          isa);
    };
    low = multiplyPart(0);
    high = multiplyPart(half);
    low = sum(0, low);
    high = sum(half, high);
  } else {
    low = expandPart(0);
    high = expandPart(half);
  }
  return make<vector::ShuffleOp>(low, high,
                                 llvm::to_vector(llvm::seq<int64_t>(2 * half)))
      .getResult();
}

Val expandLookup(kernel::LookupOp op, const Isa &isa) {
  const int laneCount = isa.registerLanes,
            width = Val(op.getWords()).getWidth();
  const Type bytes = getIntType(8, 4 * laneCount);
  Vals entries, parts;
  for (int index = 0; index < 4 * laneCount; ++index)
    entries.push_back(constant(getIntType(8), op.getTable()[index % 16]));
  Val nibbles = Val(op.getWords()) >> op.getShift() & 0x0f0f0f0f;
  nibbles = width == 1 ? splat(nibbles, laneCount) : nibbles;
  for (int first = 0; first < width; first += laneCount)
    parts.push_back(bitcast(
        callIntrinsic(laneCount == 4   ? "aarch64.neon.tbl1"
                      : laneCount == 8 ? "x86.avx2.pshuf.b"
                                       : "x86.avx512.pshuf.b.512",
                      bytes,
                      {concat(entries),
                       bitcast(slice(nibbles, first, laneCount), bytes)}),
        i32(laneCount)));
  return width == 1 ? parts[0][0] : concat(parts);
}

/// Gives a kernel the runtime's signature: void(const uint64_t *arguments, int
/// x, int y, int z, void *scratch).
void passArgumentsInMemory(func::FuncOp function) {
  Block &entry = function.front();
  auto opBuilder =
      ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &entry);
  BuildScope scope(opBuilder);
  unsigned count = entry.getNumArguments();
  auto buffer = [&](kernel::Space space) {
    return opBuilder.getType<kernel::BufferType>(space);
  };
  Vals newArguments;
  for (Type type :
       std::array<Type, 5>{buffer(kernel::Space::Global), i32(), i32(), i32(),
                           buffer(kernel::Space::Shared)})
    newArguments.push_back(entry.addArgument(type, opBuilder.getLoc()));
  for (unsigned index = 0; index < count; ++index) {
    Value argument = entry.getArgument(index);
    argument.replaceAllUsesWith(
        load(argument.getType(), newArguments.front() + 8 * index, 8));
  }
  entry.eraseArguments(0, count);
  function.setType(opBuilder.getFunctionType(entry.getArgumentTypes(), {}));
  expandAll<kernel::BlockIdOp>(
      function, [&](auto op) { return newArguments[1 + op.getDimension()]; });
  expandAll<kernel::SharedOp>(function,
                              [&](auto) { return newArguments.back(); });
}

struct LowerPrefetch : ConvertOpToLLVMPattern<kernel::PrefetchOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;
  LogicalResult
  matchAndRewrite(kernel::PrefetchOp op, OpAdaptor in,
                  ConversionPatternRewriter &rewriter) const override {
    rewriter.replaceOpWithNewOp<LLVM::Prefetch>(op, in.getBuffer(), /*rw=*/0,
                                                /*hint=*/3, /*cache=*/1);
    return success();
  }
};

LogicalResult convertKernels(ModuleOp kernels, const Isa &isa) {
  for (auto function : kernels.getOps<func::FuncOp>())
    passArgumentsInMemory(function);
  outlineSubroutines(kernels);
  expandAll<math::Exp2Op>(kernels, expandExp2);
  expandAll<kernel::DotOp>(kernels, [&](kernel::DotOp op) {
    return expandDot(op.getKind(), op.getA(), op.getB(), op.getC(), isa);
  });
  expandAll<kernel::LookupOp>(
      kernels, [&](kernel::LookupOp op) { return expandLookup(op, isa); });
  auto addPatterns = [](LLVMTypeConverter &types, RewritePatternSet &patterns) {
    patterns.add<LowerPrefetch>(types);
  };
  return convertToLlvmDialect(
      kernels, {.expandedMath = {"log"}, .addPatterns = addPatterns});
}

} // namespace
} // namespace rlx::cpu

namespace rlx {
namespace {

struct ConvertKernelToLlvmPass
    : impl::ConvertKernelToLlvmBase<ConvertKernelToLlvmPass> {
  using ConvertKernelToLlvmBase::ConvertKernelToLlvmBase;

  void runOnOperation() override {
    const cpu::Isa *found =
        llvm::find_if(cpu::kIsas, [&](const cpu::Isa &candidate) {
          return candidate.name == isaName.getValue();
        });
    if (found == std::end(cpu::kIsas)) {
      getOperation().emitError("unknown instruction set ")
          << isaName.getValue();
      return signalPassFailure();
    }
    if (failed(cpu::convertKernels(getOperation(), *found)))
      signalPassFailure();
  }
};

} // namespace
} // namespace rlx
