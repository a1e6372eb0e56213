#pragma once

#include "runtime/CUDA/Driver.h"
#include "runtime/Core/Device.h"

namespace rlx::cuda {

constexpr Device::Limits kLimits{.maxStepTokenCount = 2048,
                                 .maxRunAheadStepCount = 2,
                                 .maxUnpaddedRowCount = 16,
                                 .rowCost = 0.02F};

/// Both throw `DeviceUnavailable` if no GPU supports one of the artifact's
/// variants.
const fb::TargetT &findTarget(const Artifact &artifact,
                              std::string_view variant);
std::unique_ptr<Device> load(const Artifact &artifact,
                             const LoadOptions &options,
                             const Driver &driver = Driver::open());

} // namespace rlx::cuda
