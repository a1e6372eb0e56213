// Ops become NVVM intrinsics if LLVM gains from knowing them. The others become
// inline PTX, which LLVM keeps in the order that the schedule chose.
#include "lib/Target/CUDA/Conversion/InlinePtx.h"
#include "lib/Target/LLVM/KernelToLlvm.h"
#include "lib/Target/Passes.h"

#include "lib/Codegen/Builder/Val.h"

#include "mlir/Conversion/LLVMCommon/Pattern.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace rlx::codegen;
using namespace rlx::kernel;

namespace rlx {
#define GEN_PASS_DEF_CONVERTKERNELTONVVM
#include "lib/Target/Passes.h.inc"
} // namespace rlx

namespace rlx::cuda {
namespace {

constexpr llvm::StringLiteral kSharedName = "shared_memory";

Val callIntrinsic(const Twine &name, Type type, ValueRange operands = {}) {
  return LLVM::CallIntrinsicOp::create(
             getBuilder(), getBuilder().getLoc(), type,
             getBuilder().getStringAttr("llvm.nvvm." + name), operands)
      ->getResult(0);
}

/// `build` returns the op's result, or a null value if it has none; or nothing
/// if the pattern does not match.
template <typename Op>
class NvvmPattern : public ConvertOpToLLVMPattern<Op> {
public:
  using Adaptor = typename Op::Adaptor;
  using Build = std::function<std::optional<Val>(Op, Adaptor, InlinePtx &)>;

  NvvmPattern(const LLVMTypeConverter &types, Build build)
      : ConvertOpToLLVMPattern<Op>(types, /*benefit=*/2),
        build(std::move(build)) {}

  LogicalResult
  matchAndRewrite(Op op, Adaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    ImplicitLocOpBuilder opBuilder(op.getLoc(), rewriter);
    BuildScope scope(opBuilder);
    InlinePtx assembly;
    std::optional<Val> result = build(op, adaptor, assembly);
    if (result)
      rewriter.replaceOp(op, *result ? ValueRange(*result) : ValueRange());
    return success(result.has_value());
  }

private:
  Build build;
};

/// Lets a pattern be written as `LOWER(Op) { ... };`.
template <typename Op>
struct PatternAdder {
  void operator<<(typename NvvmPattern<Op>::Build build) {
    patterns.add<NvvmPattern<Op>>(types, std::move(build));
  }
  LLVMTypeConverter &types;
  RewritePatternSet &patterns;
};

Val mapElements(Val value, function_ref<Val(Val)> function) {
  Vals elements;
  for (int index = 0; index < value.getWidth(); ++index)
    elements.push_back(function(value[index]));
  return concat(elements);
}

Val mapIntrinsic(const char *name, Val value) {
  return mapElements(value,
                     [&](Val x) { return callIntrinsic(name, f32(), x); });
}

std::optional<Val> lowerLoad(LoadOp op, LoadOp::Adaptor adaptor,
                             InlinePtx &ptx) {
  if (op.getAccess() == Access::Cached)
    return std::nullopt;
  int width = getByteSize(op.getType()) / 4;
  // Not `.nc`, which ptxas moves below the grid dependency wait.
  return ptx.emit(
      {"ld.global",
       op.getAccess() == Access::Nontemporal ? ".L1::no_allocate" : ".cg",
       width > 1 ? ".v" + std::to_string(width) : "", ".b32 ",
       ptx.addOutput(op.getType()), ", ", ptx.addAddress(adaptor.getBuffer()),
       ";"});
}

/// The K that one word from each of a row's four lanes covers.
int getKPerWord(MmaType kind) {
  return kind == MmaType::TF32                           ? 4
         : kind == MmaType::F16 || kind == MmaType::BF16 ? 8
                                                         : 16;
}

Val lowerMma(MmaOp op, MmaOp::Adaptor adaptor, InlinePtx &ptx) {
  std::string kind = stringifyMmaType(op.getKind()).str();
  bool isInteger = getElementTypeOrSelf(op.getType()).isInteger();
  ptx.isPure = isInteger;
  int k = Val(adaptor.getB()).getWidth() * getKPerWord(op.getKind());
  return ptx.emit(
      {"mma.sync.aligned.m16n8k", std::to_string(k), ".row.col",
       isInteger ? ".s32." + kind + ".s8.s32 "
                 : ".f32." + kind + "." + kind + ".f32 ",
       ptx.addOutput(op.getType()), ", ", ptx.addInput(adaptor.getA()), ", ",
       ptx.addInput(adaptor.getB()), ", ", ptx.addInput(adaptor.getC()), ";"});
}

/// A shared-memory matrix descriptor, whose fields count 16 bytes.
Val createDescriptor(WgmmaOp op, Value tile, bool isTransposed) {
  const uint64_t mode = op.getSwizzle() == 128 ? 1 : 2,
                 leadingOffset = isTransposed ? 8 * op.getSwizzle() / 16 : 1;
  const int64_t offset = stripConstantOffset(tile);
  return extendToI64((toSharedAddress(tile) & 0x3ffff) / 16) +
         ((mode << 62 | uint64_t{op.getStride()} / 16 << 32 |
           leadingOffset << 16) +
          offset / 16);
}

Val lowerWgmma(WgmmaOp op, WgmmaOp::Adaptor adaptor, InlinePtx &ptx) {
  const bool isSharedA = isa<BufferType>(op.getA().getType()),
             accumulates = !matchPattern(op.getC(), m_PosZeroFloat());
  Val a = isSharedA ? createDescriptor(op, adaptor.getA(), false)
                    : Val(adaptor.getA());
  Val b = createDescriptor(op, adaptor.getB(), op.getTransposeB());
  std::string kind = stringifyMmaType(op.getKind()).str(), transposeFlags;
  if (op.getKind() != MmaType::TF32)
    transposeFlags = std::string(isSharedA ? ", 0" : "") +
                     (op.getTransposeB() ? ", 1" : ", 0");
  return ptx.emit(
      {"wgmma.mma_async.sync.aligned.m64n",
       std::to_string(2 * Val(adaptor.getC()).getWidth()), "k",
       std::to_string(2 * getKPerWord(op.getKind())), ".f32.", kind, ".", kind,
       " ",
       accumulates ? ptx.addInOut(adaptor.getC()) : ptx.addOutput(op.getType()),
       ", ", ptx.addInput(a), ", ", ptx.addInput(b),
       accumulates ? ", 1" : ", 0", ", 1, 1", transposeFlags, ";"});
}

/// `prmt` looks up four nibbles among eight bytes, and replicates the byte's
/// sign if a nibble's top bit is set. So each half of the table, stored as
/// distances below 128 from a value between the halves, gives zero for the
/// other half's indices. The low and high nibbles of a word share all but the
/// last step.
Val lowerLookup(kernel::LookupOp op, Val word) {
  auto table =
      ArrayRef(reinterpret_cast<const uint8_t *>(op.getTable().data()), 16);
  const bool ascends = table[1] < table[9];
  const int middle = *llvm::max_element(table.slice(ascends ? 0 : 8, 8));
  assert(middle <= *llvm::min_element(table.slice(ascends ? 8 : 0, 8)));
  auto permute = [](Val low, Val high, Val selector) {
    return callIntrinsic("prmt", i32(), {low, high, selector});
  };
  auto distances = [&](int half, Val nibbles) {
    std::array<uint32_t, 2> words{};
    for (int at = 0; at < 8; ++at)
      words[at / 4] |= std::abs(table[8 * half + at] - middle) << at % 4 * 8;
    return permute(words[0], words[1], nibbles);
  };
  auto lookUp = [&](int from) {
    Val first = distances(0, word >> from);
    Val second = distances(1, (word ^ 0x88888888) >> from);
    return (ascends ? second - first : first - second) + middle * 0x01010101U;
  };
  return permute(lookUp(0), lookUp(16), op.getShift() ? 0x7531 : 0x6420);
}

void declareSharedMemory(ModuleOp kernels) {
  auto at = OpBuilder::atBlockBegin(kernels.getBody());
  LLVM::GlobalOp::create(at, kernels.getLoc(),
                         LLVM::LLVMArrayType::get(at.getI8Type(), 0), false,
                         LLVM::Linkage::External, kSharedName, Attribute(),
                         /*alignment=*/1024, kSharedSpace);
}

void addInstructionPatterns(LLVMTypeConverter &types,
                            RewritePatternSet &patterns,
                            bool hasDependentLaunch) {
#define LOWER(Op)                                                              \
  PatternAdder<Op>{types, patterns}                                            \
      << [=](Op op, Op::Adaptor adaptor, InlinePtx & ptx)->std::optional<Val>
  LOWER(BlockIdOp) {
    return callIntrinsic(
        Twine("read.ptx.sreg.ctaid.") + Twine("xyz"[op.getDimension()]), i32());
  };
  LOWER(ThreadIdOp) { return callIntrinsic("read.ptx.sreg.tid.x", i32()); };
  LOWER(SharedOp) {
    return make<LLVM::AddressOfOp>(
               LLVM::LLVMPointerType::get(op.getContext(), kSharedSpace),
               kSharedName)
        .getResult();
  };
  LOWER(LoadOp) { return lowerLoad(op, adaptor, ptx); };
  LOWER(PrefetchOp) {
    return ptx.emit(
        {"prefetch.global.L2 ", ptx.addAddress(adaptor.getBuffer()), ";"});
  };
  LOWER(BarrierOp) { return ptx.emit({"bar.sync 0;"}); };
  LOWER(WarpBarrierOp) { return ptx.emit({"bar.warp.sync 0xffffffff;"}); };
  LOWER(NamedBarrierOp) {
    return ptx.emit({op.getWait() ? "bar.sync " : "bar.arrive ",
                     ptx.addInput(adaptor.getId()), ", ",
                     std::to_string(op.getThreads()), ";"});
  };
  LOWER(SetMaxRegistersOp) {
    return ptx.emit({"setmaxnreg.", op.getIncrease() ? "inc" : "dec",
                     ".sync.aligned.u32 ", std::to_string(op.getCount()), ";"});
  };
  // Without dependent launch, these two only keep LLVM from reordering.
  LOWER(LaunchDependentsOp) {
    return ptx.emit(
        {hasDependentLaunch ? "griddepcontrol.launch_dependents;" : ""});
  };
  LOWER(GridDependencyWaitOp) {
    return ptx.emit({hasDependentLaunch ? "griddepcontrol.wait;" : ""});
  };
  LOWER(FenceProxyAsyncOp) {
    return ptx.emit({"fence.proxy.async.shared::cta;"});
  };
  LOWER(AsyncCopyCommitOp) { return ptx.emit({"cp.async.commit_group;"}); };
  LOWER(AsyncCopyWaitOp) {
    return ptx.emit(
        {"cp.async.wait_group ", std::to_string(op.getPending()), ";"});
  };
  LOWER(WgmmaFenceOp) { return ptx.emit({"wgmma.fence.sync.aligned;"}); };
  LOWER(WgmmaCommitOp) {
    return ptx.emit({"wgmma.commit_group.sync.aligned;"});
  };
  LOWER(WgmmaWaitOp) {
    return ptx.emit({"wgmma.wait_group.sync.aligned ",
                     std::to_string(op.getPending()), ";"});
  };
  LOWER(ShuffleOp) {
    return callIntrinsic(
        Twine("shfl.sync.") + (op.getKind() == Shuffle::Xor ? "bfly" : "idx") +
            (op.getType().isF32() ? ".f32" : ".i32"),
        op.getType(),
        {Val(-1), adaptor.getValue(), adaptor.getLane(), Val(31)});
  };
  LOWER(BallotOp) {
    return callIntrinsic("vote.ballot.sync", i32(),
                         {Val(-1), adaptor.getCondition()});
  };
  LOWER(PermuteOp) {
    return callIntrinsic("prmt", i32(), adaptor.getOperands());
  };
  LOWER(LookupOp) { return lowerLookup(op, adaptor.getWords()); };
  LOWER(AtomicIncOp) {
    return ptx.emit({"atom.acq_rel.gpu.global.inc.u32 ", ptx.addOutput(i32()),
                     ", ", ptx.addAddress(adaptor.getCounter()), ", ",
                     ptx.addInput(adaptor.getLast()), ";"});
  };
  LOWER(MmaOp) { return lowerMma(op, adaptor, ptx); };
  LOWER(WgmmaOp) { return lowerWgmma(op, adaptor, ptx); };
  LOWER(OptimizationBarrierOp) {
    // Accumulators must stay in their registers. Weights get new ones, or a
    // loop's next load might overwrite those that a `wgmma` still reads.
    if (Val(adaptor.getValue()).getElementType().isInteger())
      return mapElements(adaptor.getValue(), [](Val word) {
        InlinePtx copy;
        return copy.emit({"mov.b32 ", copy.addOutput(i32()), ", ",
                          copy.addInput(word), ";"});
      });
    ptx.addInOut(adaptor.getValue());
    return ptx.emit({});
  };
  LOWER(LdMatrixOp) {
    return ptx.emit({"ldmatrix.sync.aligned.m8n8.x4.shared.b16 ",
                     ptx.addOutput(i32(4)), ", ",
                     ptx.addAddress(adaptor.getRow()), ";"});
  };
  LOWER(AsyncCopyOp) {
    return ptx.emit({"cp.async.cg.shared.global ",
                     ptx.addAddress(adaptor.getTo()), ", ",
                     ptx.addAddress(adaptor.getFrom()), ", 16;"});
  };
  LOWER(BulkCopyOp) {
    return ptx.emit(
        {ptx.addPredicate(adaptor.getCondition()),
         "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes ",
         ptx.addAddress(adaptor.getTo()), ", ",
         ptx.addAddress(adaptor.getFrom()), ", ",
         ptx.addInput(adaptor.getBytes()), ", ",
         ptx.addAddress(adaptor.getBarrier()), ";"});
  };
  LOWER(BulkPrefetchOp) {
    return ptx.emit({ptx.addPredicate(adaptor.getCondition()),
                     "cp.async.bulk.prefetch.L2.global ",
                     ptx.addAddress(adaptor.getFrom()), ", ",
                     ptx.addInput(adaptor.getBytes()), ";"});
  };
  LOWER(MbarrierInitOp) {
    return ptx.emit({"mbarrier.init.shared.b64 ",
                     ptx.addAddress(adaptor.getBarrier()), ", ",
                     ptx.addInput(adaptor.getArrivals()), ";"});
  };
  LOWER(MbarrierArriveOp) {
    Value bytes = adaptor.getBytes();
    return ptx.emit({ptx.addPredicate(adaptor.getCondition()),
                     "mbarrier.arrive", bytes ? ".expect_tx" : "",
                     ".shared.b64 _, ", ptx.addAddress(adaptor.getBarrier()),
                     bytes ? ", " + ptx.addInput(bytes) : "", ";"});
  };
  LOWER(MbarrierWaitOp) {
    return ptx.emit({"{\n.reg .pred done;\nwait:\n",
                     "mbarrier.try_wait.parity.shared.b64 done, ",
                     ptx.addAddress(adaptor.getBarrier()), ", ",
                     ptx.addInput(adaptor.getParity()),
                     ";\n@!done bra wait;\n}"});
  };
  LOWER(math::Exp2Op) {
    return mapIntrinsic("ex2.approx.ftz", adaptor.getOperand());
  };
  LOWER(math::RsqrtOp) {
    return mapIntrinsic("rsqrt.approx.ftz.f", adaptor.getOperand());
  };
  LOWER(arith::DivFOp) {
    if (op.getFastmath() == arith::FastMathFlags::none)
      return std::nullopt;
    return Val(adaptor.getLhs()) *
           mapIntrinsic("rcp.approx.ftz.f", adaptor.getRhs());
  };
#undef LOWER
}

} // namespace
} // namespace rlx::cuda

namespace rlx {
namespace {

struct ConvertKernelToNvvmPass
    : impl::ConvertKernelToNvvmBase<ConvertKernelToNvvmPass> {
  using ConvertKernelToNvvmBase::ConvertKernelToNvvmBase;

  void runOnOperation() override {
    cuda::declareSharedMemory(getOperation());
    auto addPatterns = [&](LLVMTypeConverter &types,
                           RewritePatternSet &patterns) {
      cuda::addInstructionPatterns(types, patterns, hasDependentLaunch);
    };
    if (failed(convertToLlvmDialect(
            getOperation(),
            {cuda::kGlobalSpace, cuda::kSharedSpace, {"log"}, addPatterns})))
      signalPassFailure();
  }
};

} // namespace
} // namespace rlx
