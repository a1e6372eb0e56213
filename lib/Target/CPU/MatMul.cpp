// Matmuls with a weight in panels. A block accumulates one vector for each of
// its panels and rows in scratch memory, and then runs the epilogue on them.
//
// GEMV: a block streams 4 panels side by side, and unpacks in registers.
//
// GEMM: take Q8_0, [256, 2048] times [2048, 8192], on AVX2. A block has 4
// panels and 132 rows. It unpacks 512 columns of one panel (17 KiB, which stay
// in L1), and multiplies the rows by them 6 at a time. Those columns of the
// activations (132 KiB) then come from L2 for the other three panels.
//
// Both add the same numbers in the same order, so their results are identical.

#include "lib/Codegen/Matmul/EpilogueGroup.h"
#include "lib/Target/CPU/Emitters.h"
#include "lib/Target/CPU/ImplicitGemm.h"
#include "lib/Target/CPU/MicroKernel.h"
#include "lib/Target/CPU/Subroutines.h"

#include "runtime/Support/Error.h"

#include "llvm/ADT/SetVector.h"

using namespace rlx::codegen;
using namespace rlx::graph;

namespace rlx::cpu {
namespace {

llvm::SetVector<const Encoding *>
getEncodings(llvm::ArrayRef<EpilogueGroup> groups) {
  llvm::SetVector<const Encoding *> encodings;
  for (const EpilogueGroup &group : groups)
    for (WeightMatMul matmul : group.matmuls)
      encodings.insert(getPanelLayout(matmul).encoding);
  return encodings;
}

class MatMulEmitter {
public:
  MatMulEmitter(FusionKernelBuilder &kernels, Kernel &kernel, const Isa &isa)
      : kernel(kernel), isa(isa),
        config(kernels.getConfig<CpuMatMulConfigAttr>()),
        groups(getEpilogueGroups(kernels.getFusion())),
        order(groups.front().matmuls.front()),
        isGemv(order.getMaxRowCount() == 1), packed(order.input),
        implicitGemm(groups.front().matmuls.front().getRoute() ==
                             Route::CpuImplicitGemm
                         ? ImplicitGemmInput::match(order.input)
                         : std::nullopt),
        panelsPerBlock(config.getTileN() / kPanelRows),
        tileM(config.getTileM()),
        rowTile(kernel, order, kernel.getBlockId(1), tileM) {
    size_t maxMatMulCount = 0;
    for (const EpilogueGroup &group : groups) {
      groupBlockCounts.push_back(
          ceilDiv(group.getColumnCount(), kLanes * panelsPerBlock));
      maxMatMulCount = std::max(maxMatMulCount, group.matmuls.size());
    }
    kernel.setGrid(llvm::sum_of(groupBlockCounts), order.getTileCount(tileM));
    if (!implicitGemm)
      rows = kernel.getOperand(order.input) +
             extendToI64(rowTile.firstRow) * packed.getRowBytes();
    accumulators = kernel.allocateShared(maxMatMulCount * panelsPerBlock *
                                         tileM * kVectorBytes);
    if (!isGemv && !implicitGemm)
      unpacked = kernel.allocateShared(kUnpackedBytes);
  }

  void emit() {
    rowTile.emitIfUsed([&] {
      multiplyAll();
      emitRangeSwitch(
          kernel.getBlockId(0), groupBlockCounts,
          [&](size_t group, Val block) { emitEpilogue(groups[group], block); });
    });
  }

private:
  /// Leaves space in an L1 of 32 KiB for the activations and accumulators.
  static constexpr int kUnpackedBytes = 20 << 10;

  static int64_t getEntry(mlir::DenseI64ArrayAttr list, size_t encodingIndex) {
    if (!list || encodingIndex >= static_cast<size_t>(list.size()))
      fail(
          "this cpu_matmul_config needs a list entry for each weight encoding");
    return list[encodingIndex];
  }

  Val getAccumulatorAddress(Val matmulIndex, Val panel, Val rowIndex) const {
    return accumulators +
           ((matmulIndex * panelsPerBlock + panel) * tileM + rowIndex) *
               kVectorBytes;
  }

  /// Selects at run time `getValue`'s result for this block's epilogue group.
  /// `getValue` also receives the block's index in the group.
  Val selectByGroup(
      llvm::function_ref<Val(const EpilogueGroup &, Val)> getValue) const {
    Val result, block = kernel.getBlockId(0);
    for (auto [group, blockCount] : llvm::zip(groups, groupBlockCounts)) {
      Val value = getValue(group, block);
      result = result ? select(block >= 0, value, result) : value;
      block = block - blockCount;
    }
    return result;
  }

  Val selectByMatMul(Val index,
                     llvm::function_ref<Val(WeightMatMul)> getValue) const {
    return selectByGroup([&](const EpilogueGroup &group, Val) {
      Val result;
      for (auto [position, matmul] : llvm::enumerate(group.matmuls))
        result = result
                     ? select(equal(index, position), getValue(matmul), result)
                     : getValue(matmul);
      return result;
    });
  }

  /// Matmuls with the same encoding share their code, whatever their group.
  void multiplyAll() {
    const llvm::SetVector<const Encoding *> encodings = getEncodings(groups);
    Val first =
        selectByGroup([](auto &, Val block) { return block; }) * panelsPerBlock;
    Val totalPanelCount = selectByGroup([](const EpilogueGroup &group, Val) {
      return ceilDiv(group.getColumnCount(), kLanes);
    });
    Val panelCount = min(totalPanelCount - first, panelsPerBlock);
    Val matmulCount = selectByGroup(
        [](const EpilogueGroup &group, Val) { return group.matmuls.size(); });

    emitRepeat(matmulCount, [&](Val matmulIndex) {
      Val weight = selectByMatMul(matmulIndex, [&](WeightMatMul op) {
        return kernel.getOperand(op.getWeight());
      });
      Val type = selectByMatMul(matmulIndex, [](WeightMatMul op) {
        return getPanelLayout(op).encoding->ggufType;
      });
      for (auto [index, encoding] : llvm::enumerate(encodings))
        emitIf(equal(type, encoding->ggufType), [&] {
          PanelLayout layout{encoding, 0, order.getK()};
          Val start =
              weight + extendToI64(rowTile.expert * totalPanelCount + first) *
                           layout.getPanelBytes();
          if (isGemv)
            emitGemv(layout, start, panelCount, matmulIndex,
                     getEntry(config.getPrefetchBytes(), index));
          else if (implicitGemm)
            emitImplicitGemm(layout, start, panelCount, matmulIndex);
          else
            emitGemm(layout, start, panelCount, matmulIndex,
                     getEntry(config.getRegisterRows(), index));
        });
    });
  }

  /// The addresses `offset` bytes into each of the block's panels, or past
  /// their end in the next block's.
  PrefetchStreams getPrefetchStreams(const PanelLayout &layout, Val start,
                                     Val offset) const {
    return {start + offset +
                select(offset < layout.getPanelBytes(), 0,
                       (panelsPerBlock - 1) * layout.getPanelBytes()),
            layout.getPanelBytes(), panelsPerBlock};
  }

  void emitGemv(const PanelLayout &layout, Val start, Val panelCount,
                Val matmulIndex, int64_t prefetchDistance) {
    MicroKernel microKernel(*layout.encoding, packed.format, isa);

    const int64_t bytes = layout.getTileBytes();

    Val accumulators = getAccumulatorAddress(matmulIndex, 0, 0);
    for (int panel = 0; panel < panelsPerBlock; ++panel)
      store(constant(f32(kLanes), 0), accumulators + panel * kVectorBytes);
    emitSubroutine([&] {
      emitRepeat(layout.getTileCount(), [&](Val index) {
        Val column = index * bytes;
        emitRepeat(panelCount, [&](Val panel) {
          TileSource source{
              start + column + panel * layout.getPanelBytes(), false,
              getPrefetchStreams(layout, start,
                                 column + prefetchDistance +
                                     panel * (bytes / panelsPerBlock))};
          microKernel.multiply(source,
                               rows + index * packed.format.getBlockBytes(),
                               accumulators + panel * kVectorBytes);
        });
      });
    });
  }

  void emitImplicitGemm(const PanelLayout &layout, Val start, Val panelCount,
                        Val matmulIndex) {
    // With a small K, the cache miss of storing a result takes as long as
    // computing it.
    Val rowBytes = selectByGroup([](const EpilogueGroup &group, Val) {
      return 4 * group.getColumnCount();
    });
    Val results = selectByGroup([&](const EpilogueGroup &group, Val block) {
                    return kernel.getResult(group.results.front()) +
                           block * (panelsPerBlock * kVectorBytes);
                  }) +
                  extendToI64(rowTile.firstRow) * rowBytes;
    emitRepeat(panelCount, [&](Val panel) {
      Val stored = start + extendToI64(panel) * layout.getPanelBytes();
      Val vectors = results + panel * kVectorBytes;
      implicitGemm->multiply(
          kernel, isa, rowTile.firstRow, rowTile.rowCount, stored,
          stored + layout.getPanelBytes(),
          getAccumulatorAddress(matmulIndex, panel, 0), [&](Val row) {
            make<kernel::PrefetchOp>(vectors + extendToI64(row) * rowBytes);
          });
    });
  }

  void emitGemm(const PanelLayout &layout, Val start, Val panelCount,
                Val matmulIndex, int registerRows) {
    MicroKernel microKernel(*layout.encoding, packed.format, isa);
    int64_t chunk = llvm::bit_floor<unsigned>(kUnpackedBytes /
                                              microKernel.getUnpackedBytes());
    emitRepeat(panelCount, [&](Val panel) {
      emitRepeat(getPaddedRowCount(), [&](Val rowIndex) {
        store(constant(f32(kLanes), 0),
              getAccumulatorAddress(matmulIndex, panel, rowIndex));
      });
    });
    emitFor(0, layout.getTileCount(), chunk, {}, [&](Val first) {
      Val count = min(layout.getTileCount() - first, chunk);
      Val column = start + first * layout.getTileBytes();
      emitRepeat(panelCount, [&](Val panel) {
        Val stored = column + panel * layout.getPanelBytes();
        // Each panel's iteration prefetches a part of the next columns of all
        // panels.
        const int64_t bytes = layout.getTileBytes();
        Val next =
            (first + count) * bytes + panel * (chunk * bytes / panelsPerBlock);
        auto prefetch = [&](Val piece, int size) {
          getPrefetchStreams(layout, start,
                             next + piece * (size / panelsPerBlock))
              .prefetch(size);
        };
        Val inputs = rows + first * packed.format.getBlockBytes();
        Val targets = getAccumulatorAddress(matmulIndex, panel, 0);
        // An f32 tile needs no unpacking.
        if (layout.encoding->element == Element::F32)
          return multiplyRows(microKernel, registerRows, stored, count, inputs,
                              targets, 2,
                              [&](Val piece) { prefetch(piece, bytes / 2); });
        // With few rows, unpacking takes as long as multiplying, so each
        // prefetches half of the next columns.
        emitSubroutine([&] {
          emitRepeat(count, [&](Val index) {
            prefetch(index, bytes / 2);
            microKernel.unpack(stored + index * bytes,
                               unpacked +
                                   index * microKernel.getUnpackedBytes());
          });
        });
        multiplyRows(microKernel, registerRows, unpacked, count, inputs,
                     targets, 1,
                     [&](Val piece) { prefetch(count + piece, bytes / 2); });
      });
    });
  }

  Val getPaddedRowCount() const {
    int smallTileM = getMinTileM(isa);
    return (rowTile.rowCount + (smallTileM - 1)) / smallTileM * smallTileM;
  }

  /// Multiplies `count` unpacked tiles by each row's blocks from `inputs` on.
  /// The first `prefetchPassCount` passes call `prefetch` before each tile,
  /// with the number of earlier calls.
  void multiplyRows(const MicroKernel &microKernel, int largeTileM, Val vectors,
                    Val count, Val inputs, Val targets, int prefetchPassCount,
                    llvm::function_ref<void(Val)> prefetch) {
    auto emitRowLoop = [&](Val begin, Val end, int width) {
      emitFor(begin, end, width, {}, [&](Val rowIndex) {
        auto getTile = [&](Val index) {
          emitIf(rowIndex < prefetchPassCount * width,
                 [&] { prefetch(rowIndex / width * count + index); });
          return TileSource{vectors + index * microKernel.getUnpackedBytes(),
                            true};
        };
        Val row = inputs + rowIndex * packed.getRowBytes();
        Vals starts;
        for (int position = 0; position < width; ++position)
          starts.push_back(row + position * packed.getRowBytes());
        microKernel.multiply(count, getTile, starts,
                             targets + rowIndex * kVectorBytes);
      });
    };
    int smallTileM = getMinTileM(isa);

    Val padded = getPaddedRowCount(),
        largeTileEnd = padded / largeTileM * largeTileM;
    emitSubroutine([&] {
      Val mediumTileEnd = largeTileEnd;
      // So few float accumulators would be bound by FMA latency, so one large
      // tile and one small become two of medium size.
      if (packed.format.isFloat() && largeTileM == 3 * smallTileM) {
        largeTileEnd = select(equal(padded - largeTileEnd, smallTileM),
                              max(largeTileEnd - largeTileM, 0), largeTileEnd);
        mediumTileEnd = padded - (padded - largeTileEnd) % (2 * smallTileM);
      }
      emitRowLoop(0, largeTileEnd, largeTileM);
      if (mediumTileEnd != largeTileEnd)
        emitRowLoop(largeTileEnd, mediumTileEnd, 2 * smallTileM);
      emitRowLoop(mediumTileEnd, padded, smallTileM);
    });
  }

  void emitEpilogue(const EpilogueGroup &group, Val block) {
    int width = getVectorWidth(group.getColumnCount(), kLanes);
    Val first = block * (kLanes * panelsPerBlock);
    Val columnCount =
        min(group.getColumnCount() - first, kLanes * panelsPerBlock);
    emitRepeat(rowTile.rowCount, [&](Val rowIndex) {
      RowOrigin origin =
          rowTile.getResultOrigin(rowIndex, group.getColumnCount());
      Val scale = 1.0;
      if (packed.format.hasRowScale())
        scale = load(f32(), rows + rowIndex * packed.getRowBytes() +
                                packed.getRowScaleOffset());
      emitFor(0, columnCount, width, {}, [&](Val column) {
        Vals values;
        for (size_t matmulIndex = 0; matmulIndex < group.matmuls.size();
             ++matmulIndex)
          values.push_back(
              load(f32(width), getAccumulatorAddress(
                                   matmulIndex, column / kLanes, rowIndex) +
                                   4 * (column % kLanes)) *
              scale);
        codegen::Elemental elemental(kernel);
        emitGroupEpilogue(elemental, group,
                          {origin.row, origin.column + first + column, width},
                          values);
      });
    });
  }

  Kernel &kernel;
  const Isa &isa;
  CpuMatMulConfigAttr config;
  llvm::SmallVector<EpilogueGroup> groups;
  RowOrder order;
  bool isGemv;
  PackedMatrix packed;
  std::optional<ImplicitGemmInput> implicitGemm;
  int64_t panelsPerBlock, tileM;
  RowTile rowTile;
  llvm::SmallVector<int64_t> groupBlockCounts;
  Val rows, accumulators, unpacked;
};

} // namespace

CpuMatMulConfigAttr selectMatMulConfig(FusionOp fusion, const Isa &isa,
                                       const Tuning &tuning) {
  WeightMatMul first = getFirstOp<WeightMatMul>(fusion);
  const RowOrder order(first);
  const bool isGemv = order.getMaxRowCount() == 1,
             isImplicit = first.getRoute() == Route::CpuImplicitGemm;
  const int64_t tileM =
      isGemv || order.assignments
          ? order.getMaxRowCount()
          : roundUp(tuning.get(TuningKey::CpuTileM, 132),
                    isImplicit ? ImplicitGemmInput::getTileM(isa)
                               : getMinTileM(isa));
  llvm::SmallVector<int64_t> registerRows, prefetchBytes;
  for (const Encoding *encoding : getEncodings(getEpilogueGroups(fusion)))
    if (isGemv)
      // A tile's scales may be at its end, so less than a tile ahead is too
      // late.
      prefetchBytes.push_back(
          tuning.get(TuningKey::CpuPrefetchBytes,
                     roundUp(kPanelRows * encoding->blockBytes, 512)));
    else if (!isImplicit)
      registerRows.push_back(roundUp(
          tuning.get(TuningKey::CpuRegisterRows,
                     MicroKernel(*encoding, getInputFormat(order.input), isa)
                         .getMaxRowCount()),
          getMinTileM(isa)));
  auto toAttribute = [&](llvm::ArrayRef<int64_t> list) {
    return list.empty()
               ? nullptr
               : mlir::DenseI64ArrayAttr::get(fusion.getContext(), list);
  };
  return CpuMatMulConfigAttr::get(
      fusion.getContext(), tileM,
      tuning.get(TuningKey::CpuPanels, 4) * kPanelRows,
      toAttribute(registerRows), toAttribute(prefetchBytes));
}

void emitMatMul(FusionKernelBuilder &kernels, const Isa &isa) {
  kernels.addKernel(
      stringifyRoute(*kernels.getFirstOp<WeightMatMul>().getRoute()), 1,
      [&](Kernel &kernel) { MatMulEmitter(kernels, kernel, isa).emit(); });
}

} // namespace rlx::cpu
