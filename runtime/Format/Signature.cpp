#include "runtime/Format/Signature.h"

#include "runtime/Format/Encoding.h"

#include <algorithm>

namespace rlx {

std::optional<size_t> getTensorByteSize(std::string_view type,
                                        std::span<const int64_t> shape) {
  constexpr int64_t kMaxElementCount = int64_t{1} << 48;
  const Encoding *encoding = findEncoding(type);
  if (!encoding || encoding->element == Element::Code)
    return std::nullopt;
  int64_t values = 1;
  for (int64_t size : shape) {
    if (size < 0 || size > kMaxElementCount / std::max<int64_t>(values, 1))
      return std::nullopt;
    values *= size;
  }
  return encoding->getRowBytes(values);
}

std::string describeShape(std::span<const int64_t> shape) {
  constexpr size_t kMaxShownRank = 20;
  std::string text = "[";
  for (size_t axis = 0; axis < std::min(shape.size(), kMaxShownRank); ++axis)
    text += (axis ? ", " : "") + std::to_string(shape[axis]);
  return text + (shape.size() > kMaxShownRank ? ", ...]" : "]");
}

std::string describeTensor(std::string_view type,
                           std::span<const int64_t> shape) {
  return std::string(type) + " " + describeShape(shape);
}

} // namespace rlx
