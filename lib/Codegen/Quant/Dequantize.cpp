#include "lib/Codegen/Quant/Dequantize.h"

using namespace mlir;

namespace rlx::codegen {
namespace {

/// The low byte of each half of a word.
constexpr uint32_t kEvenBytes = 0x00ff00ff;

/// Digit n of a fraction is what multiplying by 3^(n + 1) carries out of it,
/// less three times what 3^n does.
Val extractTernaryDigits(Val word, int digit) {
  int power = 1;
  for (int step = 0; step < digit; ++step)
    power *= 3;
  // No product exceeds 16 bits, and 16-bit vector multiplies are faster.
  const Type type = word.getType();
  const bool usesHalfWords = word.getWidth() > 1;
  const uint32_t low = usesHalfWords ? 0xff : kEvenBytes;
  if (usesHalfWords)
    word = bitcast(word, getIntType(16, 2 * word.getWidth()));
  auto getCarry = [&](int factor) {
    return ((word & low) * factor >> 8 & low) |
           ((word >> 8 & low) * factor & low << 8);
  };
  return bitcast(
      digit ? getCarry(3 * power) - getCarry(power) * 3 : getCarry(3), type);
}

/// Spreads four integers that are `stride` bits apart over four bytes.
Val spreadToBytes(Val word, const BitField &field) {
  const int stride = field.stride;
  Val bits = word >> field.from & ((1U << 4 * stride) - 1);
  bits =
      (bits | bits << (16 - 2 * stride)) & ((1U << 2 * stride) - 1) * 0x10001U;
  return bits | bits << (8 - stride);
}

/// The addressing of one row's block, in panels or in GGUF order.
struct Block {
  Val start;
  /// Null in GGUF order.
  Val rowInPanel;
  int alignment;

  Val getAddress(Val offset, int unit) const {
    return rowInPanel ? start + (offset * kPanelRows + rowInPanel * unit)
                      : start + offset;
  }
  Val loadWord(Val offset) const {
    return load(i32(), getAddress(offset, 4), rowInPanel ? 4 : alignment);
  }
  Val loadScale(const Encoding &encoding, int offset) const {
    if (encoding.hasE8m0Scale())
      return decodeE8m0(
          zeroExtend(load(getIntType(8), getAddress(offset, 1)), 32));
    int offsetInUnit = encoding.dMin ? offset % 4 : 0;
    return toFloat(load(f16(), getAddress(offset - offsetInUnit,
                                          getUnitBytes(encoding, offset)) +
                                   offsetInUnit));
  }

  /// Decodes the four integers at a run-time index. Consecutive entries that
  /// differ only by one word's offset share their code.
  Val decodeAt(const PackedIntegers &integers, Val index) const {
    const std::vector<Vec4Fields> &vec4s = integers.vec4s;
    auto continuesPrevious = [&](size_t position) {
      return std::ranges::equal(vec4s[position - 1], vec4s[position],
                                [](const BitField &a, const BitField &b) {
                                  return a.offset + 4 == b.offset &&
                                         a.bits == b.bits && a.from == b.from &&
                                         a.to == b.to;
                                });
    };
    Val result;
    for (size_t first = 0, end = 1; first < vec4s.size(); first = end++) {
      while (end < vec4s.size() && continuesPrevious(end))
        ++end;
      Val step = min(max(index - first, 0), end - first - 1);
      Val value = decodeVec4(integers, vec4s[first], [&](int offset) {
        return loadWord(offset + 4 * step);
      });
      result = result ? select(index >= first, value, result) : value;
    }
    return result;
  }

  Val decodeInteger(const PackedIntegers &integers, Val index) const {
    return toFloat(extractByte(decodeAt(integers, index / 4), index % 4,
                               integers.isSigned));
  }
};

Val readFloats(const Encoding &encoding, const Block &block, Val column,
               int width) {
  Type element = encoding.element == Element::F32   ? f32()
                 : encoding.element == Element::F16 ? f16()
                                                    : bf16();
  int size = getByteSize(element);
  int partWidth = block.rowInPanel ? std::min(width, 4 / size) : width;
  Vals parts;
  for (int first = 0; first < width; first += partWidth) {
    Val offset = (column + first) * size;
    parts.push_back(load(getVectorType(element, partWidth),
                         block.rowInPanel
                             ? block.getAddress(offset & ~3, 4) + (offset & 3)
                             : block.start + offset));
  }
  Val values = concat(parts);
  if (encoding.element != Element::BF16)
    return toFloat(values);
  return bitcast(zeroExtend(bitcast(values, getIntType(16, width)), 32) << 16,
                 f32(width));
}

} // namespace

Val decodeVec4(const PackedIntegers &integers, const Vec4Fields &vec4,
               WordLoader word, int addend) {
  if (integers.table) {
    SmallVector<int8_t> table;
    for (int entry : *integers.table)
      table.push_back(static_cast<int8_t>(entry + addend));
    return make<kernel::LookupOp>(word(vec4[0].offset), vec4[0].from, table)
        .getResult();
  }
  Val result;
  for (const BitField &field : vec4) {
    Val bits = word(field.offset);
    if (field.isTernary) {
      result = extractTernaryDigits(bits, field.from);
      continue;
    }
    bits = field.stride != 8       ? spreadToBytes(bits, field) << field.to
           : field.from > field.to ? bits >> (field.from - field.to)
                                   : bits << (field.to - field.from);
    bits = bits & (((1U << field.bits) - 1) << field.to) * 0x01010101U;
    result = result ? result | bits : bits;
  }
  addend -= integers.bias;
  if (addend == 0)
    return result;
  // No byte borrows from the next.
  if (result.getWidth() == 1)
    return (result + (128 + addend) * 0x01010101U) ^ 0x80808080;
  return bitcast(bitcast(result, getIntType(8, 4 * result.getWidth())) + addend,
                 result.getType());
}

Val shiftField(Val word, const BitField &field, Val steps) {
  if (!field.isTernary)
    return word >> steps;
  Val power = extractByte(0x1b090301, steps, false);
  return ((word & kEvenBytes) * power & kEvenBytes) |
         ((word & ~kEvenBytes) * power & ~kEvenBytes);
}

Val decodeE8m0(Val e) {
  return bitcast(max(e - 1, 0) << 23, f32(e.getWidth()));
}

Val extractByte(Val word, Val index, bool isSigned) {
  return isSigned ? shiftSigned(word << (24 - 8 * index), 24)
                  : (word >> 8 * index) & 0xff;
}

Val extractHalf(Val word, int half) {
  return toFloat(bitcast(convert(word >> 16 * half, getIntType(16)),
                         f16(word.getWidth())));
}

Val WeightReader::read(Val row, Val column, int width) const {
  PanelLayout layout{&encoding, 0, columnCount};
  Block block{
      inPanels ? buffer + extendToI64(row / kPanelRows) * layout.getPanelBytes()
               : buffer + extendToI64(row) * encoding.getRowBytes(columnCount),
      inPanels ? row % kPanelRows : Val(), encoding.hasE8m0Scale() ? 1 : 2};
  if (encoding.isFloat())
    return readFloats(encoding, block, column, width);

  block.start += column / encoding.blockSize *
                 (inPanels ? layout.getTileBytes() : encoding.blockBytes);
  column = column % encoding.blockSize;
  Val vec4 = block.decodeAt(encoding.codes, column / 4);
  Vals codes;
  for (int index = 0; index < width; ++index)
    codes.push_back(
        extractByte(vec4, column % 4 + index, encoding.codes.isSigned));
  Val group = column / encoding.getGroupSize();
  Val scale = block.loadScale(encoding, encoding.d);
  if (!encoding.scales.empty())
    scale *= block.decodeInteger(encoding.scales, group);
  Val values = toFloat(concat(codes) - encoding.zero) * scale;
  if (encoding.dMin)
    values = values - block.loadScale(encoding, *encoding.dMin) *
                          (encoding.mins.empty()
                               ? -1.0
                               : block.decodeInteger(encoding.mins, group));
  return values;
}

} // namespace rlx::codegen
