#include "lib/Target/Metal/MetalBackend.h"

#include "lib/Codegen/GPU/GatedDeltaRecurrent.h"
#include "lib/Codegen/GPU/KvHead.h"
#include "lib/Codegen/GPU/RowKernels.h"
#include "lib/Codegen/GPU/Sample.h"
#include "lib/Codegen/GPU/WarpCollectives.h"
#include "lib/Codegen/Matmul/RouteRows.h"
#include "lib/Routing/Policy.h"
#include "lib/Target/Metal/Emitters.h"
#include "lib/Target/Metal/Metallib.h"
#include "lib/Target/Metal/Msl.h"
#include "lib/Target/Passes.h"

using namespace mlir;
using namespace rlx::codegen;
using namespace rlx::graph;

namespace rlx::metal {
namespace {

class MetalBackend : public Backend {
public:
  std::vector<int64_t> getTokenBounds() const override {
    return {1, kMaxGemvRowCount, kUnbounded};
  }
  std::vector<int64_t> getOutputBounds() const override {
    return getTokenBounds();
  }
  bool supportsDeviceSampling() const override { return true; }

  RouteChoice selectRoute(WeightMatMul matmul) const override {
    const int64_t rowCount = getRoutedRowCount(matmul);
    if (rowCount == 1)
      return {Route::MetalGemv, "one row"};
    if (rowCount > kMaxGemvRowCount)
      return {.route = Route::MetalGemm,
              .reason = "the rows fill a matrix",
              .groupSize = kExpertTileM};
    if (rowCount > getPolicy(matmul).fewRows)
      return {Route::MetalGemm, "rows past dense.few_rows"};
    return {Route::MetalGemv, "rows within dense.few_rows"};
  }

  Attribute selectConfig(FusionOp fusion) const override {
    switch (fusion.getKind()) {
    case FusionKind::MatMul:
      if (getFirstOp<WeightMatMul>(fusion).getRoute() == Route::MetalGemm)
        return selectGemmConfig(fusion);
      return selectGemvConfig(fusion);
    case FusionKind::Attention:
      return selectAttentionConfig(getFirstOp<PagedAttentionOp>(fusion));
    case FusionKind::GatedDelta:
      return gpu::getRecurrentConfig(getFirstOp<GatedDeltaOp>(fusion),
                                     kMaxThreadCount / gpu::kWarpSize);
    default:
      return {};
    }
  }

  Extent getKvCacheBytes(KvCacheType cache) const override {
    return gpu::KvLayout(cache).getBytes();
  }
  Extent getPackedBytes(PackActivationsOp) const override {
    llvm_unreachable("no route reads packed activations");
  }

  void emitKernels(FusionKernelBuilder &kernels) const override {
    switch (kernels.getFusion().getKind()) {
    case FusionKind::Loop:
      return gpu::emitLoop(kernels);
    case FusionKind::Norm:
      return gpu::emitNorm(kernels, kMaxThreadCount);
    case FusionKind::PackActivations:
      llvm_unreachable("no route reads packed activations");
    case FusionKind::MatMul:
      if (kernels.getFirstOp<WeightMatMul>().getRoute() == Route::MetalGemm)
        return emitGemm(kernels);
      return emitGemv(kernels);
    case FusionKind::MoeTopK:
      return emitMoeTopK(kernels, gpu::WarpCollectives());
    case FusionKind::MoeSortTokens:
      return emitMoeSortTokens(kernels, gpu::WarpCollectives());
    case FusionKind::KvStore:
      return emitKvStore(kernels);
    case FusionKind::Attention:
      if (kernels.getConfig<AttentionConfigAttr>().getPhase() ==
          AttentionPhase::Prefill)
        return emitPrefillAttention(kernels);
      return emitDecodeAttention(kernels);
    case FusionKind::GatedDelta:
      return gpu::emitGatedDeltaRecurrent(kernels);
    case FusionKind::Sample:
      return gpu::emitSample(kernels, kMaxThreadCount);
    }
  }

  bool needsConcurrencyGroups() const override { return true; }

  Lowering getLowering() const override { return {"legalise-for-metal"}; }

  TargetCode translate(ModuleOp loweredKernels,
                       const Toolchain &toolchain) const override {
    std::string source = checkAndPrintMsl(loweredKernels);
    if (toolchain.xcrun.empty())
      return {{{"msl", source}}};
    return {{{"metallib", compileMetallib(toolchain.xcrun, source)},
             {"msl", source}}};
  }

private:
  static std::string checkAndPrintMsl(ModuleOp kernels) {
    for (auto kernel : kernels.getOps<func::FuncOp>())
      if (std::string violation = findViolation(kernel); !violation.empty())
        fail({.hint = "leave metal out with --target"}, "the kernel {} {}",
             kernel.getName(), violation);
    return printMsl(kernels);
  }
};

} // namespace

std::vector<Variant> getMetalVariants() {
  // Apple's name for the GPU family of the M1.
  return {{"metal", "apple7",
           [](const Tuning &) { return std::make_unique<MetalBackend>(); }}};
}

} // namespace rlx::metal

namespace rlx {
#define GEN_PASS_DEF_PRINTMSL
#include "lib/Target/Passes.h.inc"

namespace {
struct PrintMslPass : impl::PrintMslBase<PrintMslPass> {
  void runOnOperation() override {
    for (auto kernel : getOperation().getOps<func::FuncOp>())
      if (std::string violation = metal::findViolation(kernel);
          !violation.empty()) {
        kernel.emitError("the kernel ") << violation;
        return signalPassFailure();
      }
    llvm::outs() << metal::printMsl(getOperation());
  }
};
} // namespace
} // namespace rlx
