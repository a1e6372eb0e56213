// Float matrices as TQ2_0 or Q8_0, with the bytes that GGUF's tools give. Each
// row is padded with zeros to whole blocks.
#pragma once

#include "lib/Weights/WeightStore.h"

#include <optional>

namespace rlx {

struct Packing {
  std::optional<WeightData> packed;
  /// For the weight table: the packing, or why there is none.
  std::string note;
};

/// Packs only if that is lossless.
Packing packTernary(const WeightData &matrix);
/// Unchecked: each block must hold only 0, d and -d, for one f16 value d.
WeightData encodeAsTernary(const WeightData &matrix);
Packing packQ8(const WeightData &matrix);

} // namespace rlx
