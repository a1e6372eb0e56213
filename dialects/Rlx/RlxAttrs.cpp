// The syntax and the verifiers of attributes and types.
#include "dialects/Rlx/Rlx.h"
#include "runtime/Format/Panels.h"
#include "runtime/Format/Step.h"

#include "mlir/IR/DialectImplementation.h"

using namespace mlir;

namespace rlx::graph {
namespace {

using EmitError = function_ref<InFlightDiagnostic()>;

LogicalResult verifyPositive(
    EmitError emitError,
    std::initializer_list<std::pair<StringRef, int64_t>> parameters) {
  for (auto [name, value] : parameters)
    if (value < 1)
      return emitError() << name << "=" << value << " must be positive";
  return success();
}

LogicalResult verifyWholePanels(EmitError emitError, int tileN,
                                int multiple = 1) {
  if (tileN % (multiple * kPanelRows) != 0)
    return emitError() << "tile_n=" << tileN << " must be a multiple of "
                       << multiple * kPanelRows;
  return success();
}

} // namespace

Attribute EncodingAttr::parse(AsmParser &parser, Type) {
  StringRef name;
  if (parser.parseLess() || parser.parseKeyword(&name) || parser.parseGreater())
    return {};
  if (const Encoding *encoding = findEncoding(name))
    return get(parser.getContext(), encoding);
  parser.emitError(parser.getCurrentLocation(), "unknown encoding ") << name;
  return {};
}

void EncodingAttr::print(AsmPrinter &printer) const {
  printer << "<" << StringRef(getValue()->name) << ">";
}

LogicalResult MmaLayoutAttr::verify(EmitError emitError, Precision element,
                                    int tileM, bool) {
  if (element == Precision::F32)
    return emitError() << "element must be f16, bf16 or tf32";
  if (!llvm::is_contained({8, 16, 32, 64}, tileM))
    return emitError() << "tile_m=" << tileM << " must be 8, 16, 32 or 64";
  return success();
}

LogicalResult BlockLayoutAttr::verify(EmitError emitError, int bits,
                                      int blockSize) {
  if (!llvm::is_contained({8, 16, 32}, bits))
    return emitError() << "bits=" << bits << " must be 8, 16 or 32";
  if (blockSize < 32 || !llvm::isPowerOf2_32(blockSize))
    return emitError() << "block_size=" << blockSize
                       << " must be a power of two of at least 32";
  return success();
}

LogicalResult GemvConfigAttr::verify(EmitError emitError, int tileM, int tileK,
                                     int splitK, int stages, int panels,
                                     int kIterations, int nIterations, int64_t,
                                     int) {
  if (kIterations > 1 && nIterations > 1)
    return emitError() << "one of k_iterations and n_iterations must be 1";
  return verifyPositive(emitError, {{"tile_m", tileM},
                                    {"tile_k", tileK},
                                    {"split_k", splitK},
                                    {"stages", stages},
                                    {"panels", panels},
                                    {"k_iterations", kIterations},
                                    {"n_iterations", nIterations}});
}

LogicalResult GemmConfigAttr::verify(EmitError emitError, int tileM, int tileN,
                                     int tileK, int warps, int stages,
                                     int splitK, int warpPartitions,
                                     int chunksPerStage, int, int minTileM, int,
                                     int splitKRows, int splitKBlocks) {
  if (failed(verifyPositive(emitError, {{"tile_m", tileM},
                                        {"tile_n", tileN},
                                        {"tile_k", tileK},
                                        {"warps", warps},
                                        {"stages", stages},
                                        {"split_k", splitK},
                                        {"warp_partitions", warpPartitions},
                                        {"chunks_per_stage", chunksPerStage}})))
    return failure();
  if (warps % warpPartitions != 0)
    return emitError() << "warps=" << warps
                       << " must be a multiple of warp_partitions="
                       << warpPartitions;
  if (minTileM < 0 || minTileM > tileM || minTileM % 8 != 0)
    return emitError() << "min_tile_m=" << minTileM
                       << " must be a multiple of 8 up to tile_m=" << tileM;
  if (splitK > 1 && (splitKRows < tileM || splitKBlocks < splitK))
    return emitError()
           << "split_k=" << splitK
           << " needs split_k_rows >= tile_m and split_k_blocks >= split_k";
  return verifyWholePanels(emitError, tileN, warps / warpPartitions);
}

LogicalResult CpuMatMulConfigAttr::verify(EmitError emitError, int tileM,
                                          int tileN, DenseI64ArrayAttr,
                                          DenseI64ArrayAttr) {
  if (failed(verifyPositive(emitError, {{"tile_m", tileM}, {"tile_n", tileN}})))
    return failure();
  return verifyWholePanels(emitError, tileN);
}

LogicalResult AttentionConfigAttr::verify(EmitError emitError,
                                          AttentionPhase phase, int tileM,
                                          int tileN, int warps, int stages,
                                          int splitKv, int tilesPerSplit, int) {
  return verifyPositive(emitError, {{"tile_m", tileM},
                                    {"tile_n", tileN},
                                    {"warps", warps},
                                    {"stages", stages},
                                    {"split_kv", splitKv},
                                    {"tiles_per_split", tilesPerSplit}});
}

LogicalResult MixedAttentionConfigAttr::verify(EmitError emitError,
                                               AttentionConfigAttr prefill,
                                               AttentionConfigAttr decode) {
  if (prefill.getPhase() != AttentionPhase::Prefill ||
      (decode && decode.getPhase() != AttentionPhase::Decode))
    return emitError() << "prefill and decode must each have that phase";
  return success();
}

LogicalResult GatedDeltaConfigAttr::verify(EmitError emitError, int tileM,
                                           int warps, int scanWarps, int,
                                           int decodeWarps) {
  if (tileM != 1 && tileM != step::kSpanTokens)
    return emitError() << "tile_m=" << tileM << " must be 1 or "
                       << step::kSpanTokens;
  return verifyPositive(emitError,
                        {{"warps", warps},
                         {"scan_warps", tileM > 1 ? scanWarps : 1},
                         {"decode_warps", tileM > 1 ? decodeWarps : 1}});
}

LogicalResult KvCacheType::verify(EmitError emitError, int64_t headCount,
                                  int64_t keySize, int64_t valueSize,
                                  Type element, int64_t window) {
  if (!element.isF16())
    return emitError() << "the element type " << element
                       << " is unsupported: it must be f16";
  if (window < 0)
    return emitError() << "window=" << window << " must not be negative";
  return verifyPositive(
      emitError,
      {{"heads", headCount}, {"key", keySize}, {"value", valueSize}});
}

LogicalResult DeltaStateType::verify(EmitError emitError, int64_t keyHeadCount,
                                     int64_t keySize, int64_t valueHeadCount,
                                     int64_t valueSize,
                                     int64_t convKernelSize) {
  if (keyHeadCount < 1 || valueHeadCount < 1 ||
      valueHeadCount % keyHeadCount != 0)
    return emitError() << "the value head count " << valueHeadCount
                       << " must be a multiple of the key head count "
                       << keyHeadCount;
  for (int64_t size : {keySize, valueSize})
    if (!llvm::is_contained({32, 64, 96, 128}, size))
      return emitError() << "the head size " << size
                         << " must be 32, 64, 96 or 128";
  if (convKernelSize < 1 || convKernelSize > 8)
    return emitError() << "the convolution's kernel size " << convKernelSize
                       << " must be from 1 to 8";
  return success();
}

LogicalResult AssignmentType::verify(EmitError emitError, int64_t expertCount,
                                     int64_t groupSize) {
  return verifyPositive(
      emitError, {{"expert count", expertCount}, {"group size", groupSize}});
}

LogicalResult PackedType::verify(EmitError emitError, Attribute layout) {
  if (!llvm::isa<MmaLayoutAttr, BlockLayoutAttr>(layout))
    return emitError() << layout << " is not an activation layout";
  return success();
}

} // namespace rlx::graph
