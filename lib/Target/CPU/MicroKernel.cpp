#include "lib/Target/CPU/MicroKernel.h"

#include "lib/Codegen/Quant/Dequantize.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace rlx::codegen;
using rlx::kernel::Dot;

namespace rlx::cpu {
namespace {

/// Tiles are multiples of 16 bytes.
constexpr int kTileAlignment = 16;
/// Bounds the size of an unrolled loop body.
constexpr int kMaxGroupVectorCount = 16;

Val dot(Dot kind, Val weights, Val inputs, Val sums) {
  return make<kernel::DotOp>(kind, weights, splat(inputs, kLanes),
                             splat(sums, kLanes))
      .getResult();
}

Val loadWordVector(Val tile, int offset) {
  return load(i32(kLanes), tile + offset * kPanelRows, kTileAlignment);
}

Val decodeWordVector(Val tile, const PackedIntegers &integers,
                     const Vec4Fields &vec4, int added = 0) {
  return decodeVec4(
      integers, vec4, [&](int offset) { return loadWordVector(tile, offset); },
      added);
}

Dot selectDotKind(const Encoding &encoding, const ActivationFormat &format,
                  const Isa &isa) {
  if (format.hasRowScale())
    return Dot::I16;
  // The sum of two products of such values would overflow 16 bits.
  bool isWide = format.hasBlockScale() && encoding.codes.getMaxValue() > 127;
  return isa.byteDot == Dot::U8Pairs && isWide ? Dot::S8 : isa.byteDot;
}

Val getDecodedWord(TileSource &source, const PackedIntegers &integers,
                   int index) {
  const Vec4Fields &vec4 = integers.vec4s[index / 4];
  Val &word = source.decodedWords[&vec4];
  if (!word)
    word = decodeWordVector(source.address, integers, vec4);
  return word;
}

/// Two integers of one word, times `factor`, in the halves of each lane.
Val decodePair(TileSource &source, const PackedIntegers &integers, int low,
               int high, int factor = 1) {
  llvm::SmallVector<int64_t> order;
  for (int word = 0; word < kVectorBytes; word += 4)
    for (int index : {low, low, high, high})
      order.push_back(word + index % 4);
  Val bytes = bitcast(getDecodedWord(source, integers, low),
                      getIntType(8, kVectorBytes));
  Val halves =
      bitcast(make<mlir::vector::ShuffleOp>(bytes, bytes, order).getResult(),
              getIntType(16, 2 * kLanes));
  halves = integers.isSigned ? shiftSigned(halves, 8) : halves >> 8;
  return bitcast(halves * factor, i32(kLanes));
}

Val loadBlockScale(Val tile, const Encoding &encoding, int offset) {
  if (encoding.hasE8m0Scale())
    return decodeE8m0(zeroExtend(
        load(getIntType(8, kLanes), tile + offset * kPanelRows), 32));
  if (getUnitBytes(encoding, offset) == 4)
    return extractHalf(loadWordVector(tile, offset & ~3), offset % 4 / 2);
  return toFloat(load(f16(kLanes), tile + offset * kPanelRows));
}

/// The f32 scale and offset that dequantise the values of a group.
std::pair<Val, Val> decodeGroupScale(TileSource &source,
                                     const Encoding &encoding, int group) {
  auto &[scale, offset] = source.groupScales[group];
  auto decodeInteger = [&](const PackedIntegers &integers) {
    return toFloat(extractByte(getDecodedWord(source, integers, group),
                               group % 4, integers.isSigned));
  };
  if (!scale) {
    scale = loadBlockScale(source.address, encoding, encoding.d);
    if (!encoding.scales.empty())
      scale *= decodeInteger(encoding.scales);
    offset = scale * -encoding.zero;
    if (encoding.dMin)
      offset =
          fma(loadBlockScale(source.address, encoding, *encoding.dMin),
              encoding.mins.empty() ? Val(1.0) : -decodeInteger(encoding.mins),
              offset);
  }
  return {scale, offset};
}

/// Every `step`-th value from `first` on, with each 8 in the order 0, 1, 4, 5,
/// 2, 3, 6, 7. AVX2 deinterleaves pairs into that order with one instruction.
Val deinterleave(Val values, int first = 0, int step = 1) {
  llvm::SmallVector<int64_t> order;
  for (int lane = 0; lane < kLanes; ++lane)
    order.push_back(first +
                    step * ((lane & 9) | (lane & 2) << 1 | (lane & 4) >> 1));
  return make<mlir::vector::ShuffleOp>(values, values, order).getResult();
}

/// Permutes accumulators into the lane order of `loadFloatColumn`, or back.
Val matchLaneOrder(const Encoding &encoding, Val sums) {
  return encoding.element == Element::F16 ? deinterleave(sums) : sums;
}

/// Columns must be requested in order.
Val loadFloatColumn(TileSource &source, Element element, int column) {
  if (element == Element::F32)
    return bitcast(loadWordVector(source.address, 4 * column), f32(kLanes));
  Val &word = source.halves;
  if (column % 2 == 0)
    word = loadWordVector(source.address, 2 * column);
  if (element == Element::F16)
    return deinterleave(toFloat(bitcast(word, f16(2 * kLanes))), column % 2, 2);
  return bitcast(column % 2 ? word & 0xffff0000 : word << 16, f32(kLanes));
}

/// The vector at `position` if they are ordered by their source word. A base-3
/// digit shares work with the previous one, which is then still in a register.
int orderBySourceWord(const PackedIntegers &codes, Val position) {
  auto vectorCount = llvm::to_vector(llvm::seq<int>(codes.vec4s.size()));
  std::ranges::sort(vectorCount, {}, [&](int vectorIndex) {
    return std::pair(codes.vec4s[vectorIndex][0].offset, vectorIndex);
  });
  return vectorCount[*mlir::getConstantIntValue(mlir::Value(position))];
}

/// Only unpacked vectors can be indexed at run time, so a stored tile is
/// unrolled.
void emitLoopOrUnroll(const TileSource &source, int count, Vals &iterArgs,
                      llvm::function_ref<void(Val)> body) {
  if (source.isUnpacked && count > 1)
    return emitFor(0, count, 1, {iterArgs}, body);
  for (int index = 0; index < count; ++index)
    body(index);
}

} // namespace

MicroKernel::MicroKernel(const Encoding &encoding, ActivationFormat format,
                         const Isa &isa)
    : encoding(encoding), isa(isa), format(format),
      dotKind(selectDotKind(encoding, format, isa)),
      zero(dotKind == Dot::S8 || format.isFloat()          ? 0
           : dotKind == Dot::U8 && encoding.codes.isSigned ? 128
                                                           : encoding.zero) {
  assert(format.blockSize == encoding.blockSize);
  assert(!format.hasRowScale() || (zero == 0 && !encoding.dMin));
  vectorsPerGroup = std::min(encoding.getGroupSize() * format.valueBytes / 4,
                             kMaxGroupVectorCount);
  firstScaleVector = format.getScaleOffset() / 4;
  firstZeroVector = firstScaleVector + encoding.scales.size();
  firstMinVector = firstZeroVector + (zero ? encoding.scales.size() / 2 : 0);
  firstBlockScaleVector = firstMinVector + encoding.mins.size() / 2;
  vectorCount = format.isFloat()
                    ? firstScaleVector
                    : firstBlockScaleVector + (encoding.dMin ? 2 : 1);
}

int MicroKernel::getMaxRowCount() const {
  // The accumulators of a group and of the block are live at the same time.
  bool hasTwoLevels = (format.hasBlockScale() && isa.byteDot == Dot::U8Pairs) ||
                      !encoding.scales.empty();
  return hasTwoLevels && isa.registerLanes < kLanes
             ? isa.accumulatorCount * 2 / 3
             : isa.accumulatorCount;
}

Val MicroKernel::decodeValues(Val stored, int vectorIndex) const {
  Val vec4 =
      decodeWordVector(stored, encoding.codes,
                       encoding.codes.vec4s[vectorIndex / format.valueBytes],
                       zero - encoding.zero);
  if (dotKind != Dot::I16)
    return vec4;
  Val halves = bitcast(vec4, getIntType(16, 2 * kLanes));
  return bitcast(shiftSigned(vectorIndex % 2 ? halves : halves << 8, 8),
                 i32(kLanes));
}

Val MicroKernel::decode(TileSource &source, int vectorIndex) const {
  Val stored = source.address;
  auto decodePairAt = [&](const PackedIntegers &integers, int pair,
                          int factor) {
    return decodePair(source, integers, 2 * pair, 2 * pair + 1, factor);
  };
  if (encoding.isFloat())
    return loadFloatColumn(source, encoding.element, vectorIndex);
  if (format.isFloat()) {
    auto [scale, offset] = decodeGroupScale(
        source, encoding, vectorIndex / encoding.getGroupSize());
    Val quantized =
        extractByte(getDecodedWord(source, encoding.codes, vectorIndex),
                    vectorIndex % 4, encoding.codes.isSigned);
    return fma(toFloat(quantized), scale, offset);
  }
  if (vectorIndex < firstScaleVector)
    return decodeValues(stored, vectorIndex);
  if (vectorIndex < firstZeroVector) {
    int group = vectorIndex - firstScaleVector;
    if (dotKind == Dot::U8Pairs)
      return decodePair(source, encoding.scales, group, group);
    return extractByte(getDecodedWord(source, encoding.scales, group),
                       group % 4, encoding.scales.isSigned);
  }
  if (vectorIndex < firstMinVector)
    return decodePairAt(encoding.scales, vectorIndex - firstZeroVector, -zero);
  if (vectorIndex < firstBlockScaleVector)
    return decodePairAt(encoding.mins, vectorIndex - firstMinVector, 1);
  return vectorIndex == firstBlockScaleVector
             ? loadBlockScale(stored, encoding, encoding.d)
             : loadBlockScale(stored, encoding, *encoding.dMin) *
                   (encoding.mins.empty() ? 1.0 : -1.0);
}

void MicroKernel::unpack(Val stored, Val unpacked) const {
  TileSource source{stored, false};
  for (int vectorIndex = 0; vectorIndex < vectorCount; ++vectorIndex)
    store(decode(source, vectorIndex), unpacked + vectorIndex * kVectorBytes);
}

Val MicroKernel::getVector(TileSource &source, Val vectorIndex) const {
  if (source.isUnpacked)
    return load(i32(kLanes), source.address + vectorIndex * kVectorBytes);
  int index = *mlir::getConstantIntValue(mlir::Value(vectorIndex));
  // Prefetches in one burst would stall on each other.
  if (source.prefetchStreams && index < firstScaleVector)
    source.prefetchStreams->prefetch(encoding.blockBytes * kPanelRows, index,
                                     firstScaleVector);
  return decode(source, index);
}

void MicroKernel::addGroup(TileSource &source, const Vals &blocks, Val group,
                           Vals &sums) const {
  bool usesHalfWords = dotKind == Dot::U8Pairs;
  bool isScaled = !encoding.scales.empty();
  int span = vectorsPerGroup;
  if (usesHalfWords) {
    int maxPairSum = 2 * encoding.codes.getMaxValue() * format.getMaxValue();
    span = std::min<int>(span, llvm::bit_floor(32767U / maxPairSum));
  }
  for (int first = 0; first < vectorsPerGroup; first += span) {
    Vals parts = usesHalfWords || isScaled ? Vals(sums.size(), 0) : sums;
    for (int step = first; step < first + span; ++step) {
      Val vectorIndex = group * vectorsPerGroup + step;
      if (!source.isUnpacked && encoding.codes.vec4s[0][0].isTernary)
        vectorIndex = orderBySourceWord(encoding.codes, vectorIndex);
      Val codes = getVector(source, vectorIndex);
      for (auto [part, block] : llvm::zip(parts, blocks))
        part = dot(dotKind, codes, load(i32(), block + 4 * vectorIndex), part);
    }
    Val scale = 0x10001;
    if (isScaled)
      scale = getVector(source, firstScaleVector + group * vectorsPerGroup *
                                                       encoding.scales.size() /
                                                       firstScaleVector);
    for (auto [sum, part] : llvm::zip(sums, parts))
      sum = usesHalfWords ? dot(Dot::I16, part, scale, sum)
            : isScaled    ? sum + part * scale
                          : part;
  }
}

/// The sum over a block of scale * (weight - zero) * activation.
Vals MicroKernel::computeIntegerSums(TileSource &source,
                                     const Vals &blocks) const {
  Vals sums(blocks.size(), constant(i32(kLanes), 0));
  emitLoopOrUnroll(source, firstScaleVector / vectorsPerGroup, sums,
                   [&](Val group) { addGroup(source, blocks, group, sums); });
  if (zero == 0)
    return sums;
  // A single group's sum is the upper half of the sum tree's first word.
  int groupCount = encoding.scales.size();
  for (int pair = 0; pair < std::max(groupCount / 2, 1); ++pair) {
    Val factors = groupCount ? getVector(source, firstZeroVector + pair)
                             : constant(i32(kLanes), -zero * 0x10000);
    for (auto [sum, block] : llvm::zip(sums, blocks))
      sum = dot(Dot::I16, factors,
                load(i32(), block + format.getSumOffset(groupCount + 2 * pair)),
                sum);
  }
  return sums;
}

/// Float accumulators stay in registers. Integer matmuls need those for their
/// own.
Vals MicroKernel::loadAccumulators(size_t rowCount, Val accumulators) const {
  Vals registers;
  for (size_t row = 0; format.isFloat() && row < rowCount; ++row)
    registers.push_back(matchLaneOrder(
        encoding, load(f32(kLanes), accumulators + row * kVectorBytes)));
  return registers;
}

void MicroKernel::storeAccumulators(const Vals &registers,
                                    Val accumulators) const {
  for (auto [row, accumulator] : llvm::enumerate(registers))
    store(matchLaneOrder(encoding, accumulator),
          accumulators + row * kVectorBytes);
}

void MicroKernel::addTile(const TileSource &source, const Vals &blocks,
                          Vals &registers, Val accumulators) const {
  if (format.isFloat())
    addFloats(source, blocks, registers);
  else
    addQuantized(source, blocks, accumulators);
}

void MicroKernel::multiply(Val count,
                           llvm::function_ref<TileSource(Val)> getTile,
                           const Vals &rows, Val accumulators) const {
  Vals registers = loadAccumulators(rows.size(), accumulators);
  emitFor(0, count, 1, {registers}, [&](Val index) {
    Vals blocks;
    for (Val row : rows)
      blocks.push_back(row + index * format.getBlockBytes());
    addTile(getTile(index), blocks, registers, accumulators);
  });
  storeAccumulators(registers, accumulators);
}

void MicroKernel::multiply(const TileSource &source, Val block,
                           Val accumulators) const {
  Vals registers = loadAccumulators(1, accumulators);
  addTile(source, {block}, registers, accumulators);
  storeAccumulators(registers, accumulators);
}

void MicroKernel::addFloats(TileSource source, const Vals &blocks,
                            Vals &registers) const {
  constexpr int kUnrolled = 4;
  emitLoopOrUnroll(source, vectorCount / kUnrolled, registers, [&](Val group) {
    for (int step = 0; step < kUnrolled; ++step) {
      Val vectorIndex = group * kUnrolled + step;
      Val weights = bitcast(getVector(source, vectorIndex), f32(kLanes));
      for (auto [accumulator, block] : llvm::zip(registers, blocks))
        accumulator =
            fma(weights, load(f32(), block + 4 * vectorIndex), accumulator);
    }
  });
}

void MicroKernel::addQuantized(TileSource source, const Vals &blocks,
                               Val accumulators) const {
  auto readFloats = [&](Val vectorIndex) {
    return bitcast(getVector(source, vectorIndex), f32(kLanes));
  };
  auto getAccumulatorAddress = [&](size_t row) {
    return accumulators + row * kVectorBytes;
  };

  Vals integerSums = computeIntegerSums(source, blocks);
  Val d = readFloats(firstBlockScaleVector);
  for (const auto &[row, block, integerSum] :
       llvm::enumerate(blocks, integerSums)) {
    Val value = toFloat(integerSum), factor = d;
    if (format.hasBlockScale()) {
      value *= d;
      factor = load(f32(), block + format.getScaleOffset());
    }
    if (encoding.dMin) {
      const int groupCount = encoding.mins.size();
      Val minSum = 0;
      if (groupCount == 0)
        minSum = convert(load(getIntType(16), block + format.getSumOffset(1)),
                         i32());
      for (int pair = 0; pair < groupCount / 2; ++pair)
        minSum =
            dot(Dot::I16, getVector(source, firstMinVector + pair),
                load(i32(), block + format.getSumOffset(groupCount + 2 * pair)),
                minSum);
      value =
          fma(toFloat(minSum), readFloats(firstBlockScaleVector + 1), value);
    }
    store(fma(value, factor, load(f32(kLanes), getAccumulatorAddress(row))),
          getAccumulatorAddress(row));
  }
}

} // namespace rlx::cpu
