#pragma once

#include "runtime/Core/Device.h"

namespace rlx::metal {

/// No step runs ahead: Metal defines shared memory only between command
/// buffers, and the host would have to write to the ring during one.
constexpr Device::Limits kLimits{.maxStepTokenCount = 512,
                                 .maxRunAheadStepCount = 0};

bool isAvailableInBuild();

/// Both throw `DeviceUnavailable` if this build lacks Metal, or the GPU is too
/// old.
const fb::TargetT &findTarget(const Artifact &artifact,
                              std::string_view variant);
std::unique_ptr<Device> load(const Artifact &artifact,
                             const LoadOptions &options);

} // namespace rlx::metal
