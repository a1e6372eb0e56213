#include "runtime/Format/Encoding.h"

#include <algorithm>
#include <cstring>
#include <map>

namespace rlx {
namespace {

/// `bits` bits of every code, starting at bit `to` of the code. From `offset`
/// on, `run` consecutive codes take the lowest bits of `run` bytes, the next
/// `run` codes the bits above those, and so on until the bytes are full.
struct Plane {
  int offset;
  int bits;
  int run;
  int to = 0;
};

PackedIntegers planes(int count, const std::vector<Plane> &parts,
                      bool isSigned = false) {
  PackedIntegers result{.isSigned = isSigned};
  for (int index = 0; index < count; index += 4) {
    Vec4Fields &vec4 = result.vec4s.emplace_back();
    for (const Plane &plane : parts) {
      int perByte = 8 / plane.bits;
      int run = index / plane.run;
      vec4.push_back({.offset = plane.offset + run / perByte * plane.run +
                                index % plane.run,
                      .bits = plane.bits,
                      .from = run % perByte * plane.bits,
                      .to = plane.to});
    }
  }
  return result;
}

PackedIntegers biased(PackedIntegers integers, int bias) {
  integers.isSigned = true;
  integers.bias = bias;
  return integers;
}

/// Nibbles that name one of `levels`, to which `zero` is added.
PackedIntegers lookedUp(int count, int offset,
                        const std::array<int, 16> &levels, int zero) {
  PackedIntegers result = planes(count, {{offset, 4, 16}});
  std::ranges::transform(levels, result.table.emplace().begin(),
                         [&](int level) { return level + zero; });
  return result;
}

/// Each pair is a run of so many bytes, and how many digits they have.
PackedIntegers ternary(const std::vector<std::pair<int, int>> &runs) {
  PackedIntegers result;
  int first = 0;
  for (auto [bytes, digits] : runs) {
    for (int digit = 0; digit < digits; ++digit)
      for (int offset = first; offset < first + bytes; offset += 4)
        result.vec4s.push_back(
            {{.offset = offset, .bits = 2, .from = digit, .isTernary = true}});
    first += bytes;
  }
  return result;
}

std::vector<Encoding> describeEncodings() {
  constexpr std::array kNonLinear{-127, -104, -83, -65, -49, -35, -22, -10,
                                  1,    13,   25,  38,  53,  69,  89,  113};
  // Twice the values of a float with two bits of exponent and one of fraction.
  constexpr std::array kFp4{0, 1,  2,  3,  4,  6,  8,  12,
                            0, -1, -2, -3, -4, -6, -8, -12};
  const PackedIntegers scalesXs{{{{4, 4, 0, 0, 4}, {0, 2, 16, 4, 2}},
                                 {{4, 4, 16, 0, 4}, {0, 2, 24, 4, 2}}}};
  // Q4_K and Q5_K pack eight 6-bit scales and mins into bytes 4 to 15.
  const PackedIntegers scales6{{{{4, 6}}, {{12, 4}, {4, 2, 6, 4}}}};
  const PackedIntegers mins6{{{{8, 6}}, {{12, 4, 4}, {8, 2, 6, 4}}}};
  // clang-format off
  return {
      {"f32", 0, 32, 128, Element::F32},
      {"f16", 1, 32, 64, Element::F16},
      {"bf16", 30, 32, 64, Element::BF16},
      {.name = "gguf_q8_0", .ggufType = 8, .blockSize = 32, .blockBytes = 34,
       .codes = planes(32, {{2, 8, 32}}, /*isSigned=*/true)},
      {.name = "gguf_q4_0", .ggufType = 2, .blockSize = 32, .blockBytes = 18,
       .codes = planes(32, {{2, 4, 16}}), .zero = 8},
      {.name = "gguf_q4_k", .ggufType = 12, .blockSize = 256, .blockBytes = 144,
       .codes = planes(256, {{16, 4, 32}}),
       .dMin = 2, .scales = scales6, .mins = mins6},
      {.name = "gguf_q5_k", .ggufType = 13, .blockSize = 256, .blockBytes = 176,
       .codes = planes(256, {{48, 4, 32}, {16, 1, 32, 4}}),
       .dMin = 2, .scales = scales6, .mins = mins6},
      {.name = "gguf_q6_k", .ggufType = 14, .blockSize = 256, .blockBytes = 210,
       .codes = planes(256, {{0, 4, 64}, {128, 2, 32, 4}}), .zero = 32,
       .d = 208, .scales = planes(16, {{192, 8, 16}}, /*isSigned=*/true)},
      {.name = "gguf_tq2_0", .ggufType = 35, .blockSize = 256, .blockBytes = 66,
       .codes = planes(256, {{0, 2, 32}}), .zero = 1, .d = 64},
      {.name = "gguf_q4_1", .ggufType = 3, .blockSize = 32, .blockBytes = 20,
       .codes = planes(32, {{4, 4, 16}}), .dMin = 2},
      {.name = "gguf_q5_0", .ggufType = 6, .blockSize = 32, .blockBytes = 22,
       .codes = planes(32, {{6, 4, 16}, {2, 1, 4, 4}}), .zero = 16,
       .serial = {2, 4}},
      {.name = "gguf_q5_1", .ggufType = 7, .blockSize = 32, .blockBytes = 24,
       .codes = planes(32, {{8, 4, 16}, {4, 1, 4, 4}}), .dMin = 2,
       .serial = {4, 4}},
      {.name = "gguf_q2_k", .ggufType = 10, .blockSize = 256, .blockBytes = 84,
       .codes = planes(256, {{16, 2, 32}}), .d = 80, .dMin = 82,
       .scales = {{{{0, 4}}, {{4, 4}}, {{8, 4}}, {{12, 4}}}},
       .mins = {{{{0, 4, 4}}, {{4, 4, 4}}, {{8, 4, 4}}, {{12, 4, 4}}}}},
      {.name = "gguf_q3_k", .ggufType = 11, .blockSize = 256, .blockBytes = 110,
       .codes = planes(256, {{32, 2, 32}, {0, 1, 32, 2}}), .zero = 4, .d = 108,
       .scales = biased(planes(16, {{96, 4, 8}, {104, 2, 4, 4}}), 32)},
      {.name = "gguf_iq4_nl", .ggufType = 20, .blockSize = 32, .blockBytes = 18,
       .codes = lookedUp(32, 2, kNonLinear, 128), .zero = 128},
      {.name = "gguf_iq4_xs", .ggufType = 23, .blockSize = 256, .blockBytes = 136,
       .codes = lookedUp(256, 8, kNonLinear, 128), .zero = 128,
       .scales = biased(scalesXs, 32)},
      {.name = "gguf_mxfp4", .ggufType = 39, .blockSize = 32, .blockBytes = 17,
       .codes = lookedUp(32, 1, kFp4, 12), .zero = 12},
      {.name = "gguf_tq1_0", .ggufType = 34, .blockSize = 256, .blockBytes = 54,
       .codes = ternary({{32, 5}, {16, 5}, {4, 4}}), .zero = 1, .d = 52},
      {.name = "gguf_q2_0", .ggufType = 42, .blockSize = 64, .blockBytes = 18,
       .codes = planes(64, {{2, 2, 16}}), .zero = 1, .serial = {2, 16}},
      {.name = "gguf_q1_0", .ggufType = 41, .blockSize = 128, .blockBytes = 18,
       .codes = planes(128, {{2, 1, 16, 1}}), .zero = 1, .serial = {2, 16}},
  };
  // clang-format on
}

/// Moves the bits of a block's `serial` bytes, a byte at a time.
class BitOrder {
public:
  BitOrder(const Encoding &encoding, bool isToStored)
      : encoding(encoding), moved(encoding.serial.bytes) {
    for (int index = 0; index < encoding.codes.size(); ++index) {
      // They are each code's last field.
      const BitField &field = encoding.codes.vec4s[index / 4].back();
      int byte = field.offset - encoding.serial.offset + index % 4;
      for (int bit = 0; bit < field.bits; ++bit) {
        int from = index * field.bits + bit, to = 8 * byte + field.from + bit;
        if (!isToStored)
          std::swap(from, to);
        for (int value = 0; value < 256; ++value)
          moved[from / 8][value] |= Bits(value >> from % 8 & 1) << to;
      }
    }
  }

  void apply(std::span<std::byte> blocks) const {
    for (size_t at = encoding.serial.offset; at < blocks.size();
         at += encoding.blockBytes) {
      Bits bits = 0;
      for (size_t byte = 0; byte < moved.size(); ++byte)
        bits |= moved[byte][std::to_integer<size_t>(blocks[at + byte])];
      std::memcpy(&blocks[at], &bits, moved.size());
    }
  }

private:
  using Bits = __uint128_t;
  const Encoding &encoding;
  std::vector<std::array<Bits, 256>> moved;
};

template <bool IsToStored>
void reorder(const Encoding &encoding, std::span<std::byte> blocks) {
  if (encoding.serial.bytes == 0)
    return;
  static const auto orders = [] {
    std::map<uint32_t, BitOrder> all;
    for (const Encoding &each : getAllEncodings())
      if (each.serial.bytes != 0)
        all.try_emplace(each.ggufType, each, IsToStored);
    return all;
  }();
  orders.at(encoding.ggufType).apply(blocks);
}

template <typename Key>
const Encoding *findBy(Key Encoding::*field, Key key) {
  for (const Encoding &encoding : getAllEncodings())
    if (encoding.*field == key)
      return &encoding;
  return nullptr;
}

} // namespace

int PackedIntegers::getBitCount() const {
  int total = 0;
  for (const BitField &field : vec4s.front())
    total += field.bits;
  return total;
}

int PackedIntegers::getMaxValue() const {
  if (table)
    return std::ranges::max(*table);
  int all = 0;
  for (const BitField &field : vec4s.front())
    all |= ((1 << field.bits) - 1) << field.to;
  return all;
}

void toStoredOrder(const Encoding &encoding, std::span<std::byte> blocks) {
  reorder<true>(encoding, blocks);
}

void toGgufOrder(const Encoding &encoding, std::span<std::byte> blocks) {
  reorder<false>(encoding, blocks);
}

std::span<const Encoding> getAllEncodings() {
  static const std::vector<Encoding> encodings = describeEncodings();
  return encodings;
}

const Encoding *findEncoding(std::string_view name) {
  static const std::vector<Encoding> integers = {
      {"i8", 0, 1, 1, Element::Signed},  {"u8", 0, 1, 1, Element::Unsigned},
      {"i16", 0, 1, 2, Element::Signed}, {"u16", 0, 1, 2, Element::Unsigned},
      {"i32", 0, 1, 4, Element::Signed}, {"u32", 0, 1, 4, Element::Unsigned},
      {"i64", 0, 1, 8, Element::Signed}, {"bool", 0, 1, 1, Element::Unsigned}};
  auto integer = std::ranges::find(integers, name, &Encoding::name);
  return integer != integers.end() ? &*integer : findBy(&Encoding::name, name);
}

const Encoding *findGgufEncoding(uint32_t ggufType) {
  return findBy(&Encoding::ggufType, ggufType);
}

} // namespace rlx
