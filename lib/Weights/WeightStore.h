#pragma once

#include "runtime/Format/Encoding.h"

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>

namespace rlx {

/// A weight's bytes in GGUF order, usually in a mapped input file.
struct WeightData {
  const Encoding *encoding;
  /// Outermost first, so a matrix is [N, K].
  std::vector<int64_t> shape;
  std::span<const std::byte> bytes;
  /// Keeps `bytes` alive.
  std::shared_ptr<const void> owner;
  /// Set instead of `bytes` for a matrix that a pass derives from another. It
  /// writes some rows, and several threads may call it at once.
  std::function<void(int64_t first, int64_t count, std::byte *out)> derive;

  int64_t getColumnCount() const { return shape.empty() ? 1 : shape.back(); }
  int64_t getRowCount() const {
    int64_t count = 1;
    for (size_t axis = 0; axis + 1 < shape.size(); ++axis)
      count *= shape[axis];
    return count;
  }
  int64_t getRowBytes() const {
    return encoding->getRowBytes(getColumnCount());
  }

  /// The bytes of `count` rows, which may be put in `buffer`.
  const std::byte *read(int64_t first, int64_t count,
                        std::vector<std::byte> &buffer) const {
    if (!derive)
      return bytes.data() + first * getRowBytes();
    buffer.resize(count * getRowBytes());
    derive(first, count, buffer.data());
    return buffer.data();
  }
};

/// What each `rlx.weight` names. Weights stay out of the IR, so that baking a
/// large model takes the memory of baking a small one.
using WeightStore = std::map<std::string, WeightData, std::less<>>;

} // namespace rlx
