#include "lib/Target/CUDA/CudaBackend.h"

#include "lib/Codegen/GPU/GatedDeltaRecurrent.h"
#include "lib/Codegen/GPU/KvHead.h"
#include "lib/Codegen/GPU/RowKernels.h"
#include "lib/Codegen/GPU/Sample.h"
#include "lib/Codegen/GPU/WarpCollectives.h"
#include "lib/Codegen/Matmul/EpilogueGroup.h"
#include "lib/Target/CUDA/ActivationLayout.h"
#include "lib/Target/CUDA/Attention/Attention.h"
#include "lib/Target/CUDA/Conversion/Ptx.h"
#include "lib/Target/CUDA/GatedDelta/GatedDeltaChunked.h"
#include "lib/Target/CUDA/Gemm/Gemm.h"
#include "lib/Target/CUDA/Gemv/Gemv.h"
#include "lib/Target/CUDA/MatMulRoutes.h"
#include "runtime/Support/Error.h"

using namespace mlir;
using namespace rlx::codegen;
using namespace rlx::graph;

namespace rlx::cuda {
namespace {

/// Only grid axis x may exceed 65535. A tensor has too few elements for two
/// axes to be that long, and a step too few tokens for an axis that depends on
/// them.
void moveLongAxisToX(KernelLaunch &launch) {
  constexpr int64_t kMaxGridYZ = 65535;
  for (unsigned axis : {1, 2}) {
    if (launch.grid[axis].scale <= kMaxGridYZ)
      continue;
    std::swap(launch.grid[0], launch.grid[axis]);
    launch.function->walk([&](kernel::BlockIdOp op) {
      if (op.getDimension() == 0 || op.getDimension() == axis)
        op.setDimension(axis - op.getDimension());
    });
  }
}

class CudaBackend : public Backend {
public:
  CudaBackend(const GpuTargetInfo &target, const Tuning &tuning)
      : target(target), tuning(tuning) {}

  std::vector<int64_t> getTokenBounds() const override {
    // With `wgmma`, each further bound has GEMM tiles of its own.
    if (target.hasWgmma)
      return {1, kMaxDecodeTokenCount, 32, 64, 128, 256, kUnbounded};
    return {1, kMaxDecodeTokenCount, 64, kUnbounded};
  }
  std::vector<int64_t> getOutputBounds() const override {
    return {1, 64, kUnbounded};
  }
  bool supportsDeviceSampling() const override { return true; }

  RouteChoice selectRoute(WeightMatMul matmul) const override {
    return selectMatMulRoute(matmul, target, tuning);
  }

  bool canFuseKvStore(PagedAttentionOp attention) const override {
    return !hasOutputRows(attention);
  }

  bool canFusePacking(PagedAttentionOp attention) const override {
    // It writes whole vectors of four, and no padding.
    return getShape(attention).back() % 4 == 0 &&
           getRowSize(attention) % kPackedColumnMultiple == 0;
  }

  bool canFuseNormStatistics(WeightMatMul matmul) const override {
    // Every block repeats the pass, and a vocabulary takes thousands of blocks.
    constexpr int64_t kMaxN = 32768;
    return getMaxRowCount(matmul) == 1 &&
           getPanelLayout(matmul).rows <= kMaxN &&
           !tuning.get(TuningKey::GemvSeparateNorms, 0);
  }

  bool shouldPrefetchWeight(WeightMatMul earlier,
                            WeightMatMul later) const override {
    // On an H100, decode gains up to 3% from this size on.
    constexpr int kMinKiWeightCount = 1 << 12;
    return target.hasBulkCopy && getMaxRowCount(earlier) == 1 &&
           !later.getAssignments() &&
           getStaticElementCount(later.getWeight().getType()) >=
               int64_t{tuning.get(TuningKey::GemvPrefetchThreshold,
                                  kMinKiWeightCount)}
                   << 10;
  }

  Attribute selectConfig(FusionOp fusion) const override {
    switch (fusion.getKind()) {
    case FusionKind::MatMul:
      if (getFirstOp<WeightMatMul>(fusion).getRoute() == Route::CudaGemm)
        return selectGemmConfig(fusion, target, tuning);
      return selectGemvConfig(fusion, target, tuning);
    case FusionKind::Attention:
      return selectAttentionConfig(getFirstOp<PagedAttentionOp>(fusion), target,
                                   tuning);
    case FusionKind::GatedDelta:
      return selectGatedDeltaConfig(getFirstOp<GatedDeltaOp>(fusion), tuning);
    default:
      return {};
    }
  }

  Extent getKvCacheBytes(KvCacheType cache) const override {
    return gpu::KvLayout(cache).getBytes();
  }
  Extent getPackedBytes(PackActivationsOp pack) const override {
    return ActivationLayout(pack).getBytes(pack);
  }

  void emitKernels(FusionKernelBuilder &kernels) const override {
    emitByKind(kernels);
    for (KernelLaunch &launch : kernels.launches) {
      moveLongAxisToX(launch);
      const int64_t sharedBytes =
          kernel::getIntAttribute(*launch.function, kernel::kSharedBytes);
      if (sharedBytes > target.maxSharedBytesPerBlock)
        fail({.hint = "leave that variant out with --target"},
             "the kernel {} needs {} bytes of shared memory, and {} has {}",
             launch.function->getName(), sharedBytes, target.name,
             target.maxSharedBytesPerBlock);
    }
  }

  int getTileTokenCount() const override { return kTileTokenCount; }
  bool usesDependentLaunch() const override {
    return target.hasDependentLaunch;
  }

  Lowering getLowering() const override {
    return {"convert-kernel-to-nvvm",
            formatText("dependent-launch={}", target.hasDependentLaunch)};
  }

  TargetCode translate(ModuleOp loweredKernels,
                       const Toolchain &toolchain) const override {
    std::vector<Payload> payloads{{"ptx", generatePtx(loweredKernels, target)}};
    if (!toolchain.ptxas.empty())
      payloads.push_back(
          {"cubin",
           assemblePtx(toolchain.ptxas, payloads.front().bytes, target)});
    return {std::move(payloads)};
  }

private:
  void emitByKind(FusionKernelBuilder &kernels) const {
    switch (kernels.getFusion().getKind()) {
    case FusionKind::Loop:
      return gpu::emitLoop(kernels);
    case FusionKind::Norm:
      return gpu::emitNorm(kernels);
    case FusionKind::PackActivations:
      return emitPackActivations(kernels);
    case FusionKind::MatMul:
      if (kernels.getFirstOp<WeightMatMul>().getRoute() == Route::CudaGemm)
        return emitGemm(kernels, target);
      return emitGemv(kernels);
    case FusionKind::MoeTopK:
      return emitMoeTopK(kernels, gpu::WarpCollectives());
    case FusionKind::MoeSortTokens:
      return emitMoeSortTokens(kernels, gpu::WarpCollectives());
    case FusionKind::KvStore:
      return emitKvStore(kernels, StepRows::All);
    case FusionKind::Attention:
      return emitAttention(kernels);
    case FusionKind::GatedDelta:
      if (kernels.getConfig<GatedDeltaConfigAttr>().getTileM() > 1)
        return emitGatedDeltaChunked(kernels);
      return gpu::emitGatedDeltaRecurrent(kernels);
    case FusionKind::Sample:
      return gpu::emitSample(kernels);
    }
  }

  const GpuTargetInfo &target;
  const Tuning &tuning;
};

} // namespace

std::vector<Variant> getCudaVariants() {
  std::vector<Variant> variants;
  for (const GpuTargetInfo &target : kGpuTargets)
    variants.push_back({"cuda", target.name,
                        [&target](const Tuning &tuning) {
                          return std::make_unique<CudaBackend>(target, tuning);
                        },
                        target.isDefault});
  return variants;
}

} // namespace rlx::cuda
