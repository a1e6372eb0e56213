#include "lib/Codegen/GPU/WeightFragment.h"

#include "lib/Codegen/Quant/Dequantize.h"

using namespace mlir;

namespace rlx::codegen::gpu {
namespace {

constexpr int kWordStride = 4 * kPanelRows;

/// Values are centred before they are scaled, to limit f16 rounding.
int getCenter(const Encoding &encoding) {
  return encoding.dMin ? 1 << (encoding.codes.getBitCount() - 1) : 0;
}

/// `values[t] - values[0]`
Val selectLaneOffset(Val t, const std::array<int, 4> &values) {
  const int step = values[1] - values[0];
  uint32_t bytes = 0;
  bool isLinear = true;
  for (int lane = 0; lane < 4; ++lane) {
    bytes |= (values[lane] - values[0]) << 8 * lane;
    isLinear &= values[lane] == values[0] + lane * step;
  }
  return isLinear ? t * step : extractByte(bytes, t, false);
}

} // namespace

WeightFragment::WeightFragment(const PanelLayout &layout, Val panel, int tileK,
                               Val index, int64_t indexLimit)
    : encoding(*layout.encoding), layout(layout), tileK(tileK),
      firstPanel(panel), firstIndex(index),
      needsClamp(indexLimit * tileK >
                 layout.getTileCount() * encoding.blockSize) {
  assert(tileK % encoding.blockSize == 0);
  // Decoding everything once registers every word; the decoding itself is dead
  // code.
  if (encoding.isFloat()) {
    for (int word = 0; word < encoding.getRowBytes(tileK) / 16; ++word)
      getFloatWords(word);
  } else {
    for (int group = 0; group < tileK / 4 / getGroupSize(); ++group)
      getGroupScale(group, 0);
    for (int step = 0; step < tileK / kStepColumnCount; ++step)
      decodeValues(step, 0);
  }
  firstIndex = {};
}

Val WeightFragment::loadWord(const Source &source, Val panel, Val index) const {
  Val first = index * (tileK / encoding.blockSize);
  Val lane = panel + source.laneOffset;
  Val tile = needsClamp
                 ? lane + min(first + source.tile, layout.getTileCount() - 1) *
                              layout.getTileBytes()
                 : lane + first * layout.getTileBytes() +
                       source.tile * layout.getTileBytes();
  Val address = tile + kPanelRows * source.offset;
  if (source.width == 0)
    return zeroExtend(load(getIntType(16), address), 32);
  const bool isShared = cast<kernel::BufferType>(panel.getType()).getSpace() ==
                        kernel::Space::Shared;
  return load(i32(source.width), address, 0,
              isShared ? kernel::Access::Cached : kernel::Access::Nontemporal);
}

Val WeightFragment::getWord(int key, const Source &source) {
  auto [entry, isNew] = wordIndices.try_emplace(key, words.size());
  if (isNew) {
    sources.push_back(source);
    words.push_back(loadWord(source, firstPanel, firstIndex));
  }
  Source &known = sources[entry->second];
  known.firstStep = std::min(known.firstStep, source.firstStep);
  known.lastStep = std::max(known.lastStep, source.lastStep);
  return words[entry->second];
}

void WeightFragment::reload(Val panel, Val index, int first, int end) {
  for (auto [source, word] : llvm::zip(sources, words))
    if (source.lastStep >= first && source.lastStep < end)
      word = loadWord(source, panel, index);
}

void WeightFragment::loadForSteps(Val panel, Val index, int first, int end) {
  for (auto [source, word] : llvm::zip(sources, words))
    if (source.firstStep >= first && source.firstStep < end)
      word = loadWord(source, panel, index);
}

int WeightFragment::getGroupSize() const {
  return std::min(encoding.getGroupSize(), tileK / 4);
}

Val WeightFragment::getFloatWords(int index) {
  int offset = 16 * index;
  return getWord(offset,
                 {offset / encoding.blockBytes,
                  8 * thread.groupId + kWordStride * thread.indexInGroup,
                  offset % encoding.blockBytes, 2, index / 2});
}

const Vec4Fields &WeightFragment::getStepFields(int step) const {
  return encoding.codes.vec4s[step * kStepColumnCount % encoding.blockSize / 4];
}

bool WeightFragment::isContiguousField(int step) const {
  const Vec4Fields &vec4 = getStepFields(step);
  return vec4.size() == 1 && !vec4[0].isTernary && !encoding.codes.table;
}

int WeightFragment::getMaskOnlyShift(int step) const {
  const BitField &field = getStepFields(step)[0];
  return isContiguousField(step) ? std::max(field.from - field.to, 0) : 0;
}

Val WeightFragment::decodeLaneVec4(const PackedIntegers &integers,
                                   ArrayRef<Vec4Fields> vec4s, int tile,
                                   int lastStep, int row, int shift) {
  Vec4Fields vec4 = vec4s.front();
  vec4.front().to += shift;
  return decodeVec4(integers, vec4, [&](int offset) {
    size_t position = llvm::find_if(vec4,
                                    [&](const BitField &field) {
                                      return field.offset == offset;
                                    }) -
                      vec4.begin();
    auto getLaneOffset = [&](int BitField::*part) {
      return selectLaneOffset(thread.indexInGroup, {vec4s[0][position].*part,
                                                    vec4s[1][position].*part,
                                                    vec4s[2][position].*part,
                                                    vec4s[3][position].*part});
    };
    Val laneValue = getWord(
        tile * encoding.blockBytes + offset,
        {tile,
         8 * thread.groupId + kPanelRows * getLaneOffset(&BitField::offset),
         offset, 2, lastStep})[row];
    return vec4s[3][position].from == vec4[position].from
               ? laneValue
               : shiftField(laneValue, vec4[position],
                            getLaneOffset(&BitField::from));
  });
}

Val WeightFragment::decodeValues(int step, int row, int shift) {
  return decodeLaneVec4(encoding.codes, ArrayRef(&getStepFields(step), 4),
                        step * kStepColumnCount / encoding.blockSize, step, row,
                        shift);
}

Val WeightFragment::decodeScale(const PackedIntegers &integers, int group,
                                int row) {
  assert(tileK == encoding.blockSize && "only whole blocks have scales");
  auto loadSharedWord = [&](int offset) {
    return getWord(offset, {0, 8 * thread.groupId, offset, 2, 0})[row];
  };
  const int scalesPerLane = integers.size() / 4;
  Val index = thread.indexInGroup * scalesPerLane + group, vec4;
  if (const Vec4Fields &first = integers.vec4s[0]; first[0].stride != 8) {
    Val bits = 0;
    for (const BitField &field : first)
      bits = bits | (loadSharedWord(field.offset) >>
                         (field.from + index * field.stride) &
                     ((1 << field.bits) - 1))
                        << field.to;
    return toFloat(bits - integers.bias);
  }
  // Either each lane has four scales of its own, or lanes share a few.
  if (scalesPerLane == 4)
    vec4 = decodeLaneVec4(integers, integers.vec4s, 0, 0, row);
  for (int entryIndex = 0; scalesPerLane < 4 && entryIndex < scalesPerLane;
       ++entryIndex) {
    Val value =
        decodeVec4(integers, integers.vec4s[entryIndex], loadSharedWord);
    vec4 = vec4 ? select(equal(index / 4, entryIndex), value, vec4) : value;
  }
  // A selector's nibble 4 selects zero, and its top bit replicates a byte's
  // sign.
  Val byte = scalesPerLane == 4 ? group : index % 4;
  return toFloat(permute(
      vec4, 0, integers.isSigned ? byte * 0x1111 + 0x8880 : byte + 0x4440));
}

GroupScale WeightFragment::getGroupScale(int group, int row) {
  bool isOneBlock = tileK == encoding.blockSize;
  Val tile =
      isOneBlock
          ? 0
          : (thread.indexInGroup * (tileK / 4) + group * getGroupSize()) /
                encoding.blockSize;
  // The scales of both rows, which are adjacent.
  const int bytes = 2 * getUnitBytes(encoding, encoding.d);
  Val unit = getWord(isOneBlock ? encoding.d : -1 - group,
                     {tile, bytes * thread.groupId, encoding.d, bytes / 4, 0});
  GroupScale result{bytes == 2   ? decodeE8m0(extractByte(unit, row, false))
                    : bytes == 4 ? extractHalf(unit, row)
                                 : extractHalf(unit[row], 0)};
  if (!encoding.scales.empty())
    result.scale *= decodeScale(encoding.scales, group, row);
  if (encoding.dMin)
    result.min =
        extractHalf(unit[row], 1) *
        (encoding.mins.empty() ? -1.0 : decodeScale(encoding.mins, group, row));
  return result;
}

void WeightFragment::prepareMmaOperands() {
  packedScales.clear();
  for (int group = 0; !encoding.isFloat() && group < tileK / 4 / getGroupSize();
       ++group) {
    GroupScale low = getGroupScale(group, 0), high = getGroupScale(group, 1);
    auto offset = [&](const GroupScale &row) {
      return fma(row.scale, getCenter(encoding), -row.min);
    };
    packedScales.push_back(
        {packHalves(low.scale, high.scale, f16()),
         low.min ? packHalves(offset(low), offset(high), f16()) : Val()});
  }
  shuffledGroup = -1;
}

Vals WeightFragment::getMmaOperand(int step) {
  if (encoding.isFloat()) {
    Val low = getFloatWords(2 * step), high = getFloatWords(2 * step + 1);
    return {low[0], low[1], high[0], high[1]};
  }
  int group = step * kStepColumnCount / getGroupSize();
  if (std::exchange(shuffledGroup, group) != group) {
    auto shuffleFromOwner = [&](Val laneValue) {
      if (laneValue && encoding.getGroupSize() < tileK)
        laneValue = shuffle(laneValue,
                            (thread.lane & ~3) + group / packedScales.size());
      return laneValue ? bitcast(laneValue, f16(2)) : laneValue;
    };
    const GroupScale &laneValue = packedScales[group % packedScales.size()];
    shuffled.scale = shuffleFromOwner(laneValue.scale);
    shuffled.min = shuffleFromOwner(laneValue.min);
  }

  // A field that starts `shift` bits into the f16 value 2^(10 - shift) adds its
  // integer to it. One mask selects the even values, and another the odd.
  const bool isSigned = encoding.codes.isSigned;
  const int shift = getMaskOnlyShift(step);
  // From a register, the constant fuses with the mask into one LOP3.
  Val base = createOpaqueZero() + (0x64006400 - 0x04000400 * shift);
  const int bias = (1024 >> shift) + (isSigned ? 128 : 0) + encoding.zero +
                   getCenter(encoding);
  Vals result(4);
  for (int row : {0, 1}) {
    Val vec4 = decodeValues(step, row, shift) ^ (isSigned ? 0x80808080 : 0);
    for (int pair : {0, 1}) {
      Val bits = isContiguousField(step) && !isSigned
                     ? (vec4 >> 8 * pair & 0x00ff00ff) | base
                     : permute(vec4, base, pair ? 0x5351 : 0x5250);
      Val centered = bitcast(bits, f16(2)) - bias;
      Val scale = shuffled.scale[row];
      result[2 * pair + row] =
          bitcast(shuffled.min ? fma(centered, scale, shuffled.min[row])
                               : centered * scale,
                  i32());
    }
  }
  return result;
}

int estimateFragmentRegisters(const Encoding &encoding, int tileK) {
  // Four lanes each hold a word that has bits of all their codes.
  int duplicatedWordCount =
      encoding.serial.bytes == 4 ? 3 * tileK / encoding.blockSize / 2 : 0;
  return encoding.getRowBytes(tileK) * kPanelRows / (4 * kWarpSize) +
         duplicatedWordCount + (encoding.mins.size() == 8 ? 6 : 1);
}

} // namespace rlx::codegen::gpu
