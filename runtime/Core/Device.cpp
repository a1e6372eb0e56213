#include "runtime/Core/Device.h"

namespace rlx {

void checkDriverNotInherited(const ProcessOwner &owner) {
  if (owner.isInherited())
    fail({.code = ErrorCode::DeviceUnavailable,
          .hint = "load the model only after the fork, or start the process "
                  "with spawn"},
         "a forked child cannot use a GPU that its parent has initialised");
}

void Device::checkUsable() const {
  if (!supportsFork())
    checkDriverNotInherited(owner);
  if (hasMappedWeights())
    loadedArtifact.checkUnmodified();
}

const fb::TargetT &
selectTarget(const Artifact &artifact, std::string_view backend,
             std::string_view variant, std::string_view device,
             const std::function<bool(std::string_view)> &canRun) {
  const fb::TargetT *best = nullptr;
  std::string unsupportedVariants;
  for (const auto &target : artifact.getManifest().targets) {
    if (target->backend != backend ||
        (!variant.empty() && target->variant != variant))
      continue;
    if (canRun(target->variant))
      best = target.get();
    else
      unsupportedVariants +=
          (unsupportedVariants.empty() ? "" : " or ") + target->variant;
  }
  if (!best)
    fail({.code = ErrorCode::DeviceUnavailable}, "{} cannot run {}", device,
         unsupportedVariants);
  return *best;
}

} // namespace rlx
