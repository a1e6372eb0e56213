// The GEMV and the GEMM, in f32 throughout.
//
// Take a Q4_K weight of 4096 x 4096. In the GEMV, a block has one panel of 16
// weight rows, and its 4 warps split K by fragments of 256 columns. A warp
// stores the fragment's activations in shared memory, and each lane multiplies
// its values of two weight rows by them. In the GEMM, a block has 32 tokens by
// 4 panels, one per warp. Each chunk of 32 columns of both operands goes to
// shared memory, from where a warp updates its 4 x 2 accumulator matrices.
#include "lib/Codegen/Elemental/Norms.h"
#include "lib/Codegen/GPU/MatMulBlockTile.h"
#include "lib/Codegen/GPU/WeightFragment.h"
#include "lib/Target/Metal/Emitters.h"
#include "lib/Target/Metal/Msl.h"

using namespace mlir;
using namespace rlx::codegen;
using namespace rlx::codegen::gpu;

namespace rlx::metal {
namespace {

constexpr int kWarpCount = 4;
constexpr int kStepColumnCount = WeightFragment::kStepColumnCount;

/// The columns of a fragment: whole blocks, and at least four for each lane.
int selectTileK(ArrayRef<EpilogueGroup> groups) {
  int tileK = 4 * kWarpSize;
  for (const EpilogueGroup &group : groups)
    for (graph::WeightMatMul matmul : group.matmuls)
      tileK = std::max(tileK, getPanelLayout(matmul).encoding->blockSize);
  return tileK;
}

/// A weight fragment, dequantised to f32.
class DequantizedFragment {
public:
  DequantizedFragment(const PanelLayout &layout, Val panel, int tileK,
                      Val index)
      : layout(layout), panel(panel), tileK(tileK), index(index) {
    if (!layout.encoding->isFloat())
      fragment.emplace(layout, panel, tileK, index,
                       ceilDiv(layout.columns, tileK));
  }

  /// Columns 4t to 4t + 3 of a step, for rows 2g and 2g + 1. Steps ascend.
  std::array<Val, 2> getRowPair(int step) {
    if (!fragment)
      return loadFloats(step);
    if (step * kStepColumnCount % fragment->getGroupSize() == 0)
      shuffleScales(step * kStepColumnCount / fragment->getGroupSize());
    std::array<Val, 2> result;
    for (int row : {0, 1}) {
      Val bytes = bitcast(fragment->decodeValues(step, row), getIntType(8, 4));
      Val values = toFloat(
          fragment->encoding.codes.isSigned ? bytes : zeroExtend(bytes, 32));
      result[row] = offsets[row] ? fma(values, scales[row], offsets[row])
                                 : values * scales[row];
    }
    return result;
  }

private:
  /// Shuffles a group's scales from the lane that holds them.
  void shuffleScales(int group) {
    int groupsPerLane = tileK / 4 / fragment->getGroupSize();
    auto shuffleFromOwner = [&](Val own) {
      return fragment->encoding.getGroupSize() >= tileK
                 ? own
                 : shuffle(own, 4 * thread.groupId + group / groupsPerLane);
    };
    for (int row : {0, 1}) {
      GroupScale own = fragment->getGroupScale(group % groupsPerLane, row);
      scales[row] = shuffleFromOwner(own.scale);
      offsets[row] = own.min ? -shuffleFromOwner(own.min) : Val();
      if (int zero = fragment->encoding.zero)
        offsets[row] = fma(scales[row], -zero, own.min ? offsets[row] : 0.0);
    }
  }

  std::array<Val, 2> loadFloats(int step) const {
    const Encoding &encoding = *layout.encoding;
    int64_t stepCount =
        layout.getTileCount() * encoding.blockSize / kStepColumnCount;
    int wordCount = encoding.getRowBytes(4) / 4;
    Val vec4 =
        4 * min(index * (tileK / kStepColumnCount) + step, stepCount - 1) +
        thread.indexInGroup;
    Val first =
        panel + (vec4 * (4 * kPanelRows * wordCount) + 8 * thread.groupId);
    std::array<Vals, 2> rows;
    for (int word = 0; word < wordCount; ++word) {
      Val both = load(i32(2), first + 4 * kPanelRows * word);
      for (int row : {0, 1})
        rows[row].push_back(extendToF32(both[row]));
    }
    return {concat(rows[0]), concat(rows[1])};
  }

  Val extendToF32(Val word) const {
    if (layout.encoding->element == Element::F16)
      return toFloat(bitcast(word, f16(2)));
    if (layout.encoding->element == Element::BF16)
      return concat(
          {bitcast(word << 16, f32()), bitcast(word & 0xffff0000, f32())});
    return bitcast(word, f32());
  }

  PanelLayout layout;
  Val panel;
  int tileK;
  Val index;
  Thread thread;
  std::optional<WeightFragment> fragment;
  std::array<Val, 2> scales, offsets;
};

/// What the GEMV and the GEMM share.
class MatMulEmitter {
protected:
  MatMulEmitter(Kernel &kernel, MatMulBlockTile &block, int tileK)
      : kernel(kernel), block(block),
        input(getUnscaled(block.getMatMul().getInput())),
        inverseRms(findDeferredScale(block.getMatMul().getInput())),
        tileK(tileK), k(block.rows.order.getK()),
        fragmentCount(ceilDiv(k, tileK)) {}

  std::vector<DequantizedFragment> loadFragments(Val panel, Val index) const {
    std::vector<DequantizedFragment> all;
    for (size_t matmulIndex = 0; matmulIndex < block.getMatMulCount();
         ++matmulIndex)
      all.emplace_back(getPanelLayout(block.getMatMul(matmulIndex)),
                       block.getPanelAddress(matmulIndex, panel), tileK, index);
    return all;
  }

  /// Loads four activations: zero past the last column, and clamped to the last
  /// row.
  Val loadActivations(Val row, Val column, Val &sumOfSquares) const {
    Elemental elemental(kernel);
    RowOrigin origin =
        block.rows.getInputOrigin(min(row, block.rows.rowCount - 1));
    Index index{origin.row, origin.column + column, 4};
    auto loadTensor = [&](Value tensor) {
      return k % tileK == 0
                 ? elemental.compute(tensor, index)
                 : elemental.computeOrZero(tensor, index, origin.column + k, k);
    };
    if (graph::InverseRmsOp op = inverseRms) {
      Val x = loadTensor(op.getInput());
      sumOfSquares += dot4(x, x);
    }
    return loadTensor(input);
  }

  Kernel &kernel;
  MatMulBlockTile &block;
  Value input;
  graph::InverseRmsOp inverseRms;
  int tileK;
  int64_t k, fragmentCount;
  Thread thread;
};

class GemvEmitter : MatMulEmitter {
public:
  GemvEmitter(Kernel &kernel, MatMulBlockTile &block, int tileK,
              const TileShape &tile, Val memory)
      : MatMulEmitter(kernel, block, tileK), tile(tile),
        own(memory + thread.warp * (4 * tileK * tile.tileM)),
        sumOfSquares(tile.tileM, 0.0),
        accumulators(block.getMatMulCount(), Vals(2 * tile.tileM, 0.0)) {}

  void emit() {
    emitFor(thread.warp, fragmentCount, tile.splitK,
            {accumulators, sumOfSquares},
            [&](Val index) { multiplyFragment(index); });
    for (int row = 0; row < tile.tileM; ++row) {
      for (auto [matmulIndex, sum] : llvm::enumerate(accumulators)) {
        Val pair = concat({reduceLanes(sum[2 * row], add, 4),
                           reduceLanes(sum[2 * row + 1], add, 4)});
        Val address = block.getAccumulatorAddress(thread.warp, row, matmulIndex,
                                                  2 * thread.groupId);
        emitIf(equal(thread.indexInGroup, 0), [&] { store(pair, address); });
      }
      if (!inverseRms)
        continue;
      Val total = make<kernel::WarpSumOp>(sumOfSquares[row]).getResult();
      emitIf(equal(thread.lane, 0), [&] {
        store(total, block.getSumOfSquaresAddress(thread.warp, row));
      });
    }
    emitBlockBarrier();
    block.emitEpilogue();
  }

private:
  void multiplyFragment(Val index) {
    std::vector<DequantizedFragment> weights = loadFragments(0, index);
    emitWarpBarrier();
    emitFor(4 * thread.lane, tileK, 4 * kWarpSize, sumOfSquares,
            [&](Val column) {
              for (int row = 0; row < tile.tileM; ++row)
                store(loadActivations(row, index * tileK + column,
                                      sumOfSquares[row]),
                      own + 4 * column + 4 * tileK * row);
            });
    emitWarpBarrier();
    for (int step = 0; step < tileK / kStepColumnCount; ++step) {
      Vals x;
      for (int row = 0; row < tile.tileM; ++row)
        x.push_back(
            load(f32(4), own + 16 * thread.indexInGroup +
                             4 * (tileK * row + kStepColumnCount * step)));
      for (auto [weight, sum] : llvm::zip(weights, accumulators)) {
        std::array<Val, 2> vec4s = weight.getRowPair(step);
        for (int position = 0; position < 2 * tile.tileM; ++position)
          sum[position] += dot4(vec4s[position % 2], x[position / 2]);
      }
    }
  }

  TileShape tile;
  Val own;
  Vals sumOfSquares;
  /// Indexed by matmul, then by row and weight row.
  std::vector<Vals> accumulators;
};

class GemmEmitter : MatMulEmitter {
public:
  static constexpr int kChunkSize = 32;
  /// The row stride of a chunk in floats, padded against bank conflicts.
  static constexpr int kStride = kChunkSize + 4;
  static int getChunkBytes(const TileShape &tile) {
    return 4 * kStride * (tile.tileM + tile.getColumnCount());
  }

  GemmEmitter(Kernel &kernel, MatMulBlockTile &block, int tileK,
              const TileShape &tile, Val memory)
      : MatMulEmitter(kernel, block, tileK), tile(tile),
        threadsPerRow(kernel.getThreadCount() / tile.tileM),
        ownRow(thread.id / threadsPerRow), activations(memory),
        panel(memory + 4 * kStride * (tile.tileM + kPanelRows * thread.warp)),
        accumulators(block.getMatMulCount(),
                     Vals(2 * tile.tileM / kMatrixSize, createZeroMatrix())) {}

  void emit() {
    emitFor(0, fragmentCount, 1, {accumulators, sumOfSquares}, [&](Val index) {
      std::vector<DequantizedFragment> weights =
          loadFragments(thread.warp, index);
      int64_t end = std::min<int64_t>(tileK, k);
      for (int first = 0; first < end; first += kChunkSize)
        multiplyChunk(weights, index, first);
    });
    emitBlockBarrier();
    for (auto [matmulIndex, sum] : llvm::enumerate(accumulators))
      for (auto [position, matrix] : llvm::enumerate(sum))
        storeMatrix(matrix,
                    block.getAccumulatorAddress(
                        0, position / 2 * kMatrixSize, matmulIndex,
                        kPanelRows * thread.warp + position % 2 * kMatrixSize),
                    tile.getRowBytes(block.getMatMulCount()) / 4);
    if (inverseRms) {
      Val total = reduceLanes(sumOfSquares, add, threadsPerRow);
      emitIf(equal(thread.id % threadsPerRow, 0),
             [&] { store(total, block.getSumOfSquaresAddress(0, ownRow)); });
    }
    emitBlockBarrier();
    block.emitEpilogue();
  }

private:
  void multiplyChunk(std::vector<DequantizedFragment> &weights, Val index,
                     int first) {
    emitBlockBarrier();
    emitFor(4 * (thread.id % threadsPerRow), kChunkSize, 4 * threadsPerRow,
            sumOfSquares, [&](Val column) {
              store(loadActivations(ownRow, index * tileK + first + column,
                                    sumOfSquares),
                    activations + 4 * (kStride * ownRow + column));
            });
    for (size_t matmulIndex = 0; matmulIndex < weights.size(); ++matmulIndex) {
      if (matmulIndex > 0)
        emitWarpBarrier();
      Val own =
          panel + (8 * kStride * thread.groupId + 16 * thread.indexInGroup);
      for (int column = 0; column < kChunkSize; column += kStepColumnCount)
        for (auto [row, vec4] : llvm::enumerate(weights[matmulIndex].getRowPair(
                 (first + column) / kStepColumnCount)))
          store(vec4, own + 4 * (kStride * row + column));
      if (matmulIndex > 0)
        emitWarpBarrier();
      else
        emitBlockBarrier();
      accumulateChunk(accumulators[matmulIndex]);
    }
  }

  void accumulateChunk(Vals &sum) const {
    constexpr int kBand = 4 * kStride * kMatrixSize;
    emitFor(0, 4 * kChunkSize, 4 * kMatrixSize, sum, [&](Val offset) {
      Vals b;
      for (int band : {0, 1})
        b.push_back(loadMatrix(f32(), panel + offset + kBand * band, kStride,
                               /*transposed=*/true));
      for (int band = 0; band < tile.tileM / kMatrixSize; ++band) {
        Val a = loadMatrix(f32(), activations + offset + kBand * band, kStride);
        for (int side : {0, 1})
          sum[2 * band + side] = multiplyAdd(a, b[side], sum[2 * band + side]);
      }
    });
  }

  TileShape tile;
  /// The threads that load one row of activations, and this thread's row.
  int threadsPerRow;
  Val ownRow;
  Val activations, panel;
  Val sumOfSquares = 0.0;
  /// Indexed by matmul, then by band of 8 rows and half of the panel.
  std::vector<Vals> accumulators;
};

} // namespace

graph::GemvConfigAttr selectGemvConfig(graph::FusionOp fusion) {
  const RowOrder order(graph::getFirstOp<graph::WeightMatMul>(fusion));
  const int tileK = selectTileK(getEpilogueGroups(fusion));
  const int64_t fragmentCount = ceilDiv(order.getK(), tileK);
  const int splitK = std::min<int64_t>(kWarpCount, fragmentCount);
  return graph::GemvConfigAttr::get(
      fusion.getContext(),
      /*tile_m=*/std::min<int64_t>(order.getMaxRowCount(), 4), tileK, splitK,
      /*stages=*/1, /*panels=*/1,
      /*k_iterations=*/ceilDiv(fragmentCount, splitK), /*n_iterations=*/1,
      /*prefetch_bytes=*/0, /*min_blocks_per_sm=*/0);
}

graph::GemmConfigAttr selectGemmConfig(graph::FusionOp fusion) {
  const SmallVector<EpilogueGroup> groups = getEpilogueGroups(fusion);
  TileShape tile{RowOrder(groups[0].matmuls[0]).assignments ? kExpertTileM : 32,
                 kWarpCount};
  while (tile.tileM > kMatrixSize &&
         tile.getSharedBytes(groups) > kMaxSharedBytes)
    tile.tileM /= 2;
  return graph::GemmConfigAttr::get(
      fusion.getContext(), tile.tileM, tile.getColumnCount(),
      selectTileK(groups), kWarpCount, /*stages=*/1, /*split_k=*/1,
      /*warp_partitions=*/1, /*chunks_per_stage=*/1, /*weight_stages=*/0,
      /*min_tile_m=*/0,
      /*min_blocks_per_sm=*/0, /*split_k_rows=*/0, /*split_k_blocks=*/0);
}

void emitGemv(FusionKernelBuilder &kernels) {
  const SmallVector<EpilogueGroup> groups =
      getEpilogueGroups(kernels.getFusion());
  const auto config = kernels.getConfig<graph::GemvConfigAttr>();
  const TileShape tile{config.getTileM(), 1, config.getSplitK()};
  kernels.addKernel(
      stringifyRoute(graph::Route::MetalGemv), tile.splitK * kWarpSize,
      [&](Kernel &kernel) {
        kernel.setGrid(tile.getBlockCount(groups),
                       RowOrder(groups[0].matmuls[0]).getTileCount(tile.tileM));
        Val memory = kernel.allocateShared(4 * config.getTileK() * tile.tileM *
                                           tile.splitK);
        MatMulBlockTile::forEach(
            kernel, groups, tile, kernel.getBlockId(0), kernel.getBlockId(1),
            kernel.allocateShared(tile.getSharedBytes(groups)),
            [&](MatMulBlockTile &block) {
              GemvEmitter(kernel, block, config.getTileK(), tile, memory)
                  .emit();
            });
      });
}

void emitGemm(FusionKernelBuilder &kernels) {
  const SmallVector<EpilogueGroup> groups =
      getEpilogueGroups(kernels.getFusion());
  const auto config = kernels.getConfig<graph::GemmConfigAttr>();
  // Each warp has one panel.
  const TileShape tile{config.getTileM(), config.getWarps()};
  kernels.addKernel(
      stringifyRoute(graph::Route::MetalGemm), config.getWarps() * kWarpSize,
      [&](Kernel &kernel) {
        // Blocks that read the same weights are adjacent, so the weights leave
        // DRAM once.
        kernel.setGrid(RowOrder(groups[0].matmuls[0]).getTileCount(tile.tileM),
                       tile.getBlockCount(groups));
        Val memory = kernel.allocateShared(std::max(
            GemmEmitter::getChunkBytes(tile), tile.getSharedBytes(groups)));
        MatMulBlockTile::forEach(
            kernel, groups, tile, kernel.getBlockId(1), kernel.getBlockId(0),
            memory, [&](MatMulBlockTile &block) {
              GemmEmitter(kernel, block, config.getTileK(), tile, memory)
                  .emit();
            });
      });
}

} // namespace rlx::metal
