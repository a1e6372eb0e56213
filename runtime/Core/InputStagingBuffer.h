#pragma once

#include "runtime/Core/Device.h"

#include <algorithm>
#include <utility>

namespace rlx {

/// The host copy of all step inputs, with the ranges that differ on the device.
class InputStagingBuffer {
public:
  /// An input's range of words. It is empty if the plan does not read the
  /// input, and writes to it are then ignored.
  struct Field {
    size_t first = 0;
    size_t wordCount = 0;
  };

  InputStagingBuffer() = default;
  /// For zeroed device memory.
  InputStagingBuffer(uint64_t address, size_t bytes)
      : address(address), words(divideUp(bytes, sizeof(int32_t))) {}

  void set(Field field, size_t index, int32_t value) {
    if (index < field.wordCount &&
        std::exchange(words[field.first + index], value) != value)
      markDirty({field.first + index, 1});
  }
  /// The same for the words of element `index` of an array of `Element`.
  template <typename Element>
  void setElement(Field field, size_t index, const Element &element) {
    using Words = std::array<int32_t, sizeof element / sizeof(int32_t)>;
    index *= Words().size();
    for (const int32_t word : std::bit_cast<Words>(element))
      set(field, index++, word);
  }
  /// Records that the device's copy of `field` is unknown.
  void markDirty(Field field) {
    if (field.wordCount > 0)
      appendRange(dirtyRanges, field);
  }
  /// The whole buffer. Call `markDirty` after changing it.
  std::span<std::byte> bytes() {
    return std::as_writable_bytes(std::span(words));
  }

  /// Uploads the dirty ranges, with one copy for those that are close.
  void upload(Queue &queue) {
    std::ranges::sort(dirtyRanges, {}, &Field::first);
    std::vector<Field> copies;
    for (const Field &range : dirtyRanges)
      appendRange(copies, range);
    for (const auto &[first, wordCount] : copies)
      queue.write(address + first * sizeof(int32_t),
                  std::as_bytes(std::span(words).subspan(first, wordCount)));
    dirtyRanges.clear();
  }

private:
  /// Extends the last of `ranges` instead, if `range` starts near its end.
  static void appendRange(std::vector<Field> &ranges, Field range) {
    // Copying this many words costs about as much as starting another copy.
    constexpr size_t kMaxGapWordCount = 4096;
    if (Field *last = ranges.empty() ? nullptr : &ranges.back();
        last && range.first >= last->first &&
        range.first - last->first <= last->wordCount + kMaxGapWordCount)
      last->wordCount = std::max(last->wordCount,
                                 range.first - last->first + range.wordCount);
    else
      ranges.push_back(range);
  }

  uint64_t address = 0;
  std::vector<int32_t> words;
  std::vector<Field> dirtyRanges;
};

} // namespace rlx
