#include "lib/Target/CUDA/MatMulRoutes.h"

#include "lib/Codegen/Matmul/EpilogueGroup.h"
#include "lib/Codegen/Matmul/RouteRows.h"
#include "lib/Routing/Policy.h"
#include "lib/Target/CUDA/ActivationLayout.h"
#include "lib/Target/CUDA/MatMulCommon.h"

using namespace mlir;
using namespace rlx::codegen;
using rlx::graph::Precision;
using rlx::graph::Route;
using rlx::graph::WeightMatMul;

namespace rlx::cuda {
namespace {

/// Whether `value` is computed from a grouped matmul with those assignments,
/// which guarantees that they are complete. See `emitMatMulPrologue`.
bool followsGroupedMatMul(Value value, Value assignments) {
  Operation *op = value.getDefiningOp();
  if (auto matmul = dyn_cast<WeightMatMul>(op))
    return matmul.getAssignments() == assignments && !matmul.reducesExperts();
  return assignments && op->hasTrait<graph::Elementwise>() &&
         llvm::any_of(op->getOperands(), [&](Value operand) {
           return followsGroupedMatMul(operand, assignments);
         });
}

/// The weight elements of all dense, or all grouped, matmuls that read `input`,
/// directly or packed. Routing by this total gives them one route, so that they
/// can be fused horizontally.
int64_t countSiblingWeights(Value input, bool isGrouped,
                            function_ref<bool(const Encoding &)> isCounted) {
  int64_t count = 0;
  for (Operation *user : input.getUsers())
    if (auto matmul = dyn_cast<WeightMatMul>(user);
        matmul && bool(matmul.getAssignments()) == isGrouped &&
        isCounted(*getPanelLayout(matmul).encoding))
      count += graph::getStaticElementCount(matmul.getWeight().getType());
    else if (isa<graph::PackActivationsOp>(user))
      count += countSiblingWeights(user->getResult(0), isGrouped, isCounted);
  return count;
}

/// On an H100 the tiled GEMM takes 3 us longer to start and to reduce than the
/// small-M one, and a fifth less time per quantised weight. It also reads long
/// rows of activations once for many panels.
bool isTooLargeForSmallGemm(WeightMatMul matmul, int64_t rowCount,
                            const Tuning &tuning) {
  constexpr int64_t kMaxKiWeightCount = 1 << 15, kMaxK = 4096;
  const int64_t readCount = ceilDiv(rowCount, 16);
  const int64_t weightCount = countSiblingWeights(
      matmul.getInput(), /*isGrouped=*/false, [&](const Encoding &encoding) {
        return readCount > 1 || !encoding.isFloat();
      });
  return readCount * weightCount *
             (getPanelLayout(matmul).columns > kMaxK || readCount > 1 ? 2 : 1) >
         int64_t{tuning.get(TuningKey::SmallGemmMaxWeights, kMaxKiWeightCount)}
             << 10;
}

/// Whether F32 weights use tf32 instead of f32 arithmetic, which is ten times
/// slower. General graphs never do, nor weights as small as a router's.
bool shouldUseTf32(WeightMatMul matmul) {
  constexpr int64_t kMaxF32WeightCount = 1 << 21;
  return graph::getDynamicDim(matmul.getInput()) &&
         countSiblingWeights(matmul.getInput(), bool(matmul.getAssignments()),
                             [](const Encoding &encoding) {
                               return encoding.element == Element::F32;
                             }) > kMaxF32WeightCount;
}

/// The rows of one expert in a tile of the GEMM. A tile of `wgmma` has room for
/// twice the mean, so that most experts' weights are decoded once.
int getExpertTileM(WeightMatMul matmul, const GpuTargetInfo &target,
                   const Tuning &tuning) {
  if (!target.hasWgmma || !getPolicy(matmul).expertLargeTiles)
    return ActivationLayout::kLargeTileM;
  const int64_t rowCount = tuning.get(
      TuningKey::GemmExpertTileM,
      2 * std::max<int64_t>(
              getTypicalExpertRowCount(matmul, kLargeStepTokenCount), 1));
  return std::clamp<int>(llvm::PowerOf2Ceil(rowCount),
                         ActivationLayout::kSmallTileM, 128);
}

/// `rowCount` is the most rows that share a tile of the GEMM.
RouteChoice createTensorCoreRoute(WeightMatMul matmul, Route route,
                                  int64_t rowCount, StringRef reason) {
  const Encoding &encoding = *getPanelLayout(matmul).encoding;
  const Precision element = encoding.element == Element::F32 ? Precision::TF32
                            : encoding.element == Element::BF16
                                ? Precision::BF16
                                : Precision::F16;
  const int tileM = route == Route::CudaSmallGemm
                        ? ActivationLayout::kFragmentTileM
                        : std::clamp<int64_t>(llvm::PowerOf2Ceil(rowCount),
                                              ActivationLayout::kSmallTileM,
                                              ActivationLayout::kLargeTileM);
  return {route, reason,
          graph::MmaLayoutAttr::get(matmul.getContext(), element, tileM,
                                    /*interleaved=*/!encoding.isFloat())};
}

RouteChoice selectKernelFamily(WeightMatMul matmul, int64_t rowCount,
                               const GpuTargetInfo &target,
                               const Tuning &tuning) {
  const Encoding &encoding = *getPanelLayout(matmul).encoding;
  if (auto precision = matmul.getPrecision();
      precision && (rowCount == 1 || precision == Precision::F32))
    return {Route::CudaGemvTernary, "packing must not change the results"};
  const bool isF32 = encoding.element == Element::F32;
  if (isF32 && (rowCount == 1 || !shouldUseTf32(matmul)))
    return {Route::CudaGemvFloat, "F32 weights keep f32 arithmetic"};
  if (rowCount == 1 && encoding.isFloat())
    return {Route::CudaGemvFloat, "one row"};
  if (rowCount == 1 && matmul.getOutliers())
    return {Route::CudaGemvDequant, "the input has outlier columns"};
  if (rowCount == 1)
    return {Route::CudaGemvInt8, "one row"};
  auto createRoute = [&](Route route, StringRef reason) {
    return createTensorCoreRoute(matmul, route,
                                 matmul.getAssignments()
                                     ? getExpertTileM(matmul, target, tuning)
                                     : getMaxRowCount(matmul),
                                 reason);
  };
  if (isF32)
    return createRoute(Route::CudaGemm,
                       "a language model's large F32 weights take tf32");
  if (rowCount > getPolicy(matmul).fewRows)
    return createRoute(Route::CudaGemm, "rows past dense.few_rows");
  if (target.hasWgmma && isTooLargeForSmallGemm(matmul, rowCount, tuning))
    return createRoute(Route::CudaGemm,
                       "too many weights to stream for these rows");
  return createRoute(Route::CudaSmallGemm, "rows within dense.few_rows");
}

} // namespace

RouteChoice selectMatMulRoute(WeightMatMul matmul, const GpuTargetInfo &target,
                              const Tuning &tuning) {
  const int64_t rowCount = getRoutedRowCount(matmul);
  RouteChoice choice = selectKernelFamily(matmul, rowCount, target, tuning);
  if (rowCount == 1)
    choice.canReduceExperts =
        followsGroupedMatMul(matmul.getInput(), matmul.getAssignments());
  else if (choice.route != Route::CudaGemm)
    choice.groupSize = choice.route == Route::CudaGemvFloat ? 8 : 4;
  else if (matmul.getAssignments())
    choice.groupSize = getExpertTileM(matmul, target, tuning);
  return choice;
}

} // namespace rlx::cuda
