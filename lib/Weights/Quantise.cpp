#include "lib/Weights/Quantise.h"

#include "lib/Weights/Values.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <iomanip>
#include <numeric>
#include <sstream>

namespace rlx {
namespace {

using Floats = std::span<const float>;

constexpr int kTernaryBlockSize = 256, kQ8BlockSize = 32;
/// The usual relative RMS error is 0.5%. Far more means that f16 scales
/// underflow.
constexpr double kMaxQ8Error = 0.05;

/// Compares bit patterns, which preserves the order and propagates NaN.
float getMaxMagnitude(Floats values) {
  int32_t maxBits = 0;
  for (float value : values)
    maxBits = std::max(maxBits, std::bit_cast<int32_t>(value) & INT32_MAX);
  return std::bit_cast<float>(maxBits);
}

template <typename Visit>
bool allBlocksSatisfy(Floats row, size_t size, Visit visit) {
  for (size_t index = 0; index < row.size(); index += size)
    if (!visit(row.subspan(index, std::min(size, row.size() - index))))
      return false;
  return true;
}

void encodeTernary(Floats values, std::byte *out) {
  std::array<uint8_t, kTernaryBlockSize / 4> codes{};
  for (int index = 0; index < kTernaryBlockSize; ++index)
    codes[index / 128 * 32 + index % 32] |=
        (1 + (values[index] > 0) - (values[index] < 0))
        << (index % 128 / 32 * 2);
  uint16_t scale = encodeHalf(getMaxMagnitude(values));
  std::memcpy(out, codes.data(), codes.size());
  std::memcpy(out + codes.size(), &scale, sizeof scale);
}

struct Q8Block {
  explicit Q8Block(Floats values) {
    float d = getMaxMagnitude(values) / 127;
    float inverse = std::isnormal(d) ? 1 / d : 0;
    scale = encodeHalf(d);
    for (size_t index = 0; index < values.size(); ++index) {
      // Ties round away from zero.
      float exact = values[index] * inverse;
      int truncated = static_cast<int>(exact);
      codes[index] = truncated + static_cast<int>(2 * (exact - truncated));
    }
  }

  uint16_t scale;
  std::array<int8_t, kQ8BlockSize> codes{};
};

void encodeQ8(Floats values, std::byte *out) {
  Q8Block block(values);
  std::memcpy(out, &block, sizeof block);
}

WeightData encodeRows(const WeightData &matrix, std::string_view name,
                      void (*encode)(Floats, std::byte *)) {
  const Encoding *encoding = findEncoding(name);
  const int64_t size = encoding->blockSize;
  const int64_t columns = (matrix.getColumnCount() + size - 1) / size * size;
  WeightData result{encoding, {matrix.getRowCount(), columns}};
  result.derive = [=](int64_t first, int64_t count, std::byte *out) {
    std::vector<std::byte> buffer;
    std::vector<float> values(columns);
    for (int64_t row = first; row < first + count; ++row) {
      decodeFloats(*matrix.encoding, matrix.read(row, 1, buffer),
                   std::span(values).first(matrix.getColumnCount()));
      for (int64_t index = 0; index < columns; index += size) {
        encode(Floats(values).subspan(index, size), out);
        out += encoding->blockBytes;
      }
    }
  };
  return result;
}

} // namespace

WeightData encodeAsTernary(const WeightData &matrix) {
  return encodeRows(matrix, "gguf_tq2_0", encodeTernary);
}

Packing packTernary(const WeightData &matrix) {
  std::atomic<bool> hasInexactScale = false;
  auto isTernary = [&](Floats block) {
    float scale = getMaxMagnitude(block);
    bool isRepresentable = std::isfinite(scale);
    for (float value : block)
      isRepresentable &= value == 0 || std::abs(value) == scale;
    if (isRepresentable && decodeHalf(encodeHalf(scale)) != scale)
      hasInexactScale = true;
    return isRepresentable;
  };
  if (!allRowsSatisfy(matrix, [&](int64_t, Floats row) {
        return allBlocksSatisfy(row, kTernaryBlockSize, isTernary);
      }))
    return {{}, "not ternary"};
  if (hasInexactScale)
    return {{}, "ternary, but f16 cannot hold its scale"};
  WeightData packed = encodeAsTernary(matrix);
  if (packed.getRowBytes() >= matrix.getRowBytes())
    return {{}, "ternary, but its rows are too short for TQ2_0 to be smaller"};
  return {packed, "packed as TQ2_0 without loss"};
}

Packing packQ8(const WeightData &matrix) {
  WeightData packed = encodeRows(matrix, "gguf_q8_0", encodeQ8);
  if (packed.getRowBytes() >= matrix.getRowBytes())
    return {{}, "its rows are too short for Q8_0 to be smaller"};
  // Per-row sums make the reported error independent of the thread count.
  std::vector<double> errors(matrix.getRowCount()),
      squares(matrix.getRowCount());
  bool isRepresentable =
      allRowsSatisfy(matrix, [&](int64_t row, Floats values) {
        return allBlocksSatisfy(values, kQ8BlockSize, [&](Floats block) {
          if (!(getMaxMagnitude(block) / 127 <= 65504))
            return false;
          Q8Block rounded(block);
          double scale = decodeHalf(rounded.scale), error = 0, square = 0;
          for (size_t index = 0; index < block.size(); ++index) {
            double value = block[index],
                   difference = value - scale * rounded.codes[index];
            error += difference * difference;
            square += value * value;
          }
          errors[row] += error;
          squares[row] += square;
          return true;
        });
      });
  if (!isRepresentable)
    return {{}, "Q8_0 cannot hold its NaN, infinite or huge values"};
  double total = std::accumulate(squares.begin(), squares.end(), 0.0);
  double squaredError = std::accumulate(errors.begin(), errors.end(), 0.0);
  double error = total > 0 ? std::sqrt(squaredError / total) : 0;
  if (error > kMaxQ8Error)
    return {{}, "its values are too small for the f16 scales of Q8_0"};
  std::ostringstream note;
  note << "packed as Q8_0 with an RMS error of " << std::setprecision(2)
       << 100 * error << "%";
  return {packed, note.str()};
}

} // namespace rlx
