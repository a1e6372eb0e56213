// Replaces MetalDevice.cpp in a build without Metal.
#include "runtime/Metal/MetalDevice.h"

namespace rlx::metal {
namespace {

constexpr const char *kUnavailableMessage =
    "Metal is not in this build; on a Mac, build rlx with -DRLX_METAL=ON";

} // namespace

bool isAvailableInBuild() { return false; }

const fb::TargetT &findTarget(const Artifact &, std::string_view) {
  fail({.code = ErrorCode::DeviceUnavailable}, "{}", kUnavailableMessage);
}

std::unique_ptr<Device> load(const Artifact &, const LoadOptions &) {
  fail({.code = ErrorCode::DeviceUnavailable}, "{}", kUnavailableMessage);
}

} // namespace rlx::metal
