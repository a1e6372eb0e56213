#include "lib/Target/CUDA/Gemm/GemmBlock.h"

using namespace mlir;

namespace rlx::cuda {

int getWeightStageBytes(ArrayRef<EpilogueGroup> groups, int tileN, int tileK) {
  int maxBytes = 0;
  for (const EpilogueGroup &group : groups) {
    int bytes = 0;
    for (graph::WeightMatMul matmul : group.matmuls)
      bytes += tileN * getPanelLayout(matmul).encoding->getRowBytes(tileK);
    maxBytes = std::max(maxBytes, bytes);
  }
  return maxBytes;
}

Vals decodeChunk(WeightFragment &fragment, int chunk) {
  Vals operands;
  for (int step = 0; step < kMmaStepsPerChunk; ++step) {
    Val words =
        concat(fragment.getMmaOperand(chunk * kMmaStepsPerChunk + step));
    operands.push_back(
        fragment.encoding.element == Element::F32 ? roundToTf32(words) : words);
  }
  return operands;
}

GemmBlock::GemmBlock(Kernel &kernel, graph::GemmConfigAttr config,
                     const SplitK &split, MatMulBlockTile &tile, Val memory)
    : kernel(kernel), config(config), tile(tile),
      layout(tile.getMatMul().getInput()), memory(memory),
      fragmentCount(
          ceilDiv(getPanelLayout(tile.getMatMul()).columns, config.getTileK())),
      first(split.index * fragmentCount / split.count),
      end((split.index + 1) * fragmentCount / split.count), split(split) {}

void GemmBlock::forEachPanel(function_ref<void(size_t, Val, Val)> body) const {
  const Val warp = Thread().warp;
  const int warpsPerPartition = config.getWarps() / config.getWarpPartitions();
  const int panelsPerWarp = config.getTileN() / kPanelRows / warpsPerPartition;
  for (size_t prototype = 0;
       prototype < tile.getMatMulCount() / config.getWarpPartitions();
       ++prototype)
    for (int panel = 0; panel < panelsPerWarp; ++panel)
      body(prototype,
           config.getWarpPartitions() > 1 ? warp / warpsPerPartition
                                          : prototype,
           warp % warpsPerPartition * panelsPerWarp + panel);
}

Val GemmBlock::getActivationAddress() const {
  return layout.getWordAddress(kernel.getOperand(tile.getMatMul().getInput()),
                               tile.rows.firstRow, first * config.getTileK());
}

void GemmBlock::loadRowScales() {
  for (int row = 0; row < config.getTileM(); row += kernel.getThreadCount())
    rowScales.push_back(
        load(f32(), layout.getScaleAddress(
                        kernel.getOperand(tile.getMatMul().getInput()),
                        tile.rows.firstRow +
                            min(row + Thread().id, tile.rows.rowCount - 1))));
}

void GemmBlock::storeAccumulators(const Vals &accumulators) const {
  const Thread thread;
  const int rowBytes =
      TileShape{config.getTileM(), config.getTileN() / kPanelRows}.getRowBytes(
          tile.getMatMulCount());
  emitBlockBarrier();
  const Val *next = accumulators.data();
  forEachPanel([&](size_t, Val matmulIndex, Val panel) {
    Val address =
        tile.getAccumulatorAddress(0, 2 * thread.indexInGroup, matmulIndex,
                                   panel * kPanelRows + 2 * thread.groupId);
    const Val sums = *next++;
    for (int index = 0; index < sums.getWidth(); index += 4)
      for (int odd : {0, 1})
        store(concat({sums[index + odd], sums[index + 2 + odd]}),
              address + (2 * index + odd) * rowBytes);
  });
}

void GemmBlock::emitEpilogue(int registerCount) {
  for (auto [index, scale] : llvm::enumerate(rowScales)) {
    Val row = Thread().id + index * kernel.getThreadCount();
    emitIf(row < config.getTileM(),
           [&] { store(scale, tile.getSumOfSquaresAddress(0, row)); });
  }
  tile.loadRowScale = [&tile = tile](Val row) {
    return load(f32(), tile.getSumOfSquaresAddress(0, row));
  };
  emitBlockBarrier();
  tile.preloadEpilogue();
  // More loads in flight pay for their code only if they read a residual.
  const bool readsResidual =
      tile.getMatMulCount() == 1 &&
      llvm::any_of(tile.getMatMul()->getUsers(), [](Operation *user) {
        return user->hasTrait<graph::Elementwise>() &&
               user->getNumOperands() > 1 &&
               llvm::all_equal(user->getOperandTypes());
      });
  emitIf(split.reducePartials(tile), [&] {
    tile.emitEpilogue(!readsResidual ? MatMulBlockTile::kItemsPerIteration
                      : registerCount > 200 ? 16
                                            : 8);
  });
}

} // namespace rlx::cuda
