#include "lib/Target/CUDA/Gemv/WarpGemv.h"

#include "lib/Codegen/Builder/Math.h"
#include "lib/Codegen/Elemental/Norms.h"
#include "lib/Codegen/Matmul/EpilogueGroup.h"
#include "lib/Codegen/Quant/Dequantize.h"
#include "lib/Target/CUDA/ActivationLayout.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace rlx::codegen;
using namespace rlx::codegen::gpu;

namespace rlx::cuda {
namespace {

using kernel::MmaType;

/// Reads f32 rows, and leaves each row's accumulators spread over the lanes
/// of a group.
class UnpackedWarpGemv : public WarpGemv {
public:
  UnpackedWarpGemv(Kernel &kernel, graph::WeightMatMul matmul,
                   const RowTile &tile)
      : elemental(kernel), input(getUnscaled(matmul.getInput())),
        inverseRms(findDeferredScale(matmul.getInput())),
        shape(getWarpTile(matmul)) {
    for (int row = 0; row < shape.tileM; ++row)
      rows.push_back(
          tile.getInputOrigin(row ? min(row, tile.rowCount - 1) : 0));
    if (inverseRms)
      sumsOfSquares.assign(shape.tileM, 0.0);
  }

  Vals createAccumulators() const override {
    return Vals(2 * shape.tileM, 0.0);
  }

  void storeAccumulators(const Vals &accumulators,
                         function_ref<void(Val, Val)> write) override {
    for (int row = 0; row < shape.tileM; ++row) {
      Val pair = concat({reduceLanes(accumulators[2 * row], add, 4),
                         reduceLanes(accumulators[2 * row + 1], add, 4)});
      emitIf(equal(thread.indexInGroup, 0), [&] { write(row, pair); });
    }
  }

protected:
  Val loadVec4(int row, Val column, Val assignment) {
    int64_t size = graph::getShape(input).back();
    Val start = rows[row].column + assignment * size, end = start + size;
    Index index{rows[row].row, start + column, 4};
    if (inverseRms) {
      Val x = elemental.computeOrZero(inverseRms.getInput(), index, end, size);
      for (int element = 0; element < 4; ++element)
        sumsOfSquares[row] = fma(x[element], x[element], sumsOfSquares[row]);
    }
    return elemental.computeOrZero(input, index, end, size);
  }

  Elemental elemental;
  Value input;
  graph::InverseRmsOp inverseRms;
  WarpTile shape;
  std::vector<RowOrigin> rows;
  Thread thread;
};

/// The warp quantises its 256 activations in groups of 32. Lanes 4g to 4g + 3
/// take group g, which becomes column g of an int8 MMA's B operand. Each MMA
/// multiplies one group of weights with all but two columns masked, so that
/// lane t ends with the integer sums of quarter t, whose scales it holds.
class Int8WarpGemv : public UnpackedWarpGemv {
public:
  using UnpackedWarpGemv::UnpackedWarpGemv;

  Vals loadActivations(Val index, Val assignment) override {
    Val column =
        index * shape.tileK + (32 * thread.groupId + 4 * thread.indexInGroup);
    return {loadVec4(0, column, assignment),
            loadVec4(0, column + 16, assignment)};
  }

  Vals prepareActivations(const Vals &x) override {
    // Unlike `max`, this propagates a NaN to the scale, since int8 cannot hold
    // one.
    auto maximum = [](Val a, Val b) -> Val {
      return make<arith::MaximumFOp>(a, b).getResult();
    };
    Val maxMagnitude =
        reduceLanes(reduce(maximum(abs(x[0]), abs(x[1])), maximum), maximum, 4);
    Val inverse = 127.0 * reciprocal(max(maxMagnitude, 1e-30));
    Vals quantized;
    for (Val vec4 : x) {
      Val bits = bitcast(fma(vec4, inverse, kRoundingBias), i32(4));
      quantized.push_back(permute(permute(bits[0], bits[1], 0x40),
                                  permute(bits[2], bits[3], 0x40), 0x5410));
    }
    Val activationScale = maxMagnitude * (1.0 / 127);
    auto sumValues = [&](ArrayRef<Val> b) {
      return mma(MmaType::S8, Vals(2 * b.size(), 0x01010101), b,
                 constant(i32(4), 0));
    };
    return {concat(quantized),
            concat({shuffle(activationScale, 8 * thread.indexInGroup),
                    shuffle(activationScale, 8 * thread.indexInGroup + 4)}),
            sumValues(quantized), sumValues(quantized[0]),
            sumValues(quantized[1])};
  }

  void multiply(const Vals &x, MutableArrayRef<WeightFragment> fragments,
                MutableArrayRef<Vals> accumulators) override {
    for (auto [fragment, accumulator] : llvm::zip(fragments, accumulators))
      for (int group = 0; group < 64 / getMmaGroupSize(fragment); ++group)
        addGroup(fragment, group, x, accumulator);
  }

private:
  /// The results of `prepareActivations`. The sums are of 32 quantised values,
  /// and of each 16 of them.
  enum : uint8_t { kQuantized, kScales, kSums, kHalfSums };

  static int getMmaGroupSize(const WeightFragment &fragment) {
    return std::min(fragment.getGroupSize(), 32);
  }

  /// Adds the `group`-th group of each quarter.
  void addGroup(WeightFragment &fragment, int group, const Vals &x,
                Vals &accumulators) {
    const Encoding &encoding = fragment.encoding;
    int steps = getMmaGroupSize(fragment) / WeightFragment::kStepColumnCount;
    int first = group * steps, column = first / 2;
    Val dots = constant(i32(4), 0);
    unsigned shifts = 0;
    for (int quarter = 0; quarter < 4; ++quarter) {
      int step = 4 * quarter + first;
      // Shifting one sum back costs less than shifting every word of weights.
      int shift = std::min(fragment.getMaskOnlyShift(step),
                           fragment.getMaskOnlyShift(step + steps - 1));
      shifts |= shift << 8 * quarter;
      Vals a, b;
      for (int element = 0; element < steps; ++element) {
        for (int row : {0, 1})
          a.push_back(fragment.decodeValues(step + element, row, shift));
        b.push_back(select(equal(thread.groupId / 2, quarter),
                           x[kQuantized][first % 2 + element], 0));
      }
      dots =
          mma(encoding.codes.isSigned ? MmaType::S8 : MmaType::U8, a, b, dots);
    }
    Val shift = shifts == (shifts & 7) * 0x01010101
                    ? Val(shifts & 7)
                    : (shifts >> 8 * thread.indexInGroup) & 7;
    Val valueSum = x[steps == 2 ? kSums : kHalfSums + first % 2][column];
    for (int row : {0, 1}) {
      auto [scale, min] = fragment.getGroupScale(
          group * getMmaGroupSize(fragment) / fragment.getGroupSize(), row);
      Val value = scale * toFloat(shiftSigned(dots[2 * row + column], shift) -
                                  valueSum * encoding.zero);
      accumulators[row] = fma(min ? fma(min, -toFloat(valueSum), value) : value,
                              x[kScales][column], accumulators[row]);
    }
  }
};

/// Plain f32 arithmetic. The warp passes its activations through shared memory.
class FloatWarpGemv : public UnpackedWarpGemv {
public:
  FloatWarpGemv(Kernel &kernel, graph::WeightMatMul matmul, const RowTile &tile)
      : UnpackedWarpGemv(kernel, matmul, tile) {
    int bytes = 4 * shape.tileM * shape.tileK;
    memory =
        kernel.allocateShared(kernel.getThreadCount() / kWarpSize * bytes) +
        thread.warp * bytes;
  }

  Vals loadActivations(Val index, Val assignment) override {
    Vals vec4s;
    for (int row = 0; row < shape.tileM; ++row)
      for (int first = 0; first < shape.tileK; first += 4 * kWarpSize)
        vec4s.push_back(loadVec4(
            row, index * shape.tileK + 4 * thread.lane + first, assignment));
    return vec4s;
  }

  void multiply(const Vals &x, MutableArrayRef<WeightFragment> fragments,
                MutableArrayRef<Vals> accumulators) override {
    emitWarpBarrier();
    for (auto [position, vec4] : llvm::enumerate(x))
      store(vec4, memory + 16 * thread.lane + 16 * kWarpSize * position);
    emitWarpBarrier();
    for (auto [fragment, accumulator] : llvm::zip(fragments, accumulators)) {
      if (!fragment.encoding.isFloat()) {
        addDequantized(fragment, accumulator);
        continue;
      }
      int width = fragment.encoding.element == Element::F32 ? 1 : 2;
      for (int word = 0; word < shape.tileK / (4 * width); ++word)
        for (int row = 0; row < shape.tileM; ++row) {
          Val values =
              load(f32(width), memory + 4 * width * thread.indexInGroup +
                                   (16 * width * word + 4 * shape.tileK * row));
          for (int weightRow : {0, 1})
            for (int element = 0; element < width; ++element)
              accumulator[2 * row + weightRow] = fma(
                  extendToF32(fragment.encoding,
                              fragment.getFloatWords(word)[weightRow], element),
                  values[element], accumulator[2 * row + weightRow]);
        }
    }
  }

private:
  void addDequantized(WeightFragment &fragment, Vals &accumulator) {
    fragment.prepareMmaOperands();
    for (int step = 0; step < shape.tileK / WeightFragment::kStepColumnCount;
         ++step) {
      Vals a = fragment.getMmaOperand(step);
      for (int row = 0; row < shape.tileM; ++row) {
        Val values = load(f32(4), memory + 16 * thread.indexInGroup +
                                      (64 * step + 4 * shape.tileK * row));
        for (int weightRow : {0, 1})
          for (int element = 0; element < 4; ++element)
            accumulator[2 * row + weightRow] =
                fma(extractHalf(a[element % 2 * 2 + weightRow], element / 2),
                    values[element], accumulator[2 * row + weightRow]);
      }
    }
  }

  static Val extendToF32(const Encoding &encoding, Val word, int half) {
    if (encoding.element == Element::F16)
      return extractHalf(word, half);
    if (encoding.element == Element::BF16)
      word = half ? word & 0xffff0000 : word << 16;
    return bitcast(word, f32());
  }

  Val memory;
};

/// Converts the weights to 16-bit floats, and multiplies them by two tiles of 8
/// packed rows on tensor cores.
class MmaWarpGemv : public WarpGemv {
public:
  MmaWarpGemv(Kernel &kernel, graph::WeightMatMul matmul, const RowTile &tile)
      : layout(matmul.getInput()), shape(getWarpTile(matmul)),
        columnCount(getRowSize(matmul.getInput())),
        buffer(kernel.getOperand(matmul.getInput())) {
    // Lanes beyond the last row read it again, which costs no bandwidth.
    for (int first = 0; first < shape.tileM; first += layout.tileM)
      rows.push_back(tile.firstRow +
                     min(first + thread.groupId, tile.rowCount - 1));
  }

  Vals createAccumulators() const override {
    return Vals(getTileCount(), constant(f32(4), 0));
  }
  Vals loadActivations(Val index, Val) override { return {index}; }

  void multiply(const Vals &index, MutableArrayRef<WeightFragment> fragments,
                MutableArrayRef<Vals> accumulators) override {
    emitIf(
        index[0] < ceilDiv(columnCount, shape.tileK),
        collectIterArgs(accumulators), [&] {
          std::vector<Vals> chunks(shape.tileK / layout.getChunkColumnCount());
          for (auto [chunk, b] : llvm::enumerate(chunks))
            for (Val row : rows)
              b.push_back(
                  load(i32(4), layout.getWordAddress(buffer, row,
                                                     index[0] * shape.tileK) +
                                   16 * thread.indexInGroup +
                                   chunk * layout.getChunkBytes()));
          for (WeightFragment &fragment : fragments)
            fragment.prepareMmaOperands();
          for (int step = 0;
               step < shape.tileK / WeightFragment::kStepColumnCount; ++step)
            for (auto [fragment, accumulator] :
                 llvm::zip(fragments, accumulators)) {
              Vals a = fragment.getMmaOperand(step);
              for (auto [b, c] : llvm::zip(chunks[step / 2], accumulator))
                c = mma(layout.getMmaType(), a, slice(b, step % 2 * 2, 2), c);
            }
        });
  }

  void storeAccumulators(const Vals &accumulators,
                         function_ref<void(Val, Val)> write) override {
    for (auto [tile, c] : llvm::enumerate(accumulators))
      for (int odd : {0, 1})
        write(2 * thread.indexInGroup + (8 * tile + odd),
              concat({c[odd], c[2 + odd]}));
  }

private:
  int getTileCount() const { return shape.tileM / layout.tileM; }
  static IterArgs collectIterArgs(MutableArrayRef<Vals> accumulators) {
    IterArgs iterArgs;
    for (Vals &accumulator : accumulators)
      iterArgs.add(accumulator);
    return iterArgs;
  }

  ActivationLayout layout;
  WarpTile shape;
  int64_t columnCount;
  Val buffer;
  Thread thread;
  /// This lane's row of each tile.
  Vals rows;
};

} // namespace

WarpTile getWarpTile(graph::WeightMatMul matmul) {
  auto limitRows = [&](int64_t maxRowCount) -> int {
    return std::min(RowOrder(matmul).getMaxRowCount(), maxRowCount);
  };
  switch (*matmul.getRoute()) {
  case graph::Route::CudaGemvInt8:
    return {1, 256};
  case graph::Route::CudaGemvFloat:
    return {limitRows(8), 128};
  case graph::Route::CudaSmallGemm:
    return {16, getPanelLayout(matmul).encoding->isFloat() ? 128 : 256};
  default:
    return {limitRows(4), 256};
  }
}

std::unique_ptr<WarpGemv> WarpGemv::create(Kernel &kernel,
                                           graph::WeightMatMul matmul,
                                           const RowTile &tile) {
  if (matmul.getRoute() == graph::Route::CudaGemvInt8)
    return std::make_unique<Int8WarpGemv>(kernel, matmul, tile);
  if (matmul.getRoute() != graph::Route::CudaSmallGemm)
    return std::make_unique<FloatWarpGemv>(kernel, matmul, tile);
  return std::make_unique<MmaWarpGemv>(kernel, matmul, tile);
}

} // namespace rlx::cuda
