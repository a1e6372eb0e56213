#include "runtime/CUDA/Kernels.h"

#include <charconv>

namespace rlx::cuda {
namespace {

/// "sm_90a" is {90, true}: its instructions exist on that capability alone.
struct Architecture {
  int capability = 0;
  bool isExact = false;
};

std::optional<Architecture> parseVariant(std::string_view variant) {
  if (!variant.starts_with("sm_"))
    return std::nullopt;
  Architecture parsed{.isExact = variant.ends_with('a')};
  const char *end = variant.data() + variant.size() - parsed.isExact;
  auto [parsedEnd, error] =
      std::from_chars(variant.data() + 3, end, parsed.capability);
  if (error != std::errc() || parsedEnd != end)
    return std::nullopt;
  return parsed;
}

} // namespace

bool canRun(std::string_view variant, int capability) {
  std::optional<Architecture> required = parseVariant(variant);
  return required && (required->isExact ? capability == required->capability
                                        : capability >= required->capability);
}

Kernels::Kernels(const Gpu &gpu, const Device &device, const Log &log)
    : gpu(gpu) {
  const Artifact &artifact = device.getArtifact();
  const fb::TargetT &target = device.getTarget();
  std::string loadError;
  auto loadModule = [&](const fb::SectionT &section) {
    std::array<char, 2048> errors{};
    std::array options = {kJitErrorLog, kJitErrorLogBytes};
    std::array<void *, 2> values = {
        errors.data(), reinterpret_cast<void *>(errors.size() - 1)};
    Gpu::Scope scope(gpu);
    Module loaded = nullptr;
    Result result = gpu.cuModuleLoadDataEx.call(
        &loaded, artifact.readSection(section).c_str(), options.size(),
        options.data(), values.data());
    if (result == kOutOfMemory)
      fail({.code = ErrorCode::ResourceExhausted,
            .file = artifact.path(),
            .hint = "free GPU memory, or use a smaller model"},
           "{} has no memory left for the code", gpu.name);
    if (result == kSuccess)
      module = gpu.adoptHandle(loaded, &Driver::cuModuleUnload);
    else
      loadError = "the driver rejected the " + target.variant + " " +
                  section.kind + " (" +
                  gpu.describe(gpu.cuModuleLoadDataEx.name, result) +
                  (errors[0] ? ", " : "") + errors.data() + ")";
    return result == kSuccess;
  };

  // A cubin runs only within its major version.
  const fb::SectionT *cubin = artifact.findSection(target, "cubin");
  if (!cubin ||
      parseVariant(target.variant)->capability / 10 != gpu.capability / 10)
    log(LogLevel::Info,
        "there is no cubin for " + gpu.name + ", so the driver compiles PTX");
  else if (loadModule(*cubin))
    return;
  else
    log(LogLevel::Warning, loadError + ", so it compiles the PTX");

  const fb::SectionT *ptx = artifact.findSection(target, "ptx");
  if (!ptx)
    artifact.failCorrupt("target {} has no PTX", target.variant);
  if (!loadModule(*ptx))
    fail({.code = ErrorCode::SystemFailure,
          .file = artifact.path(),
          .hint = "update the NVIDIA driver"},
         "{}", loadError);
}

Function Kernels::getFunction(const fb::KernelT &kernel) const {
  Function function = nullptr;
  gpu(&Driver::cuModuleGetFunction, &function, module.get(),
      kernel.name.c_str());
  // A kernel may have 48 KiB, static memory included, without this attribute.
  if (kernel.shared_bytes > 0)
    gpu(&Driver::cuFuncSetAttribute, function, kFunctionMaxDynamicSharedBytes,
        kernel.shared_bytes);
  return function;
}

} // namespace rlx::cuda
