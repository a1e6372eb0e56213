// How a general graph's tensors appear in a plan. An input or an output is the
// buffer of that kind and name; a param is State.
#pragma once

#include "runtime/Format/Artifact_generated.h"

#include <optional>
#include <span>

namespace rlx {

/// An input of one i32 that counts the forwards, from which random ops draw.
constexpr std::string_view kForwardCount = "rlx.forwards";

inline std::string getParamBufferName(std::string_view name) {
  return "param." + std::string(name);
}

/// Nothing unless `type` is of plain numbers and the shape is a possible one.
std::optional<size_t> getTensorByteSize(std::string_view type,
                                        std::span<const int64_t> shape);
inline std::optional<size_t> getTensorByteSize(const fb::TensorT &tensor) {
  return getTensorByteSize(tensor.type, tensor.shape);
}

/// For messages: "[2, 3]" and "f32 [2, 3]".
std::string describeShape(std::span<const int64_t> shape);
std::string describeTensor(std::string_view type,
                           std::span<const int64_t> shape);

} // namespace rlx
