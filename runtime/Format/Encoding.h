// How weights are encoded. Each encoding is described once, in Encoding.cpp;
// the stored order and every target's unpacking derive from that description.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace rlx {

/// `bits` bits from each byte of the 32-bit word at `offset` in a block,
/// shifted from bit `from` of the byte to bit `to`.
struct BitField {
  int offset;
  int bits;
  int from = 0;
  int to = 0;
  /// If not 8, the four integers are `stride` bits apart, starting at bit
  /// `from`.
  int stride = 8;
  /// Each byte is a fraction of 256, and `from` counts its digits in base 3.
  bool isTernary = false;
};

/// Four consecutive small integers, one per byte: the OR of these fields.
using Vec4Fields = std::vector<BitField>;

/// The quantised values, scales or minimums of a block, four at a time.
struct PackedIntegers {
  std::vector<Vec4Fields> vec4s;
  bool isSigned = false;
  /// Subtracted from the bits to give a signed integer.
  int bias = 0;
  /// If present, four bits index this table. The value ranges of its two halves
  /// do not overlap, so a GPU can look up each half separately.
  std::optional<std::array<uint8_t, 16>> table;

  bool empty() const { return vec4s.empty(); }
  int size() const { return static_cast<int>(vec4s.size()) * 4; }
  int getBitCount() const;
  /// The maximum value, for unsigned integers.
  int getMaxValue() const;
};

enum class Element : uint8_t { F32, F16, BF16, Code, Signed, Unsigned };

/// A block holds plain floats, one integer, or quantised values q that mean
///   d * scales[group] * (q - zero) - dMin * mins[group]
/// where missing scales count as 1, and missing mins as -1.
struct Encoding {
  /// As `inspect` prints it: "f16", "gguf_q4_k".
  std::string_view name;
  uint32_t ggufType;
  /// Floats count as blocks of 32, though a GGUF row may end within one.
  int blockSize;
  int blockBytes;
  Element element = Element::Code;
  /// Entries 4j to 4j + 3 differ only in their fields' offsets, so four lanes
  /// can decode one row together.
  PackedIntegers codes;
  int zero = 0;
  /// The byte offsets of the f16 block scales. If `blockBytes` is odd, d is
  /// instead one byte e that means 2^(e - 128).
  int d = 0;
  std::optional<int> dMin;
  PackedIntegers scales;
  PackedIntegers mins;
  /// In this byte range of a block, at most 16 bytes, GGUF packs the values'
  /// bits consecutively. The artifact stores them as `codes` describes, so that
  /// one mask extracts four values.
  struct {
    int offset = 0;
    int bytes = 0;
  } serial;

  bool hasE8m0Scale() const { return blockBytes % 2 != 0; }
  bool isFloat() const { return element < Element::Code; }
  bool isInteger() const { return element > Element::Code; }
  /// How many consecutive values share a scale.
  int getGroupSize() const {
    return scales.empty() ? blockSize : blockSize / scales.size();
  }
  /// The size of a row in GGUF order. For a quantised encoding, `columns` is a
  /// multiple of the block size.
  int64_t getRowBytes(int64_t columns) const {
    return columns * blockBytes / blockSize;
  }
};

/// Moves the `serial` bits of whole blocks from GGUF's order to the stored one,
/// and back.
void toStoredOrder(const Encoding &encoding, std::span<std::byte> blocks);
void toGgufOrder(const Encoding &encoding, std::span<std::byte> blocks);

/// The encodings that a matmul's weight may have: all but the integer ones.
std::span<const Encoding> getAllEncodings();
/// These return null for an unknown encoding.
const Encoding *findEncoding(std::string_view name);
const Encoding *findGgufEncoding(uint32_t ggufType);

} // namespace rlx
