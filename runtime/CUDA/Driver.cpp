#include "runtime/CUDA/Driver.h"

#include "runtime/Core/Device.h"

#include <dlfcn.h>

namespace rlx::cuda {

static_assert(sizeof(LaunchAttribute) == 72 && sizeof(LaunchConfig) == 56);

Driver Driver::open(const char *library) {
  static const ProcessOwner firstUser;
  void *handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  if (!handle)
    fail({.code = ErrorCode::DeviceUnavailable},
         "there is no NVIDIA driver ({})", dlerror());
  checkDriverNotInherited(firstUser);
  auto bind = [&](auto &entry, const char *symbol) {
    entry.call = reinterpret_cast<decltype(entry.call)>(dlsym(handle, symbol));
    if (!entry.call)
      fail({.code = ErrorCode::DeviceUnavailable},
           "the NVIDIA driver is too old: it lacks {}", symbol);
  };
  Driver driver;
#define RLX_BIND(name, suffix, ...) bind(driver.name, #name suffix);
  RLX_CUDA_FUNCTIONS(RLX_BIND)
#undef RLX_BIND
  return driver;
}

std::string Driver::describe(const char *function, Result result) const {
  const char *name = nullptr;
  cuGetErrorName.call(result, &name);
  return std::string(function) + ": " +
         (name ? name : "error " + std::to_string(result));
}

} // namespace rlx::cuda
