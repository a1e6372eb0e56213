#include "runtime/API/Backends.h"

#include "runtime/CPU/CpuDevice.h"
#include "runtime/CUDA/CudaDevice.h"
#include "runtime/Metal/MetalDevice.h"

#include <algorithm>

namespace rlx {
namespace {

/// Fastest first.
constexpr std::array kBackends = {
    Backend{"cuda", cuda::kLimits, cuda::findTarget,
            [](const Artifact &artifact, const LoadOptions &options) {
              return cuda::load(artifact, options);
            }},
    Backend{"metal", metal::kLimits, metal::findTarget, metal::load},
    Backend{"cpu", cpu::kLimits, cpu::findTarget, cpu::load}};

} // namespace

const Backend *findBackend(std::string_view name) {
  auto found = std::ranges::find(kBackends, name, &Backend::name);
  return found == kBackends.end() ? nullptr : &*found;
}

std::string findIncompatibility(const Artifact &artifact,
                                const fb::TargetT &target) {
  const Backend *backend = findBackend(target.backend);
  if (!backend)
    return "this runtime has no " + target.backend + " back end";
  try {
    backend->findTarget(artifact, target.variant);
    return {};
  } catch (const Error &error) {
    if (error.code != ErrorCode::DeviceUnavailable)
      throw;
    return error.what();
  }
}

std::unique_ptr<Device> loadDevice(const Artifact &artifact,
                                   std::string_view backendName,
                                   const LoadOptions &options) {
  const auto &targets = artifact.getManifest().targets;
  std::string failureReasons;
  for (const Backend &backend : kBackends) {
    auto matches = [&](const auto &target) {
      return target->backend == backend.name &&
             (options.variant.empty() || target->variant == options.variant);
    };
    // `auto` tries Metal, and reports its failure, only in a build that has it.
    const bool isAutoCandidate =
        backend.name != "metal" || metal::isAvailableInBuild();
    if (((backendName != "auto" || !isAutoCandidate) &&
         backendName != backend.name) ||
        std::ranges::none_of(targets, matches))
      continue;
    try {
      std::unique_ptr<Device> device = backend.load(artifact, options);
      if (!failureReasons.empty())
        options.log(LogLevel::Info, failureReasons);
      return device;
    } catch (const Error &error) {
      if (error.code != ErrorCode::DeviceUnavailable)
        throw;
      failureReasons += (failureReasons.empty() ? "" : "; ") +
                        ("cannot use " + std::string(backend.name) + ": ") +
                        error.what();
    }
  }

  std::string availableTargets;
  for (const auto &target : targets)
    availableTargets += (availableTargets.empty() ? "" : ", ") +
                        target->backend + ":" + target->variant;
  if (failureReasons.empty())
    failureReasons =
        "there is no code for device '" + std::string(backendName) + "'" +
        (options.variant.empty() ? ""
                                 : " and variant '" + options.variant + "'");
  fail({.code = ErrorCode::DeviceUnavailable,
        .file = artifact.path(),
        .hint = formatText("choose another device or variant (it holds {}), or "
                           "bake it for another target",
                           availableTargets)},
       "{}", failureReasons);
}

} // namespace rlx
