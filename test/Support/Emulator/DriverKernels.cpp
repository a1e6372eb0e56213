// The entry points that load and launch kernels.
#include "test/Support/Emulator/Context.h"
#include "test/Support/Emulator/Scheduler.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <span>

namespace rlx::emulator {
namespace {

void writeErrorLog(std::span<const int> options, void **values,
                   const char *message) {
  char *log = nullptr;
  size_t size = 0;
  for (size_t i = 0; i < options.size(); ++i) {
    if (options[i] == cuda::kJitErrorLog)
      log = static_cast<char *>(values[i]);
    if (options[i] == cuda::kJitErrorLogBytes)
      size = reinterpret_cast<size_t>(values[i]);
  }
  if (log)
    std::snprintf(log, size, "%s", message);
}

Module loadModule(std::string_view image) {
  if (image.starts_with("\177ELF"))
    fail(Status::NoBinaryForGpu);
  Module module = parseModule(image);
  if (module.architecture > getArchitecture())
    fail(Status::InvalidPtx, "PTX for sm_", module.architecture,
         " cannot run on sm_", getArchitecture());
  return module;
}

void checkShape(const LaunchConfig &config, const Function &function) {
  const Kernel &kernel = *function.kernel;
  const std::uint64_t threadCount = getVolume(std::to_array(config.block));
  if (threadCount == 0 || threadCount > kernel.maxThreadCount ||
      (kernel.requiredThreadCount && threadCount != kernel.requiredThreadCount))
    fail(Status::InvalidValue, "kernel ", kernel.name, " cannot have ",
         threadCount, " threads in a block");
  const auto [x, y, z] = config.grid;
  if (getVolume(std::to_array(config.grid)) == 0 || x > INT32_MAX ||
      std::max(y, z) > UINT16_MAX)
    fail(Status::InvalidValue, "kernel ", kernel.name,
         " cannot have a grid of ", x, " by ", y, " by ", z);
  if (config.sharedBytes > function.maxSharedBytes)
    fail(Status::InvalidValue, "kernel ", kernel.name, " is launched with ",
         config.sharedBytes, " bytes of shared memory but may have ",
         function.maxSharedBytes, "; raise that with cuFuncSetAttribute");
}

bool isDependentLaunch(const LaunchConfig &config) {
  bool allowed = false;
  for (const auto &[id, value] :
       std::span(config.attributes, config.attributeCount)) {
    if (id != cuda::kLaunchProgrammaticSerialization)
      fail(Status::InvalidValue, "launch attribute ", id, " is unknown");
    allowed = value[0];
  }
  return allowed && getArchitecture() >= 90;
}

} // namespace

Status cuModuleLoadDataEx(Handle *module, const void *image, unsigned count,
                          const int *options, void **values) {
  return withContext([&](Context &context) {
    requireCurrent();
    try {
      *module =
          context.modules.add({loadModule(static_cast<const char *>(image))});
    } catch (const Failure &failure) {
      writeErrorLog({options, count}, values, failure.what());
      throw;
    }
    LoadedModule &loaded = *context.modules[*module];
    for (const Kernel &kernel : loaded.module.kernels)
      loaded.functions[kernel.name] = context.functions.add({*module, &kernel});
  });
}

Status cuModuleUnload(Handle module) {
  return withContext([&](Context &context) {
    for (const auto &[name, function] : context.modules[module]->functions)
      context.functions.remove(function);
    context.modules.remove(module);
  });
}

Status cuModuleGetFunction(Handle *function, Handle module, const char *name) {
  return withContext([&](Context &context) {
    const auto &functions = context.modules[module]->functions;
    if (!functions.contains(name))
      fail(Status::NotFound, "the module has no kernel ", name);
    *function = functions.at(name);
  });
}

Status cuFuncSetAttribute(Handle function, int attribute, int value) {
  return withContext([&](Context &context) {
    if (attribute != cuda::kFunctionMaxDynamicSharedBytes)
      fail(Status::InvalidValue, "function attribute ", attribute,
           " is unknown");
    const int maxBytes = (getArchitecture() >= 90 ? 227 : 163) << 10;
    if (value < 0 || value > maxBytes)
      fail(Status::InvalidValue, "kernel ",
           context.functions[function]->kernel->name, " asks for ", value,
           " bytes of shared memory; the device has ", maxBytes);
    context.functions[function]->maxSharedBytes = value;
  });
}

Status cuLaunchKernelEx(const LaunchConfig *config, Handle function,
                        void **parameters, void **extra) {
  return withContext([&](Context &context) {
    const Function &callee = *context.functions[function];
    const Kernel &kernel = *callee.kernel;
    checkShape(*config, callee);
    if (extra || (!parameters && !kernel.parameters.empty()))
      fail(Status::InvalidValue, "arguments must be given in kernelParams");
    Launch launch{&kernel,
                  std::to_array(config->grid),
                  std::to_array(config->block),
                  config->sharedBytes,
                  std::vector<std::byte>(kernel.parameterBytes),
                  isDependentLaunch(*config)};
    for (size_t i = 0; i < kernel.parameters.size(); ++i)
      std::memcpy(launch.parameters.data() + kernel.parameters[i].offset,
                  parameters[i], kernel.parameters[i].bytes);

    const std::weak_ptr module = context.modules[callee.module];
    context.submit(config->stream, [&context, launch, module]() mutable {
      if (module.expired())
        fail(Status::InvalidHandle, "a graph runs an unloaded module's kernel");
      const bool isReversed = readEnvironmentInt("REVERSE");
      try {
        execute(launch, context.memory, isReversed);
      } catch (const Failure &failure) {
        context.stickyError = failure.status;
        throw;
      }
    });
  });
}

} // namespace rlx::emulator
