#pragma once

#include "runtime/Core/Device.h"

namespace rlx {

struct Backend {
  std::string_view name;
  Device::Limits limits;
  /// The target that `load` would select, found without loading anything. Both
  /// throw `DeviceUnavailable`.
  const fb::TargetT &(*findTarget)(const Artifact &, std::string_view variant);
  std::unique_ptr<Device> (*load)(const Artifact &, const LoadOptions &);
};

/// Null if this runtime has none of that name.
const Backend *findBackend(std::string_view name);

/// Why this machine cannot run `target`. Empty if it can.
std::string findIncompatibility(const Artifact &artifact,
                                const fb::TargetT &target);

/// Loads `artifact` on the back end named, or for "auto" on the fastest one
/// that this machine has. Throws `DeviceUnavailable` if there is none.
std::unique_ptr<Device> loadDevice(const Artifact &artifact,
                                   std::string_view backend,
                                   const LoadOptions &options);

} // namespace rlx
