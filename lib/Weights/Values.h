// Decodes a weight's values on the host.
#pragma once

#include "lib/Weights/WeightStore.h"

#include <cstring>

namespace rlx {

/// A weight that owns its bytes.
WeightData createOwnedWeight(const Encoding &encoding,
                             std::vector<int64_t> shape,
                             std::span<const std::byte> bytes);

float decodeHalf(uint16_t bits);
uint16_t encodeHalf(float value);

/// Decodes floats or whole quantised blocks until `out` is full.
void decodeFloats(const Encoding &encoding, const std::byte *bytes,
                  std::span<float> out);
std::vector<float> readFloats(const WeightData &weight);
/// Sign-extends the stored bits, even of an unsigned encoding.
std::vector<int64_t> readIntegers(const WeightData &weight);

/// Whether `test` is true of every row. After the first few rows it is called
/// from several threads. Stops at the first failure.
bool allRowsSatisfy(
    const WeightData &weight,
    const std::function<bool(int64_t, std::span<const float>)> &test);

/// The view of `source` with `shape` and `strides`, flattened to `rows` rows.
/// Its bytes are computed on demand.
WeightData createStridedView(WeightData source, std::vector<int64_t> shape,
                             std::vector<int64_t> strides, int64_t rows);

} // namespace rlx
