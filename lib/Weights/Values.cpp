#include "lib/Weights/Values.h"

#include "runtime/Support/Host.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cassert>
#include <cmath>

namespace rlx {
namespace {

template <typename T>
T loadAs(const std::byte *bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

int extractInteger(const PackedIntegers &integers, const std::byte *block,
                   int index) {
  int bits = 0;
  for (const BitField &field : integers.vec4s[index / 4]) {
    uint32_t word =
        loadAs<uint32_t>(block + field.offset) >> index % 4 * field.stride;
    if (field.isTernary) {
      for (int digit = 0; digit <= field.from; ++digit)
        word = (word & 0xff) * 3;
      return static_cast<int>(word >> 8);
    }
    bits |= static_cast<int>(word >> field.from & ((1U << field.bits) - 1))
            << field.to;
  }
  if (integers.table)
    return (*integers.table)[bits];
  return bits - (integers.isSigned && bits > 127 ? 256 : integers.bias);
}

void decodeBlock(const Encoding &encoding, const std::byte *source,
                 float *out) {
  std::array<std::byte, 256> copy;
  const std::byte *block = copy.data();
  std::copy_n(source, encoding.blockBytes, copy.data());
  toStoredOrder(encoding, std::span(copy).first(encoding.blockBytes));
  auto factor = [&](int offset, const PackedIntegers &integers, int group) {
    if (encoding.hasE8m0Scale())
      return std::ldexp(1.0F, loadAs<uint8_t>(block + offset) - 128);
    int defaultFactor = &integers == &encoding.mins ? -1 : 1;
    return decodeHalf(loadAs<uint16_t>(block + offset)) *
           (integers.empty() ? defaultFactor
                             : extractInteger(integers, block, group));
  };
  const int size = encoding.getGroupSize();
  for (int group = 0; group < encoding.blockSize / size; ++group) {
    float scale = factor(encoding.d, encoding.scales, group);
    float min =
        encoding.dMin ? factor(*encoding.dMin, encoding.mins, group) : 0;
    for (int index = group * size; index < (group + 1) * size; ++index)
      out[index] = scale * (extractInteger(encoding.codes, block, index) -
                            encoding.zero) -
                   min;
  }
}

} // namespace

WeightData createOwnedWeight(const Encoding &encoding,
                             std::vector<int64_t> shape,
                             std::span<const std::byte> bytes) {
  auto owner =
      std::make_shared<std::vector<std::byte>>(bytes.begin(), bytes.end());
  return {&encoding, std::move(shape), *owner, owner};
}

float decodeHalf(uint16_t bits) {
  // An f32 with the same fields is the same number, scaled by 2^-112.
  float magnitude = std::bit_cast<float>((bits & 0x7fffU) << 13) * 0x1p112F;
  if (magnitude >= 0x1p16F)
    magnitude = bits & 0x3ff ? NAN : INFINITY;
  return std::bit_cast<float>(std::bit_cast<uint32_t>(magnitude) |
                              (bits & 0x8000U) << 16);
}

uint16_t encodeHalf(float value) {
  return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
}

void decodeFloats(const Encoding &encoding, const std::byte *bytes,
                  std::span<float> out) {
  assert(!encoding.isInteger());
  if (encoding.element == Element::F32)
    std::copy_n(bytes, out.size_bytes(), std::as_writable_bytes(out).data());
  else if (encoding.element == Element::F16)
    for (size_t index = 0; index < out.size(); ++index)
      out[index] = decodeHalf(loadAs<uint16_t>(bytes + 2 * index));
  else if (encoding.element == Element::BF16)
    for (size_t index = 0; index < out.size(); ++index)
      out[index] = std::bit_cast<float>(
          uint32_t{loadAs<uint16_t>(bytes + 2 * index)} << 16);
  else
    for (size_t index = 0; index < out.size(); index += encoding.blockSize)
      decodeBlock(encoding, bytes + encoding.getRowBytes(index), &out[index]);
}

std::vector<float> readFloats(const WeightData &weight) {
  std::vector<std::byte> buffer;
  std::vector<float> values(weight.getRowCount() * weight.getColumnCount());
  decodeFloats(*weight.encoding, weight.read(0, weight.getRowCount(), buffer),
               values);
  return values;
}

std::vector<int64_t> readIntegers(const WeightData &weight) {
  const int size = weight.encoding->blockBytes, unusedBitCount = 64 - 8 * size;
  std::vector<int64_t> values(weight.bytes.size() / size);
  for (size_t index = 0; index < values.size(); ++index) {
    std::memcpy(&values[index], &weight.bytes[index * size], size);
    values[index] = values[index] << unusedBitCount >> unusedBitCount;
  }
  return values;
}

bool allRowsSatisfy(
    const WeightData &weight,
    const std::function<bool(int64_t, std::span<const float>)> &test) {
  std::atomic<bool> isSatisfied = true;
  auto visit = [&](int64_t first, int64_t end) {
    std::vector<std::byte> buffer;
    std::vector<float> values(weight.getColumnCount());
    for (int64_t row = first; row < end && isSatisfied; ++row) {
      decodeFloats(*weight.encoding, weight.read(row, 1, buffer), values);
      if (!test(row, values))
        isSatisfied = false;
    }
  };
  // Most tests fail in the first row, and most weights are small.
  const int64_t rows = weight.getRowCount(),
                chunkRowCount = (1 << 18) / weight.getColumnCount() + 1;
  visit(0, std::min(chunkRowCount, rows));
  if (isSatisfied && rows > chunkRowCount)
    parallelFor((rows - 1) / chunkRowCount, getAllowedCoreCount(),
                [&](size_t index, int) {
                  int64_t first = (index + 1) * chunkRowCount;
                  visit(first, std::min(first + chunkRowCount, rows));
                });
  return isSatisfied;
}

WeightData createStridedView(WeightData source, std::vector<int64_t> shape,
                             std::vector<int64_t> strides, int64_t rows) {
  assert(source.encoding->isFloat() && !source.derive);
  const int64_t columns = source.getRowCount() * source.getColumnCount() / rows;
  WeightData result{source.encoding, {rows, columns}};
  result.derive = [=, source = std::move(source), shape = std::move(shape),
                   strides = std::move(strides)](int64_t first, int64_t count,
                                                 std::byte *out) {
    const int64_t size = source.encoding->getRowBytes(1);
    const int64_t end = (first + count) * columns;
    for (int64_t index = first * columns; index < end;) {
      int64_t offset = 0, remainder = index;
      for (size_t axis = shape.size(); axis-- > 0; remainder /= shape[axis])
        offset += remainder % shape[axis] * strides[axis];
      int64_t chunkEnd =
          std::min(end, index - index % shape.back() + shape.back());
      for (; index < chunkEnd; ++index, offset += strides.back(), out += size)
        // Constant sizes let each copy compile to one move.
        if (size == 4)
          std::memcpy(out, &source.bytes[4 * offset], 4);
        else
          std::memcpy(out, &source.bytes[2 * offset], 2);
    }
  };
  return result;
}

} // namespace rlx
