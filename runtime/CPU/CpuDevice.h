#pragma once

#include "runtime/Core/Device.h"

namespace rlx::cpu {

constexpr Device::Limits kLimits{.maxStepTokenCount = 512,
                                 .maxRunAheadStepCount = 0};

/// Both throw `DeviceUnavailable` if this processor runs none of the artifact's
/// variants.
const fb::TargetT &findTarget(const Artifact &artifact,
                              std::string_view variant);
std::unique_ptr<Device> load(const Artifact &artifact,
                             const LoadOptions &options);

} // namespace rlx::cpu
