#include "runtime/Engine/NgramDrafter.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <xxhash.h>

namespace rlx {

size_t NgramDrafter::getBucket(int32_t length) {
  return std::clamp(std::bit_width(unsigned(length)) - 2, 0, 3);
}

int32_t &NgramDrafter::getEntry(std::span<const int32_t> suffix) {
  return table[XXH3_64bits(suffix.data(), suffix.size_bytes()) &
               (table.size() - 1)];
}

void NgramDrafter::appendToken(std::span<const int32_t> history,
                               bool isGenerated) {
  constexpr float kUpdateWeight = 0.125F;
  const int32_t length = history.size();
  if (hasMatch()) {
    const bool wasRight = history[matchEnd++] == history.back();
    if (float &rate = acceptanceRates[getBucket(matchLength)]; isGenerated)
      rate += kUpdateWeight * (float(wasRight) - rate);
    matchLength = wasRight ? std::min(matchLength + 1, kMaxMatchLength) : 0;
  }
  for (const int32_t ngramLength : kNgramLengths) {
    if (ngramLength > length)
      continue;
    const int32_t end =
        std::exchange(getEntry(history.last(ngramLength)), length);
    int32_t count = 0;
    while (end < length && count < std::min(end, kMaxMatchLength) &&
           history[end - 1 - count] == history[length - 1 - count])
      ++count;
    if (count >= ngramLength && count > matchLength) {
      matchEnd = end;
      matchLength = count;
    }
  }
}

void NgramDrafter::update(std::span<const int32_t> tokens,
                          size_t promptLength) {
  // The table is rebuilt before it is half full.
  if (const size_t size = 2 * kNgramLengths.size() * tokens.size();
      table.size() < size) {
    constexpr size_t kMinSize = 4096;
    table.assign(std::bit_ceil(std::max(2 * size, kMinSize)), 0);
    promptLength = std::max(promptLength, indexedLength);
    indexedLength = matchLength = 0;
  }
  while (indexedLength < tokens.size()) {
    const bool isGenerated = indexedLength >= promptLength;
    appendToken(tokens.first(++indexedLength), isGenerated);
  }
}

std::vector<int32_t> NgramDrafter::propose(std::span<const int32_t> tokens,
                                           size_t count) const {
  // A match that reaches the sequence's end repeats with that period.
  const std::span continuation = tokens.subspan(matchEnd);
  std::vector<int32_t> drafts(count);
  for (size_t index = 0; index < count; ++index)
    drafts[index] = continuation[index % continuation.size()];
  return drafts;
}

float NgramDrafter::getAcceptanceRate(int32_t index) const {
  return acceptanceRates[getBucket(matchLength + index)];
}

} // namespace rlx
