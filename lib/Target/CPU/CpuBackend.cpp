#include "lib/Target/CPU/CpuBackend.h"

#include "lib/Codegen/Matmul/RouteRows.h"
#include "lib/Codegen/MoE/MoeRouting.h"
#include "lib/Target/CPU/Emitters.h"
#include "lib/Target/CPU/ImplicitGemm.h"
#include "lib/Target/CPU/KvLayout.h"
#include "lib/Target/CPU/NativeCode.h"
#include "lib/Target/CPU/PackActivations.h"

using namespace rlx::codegen;
using namespace rlx::graph;

namespace rlx::cpu {
namespace {

class CpuBackend : public Backend {
public:
  CpuBackend(const Isa &isa, const Tuning &tuning) : isa(isa), tuning(tuning) {}

  std::vector<int64_t> getTokenBounds() const override {
    return {1, kUnbounded};
  }
  std::vector<int64_t> getOutputBounds() const override {
    return {1, kUnbounded};
  }
  bool supportsDeviceSampling() const override { return false; }

  RouteChoice selectRoute(WeightMatMul matmul) const override {
    if (getRoutedRowCount(matmul) == 1)
      return {Route::CpuGemv, "one row", selectInputLayout(matmul, isa)};
    if (!matmul.getAssignments() &&
        findWeight(matmul.getWeight()).getEncoding().element == Element::F32)
      if (auto input = ImplicitGemmInput::match(matmul.getInput()))
        return {.route = Route::CpuImplicitGemm,
                .reason = "f32 rows that need no rounding",
                .materialized = input->getSource()};
    // 1.5 times the typical row count, in whole register tiles of every
    // variant.
    const int groupSize = std::clamp<int>(
        roundUp(getTypicalExpertRowCount(matmul) * 3 / 2, 12), 48, 132);
    return {Route::CpuGemm, "several rows", selectInputLayout(matmul, isa),
            groupSize};
  }

  mlir::Attribute selectConfig(FusionOp fusion) const override {
    if (fusion.getKind() == FusionKind::MatMul)
      return selectMatMulConfig(fusion, isa, tuning);
    if (fusion.getKind() == FusionKind::Attention)
      return selectAttentionConfig(getFirstOp<PagedAttentionOp>(fusion), isa,
                                   tuning);
    return {};
  }

  Extent getKvCacheBytes(KvCacheType cache) const override {
    return KvPageLayout(cache).getPageBytes() * Paging(cache).getPageCount();
  }
  Extent getPackedBytes(PackActivationsOp pack) const override {
    return PackedMatrix(pack).getRowBytes() * getPackedRowCount(pack, isa);
  }

  void emitKernels(FusionKernelBuilder &kernels) const override {
    switch (kernels.getFusion().getKind()) {
    case FusionKind::Loop:
      return emitLoop(kernels);
    case FusionKind::Norm:
      return emitNorm(kernels);
    case FusionKind::PackActivations:
      return emitPackActivations(kernels, isa);
    case FusionKind::MatMul:
      return emitMatMul(kernels, isa);
    case FusionKind::MoeTopK:
      return emitMoeTopK(kernels, BlockCollectives());
    case FusionKind::MoeSortTokens:
      return emitMoeSortTokens(kernels, BlockCollectives());
    case FusionKind::KvStore:
      return emitKvStore(kernels);
    case FusionKind::Attention:
      return emitAttention(kernels);
    case FusionKind::GatedDelta:
      return emitGatedDelta(kernels);
    case FusionKind::Sample:
      llvm_unreachable("the runtime samples");
    }
  }

  Lowering getLowering() const override {
    return {"convert-kernel-to-llvm", formatText("isa={}", isa.name)};
  }

  TargetCode translate(mlir::ModuleOp loweredKernels,
                       const Toolchain &) const override {
    Blob blob = generateNativeCode(loweredKernels, isa);
    return {{{"native", std::move(blob.bytes)}}, std::move(blob.entries)};
  }

private:
  const Isa &isa;
  const Tuning &tuning;
};

} // namespace

std::vector<Variant> getCpuVariants() {
  std::vector<Variant> variants;
  for (const Isa &isa : kIsas)
    variants.push_back({"cpu", isa.name, [&isa](const Tuning &tuning) {
                          return std::make_unique<CpuBackend>(isa, tuning);
                        }});
  return variants;
}

} // namespace rlx::cpu
