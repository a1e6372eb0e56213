#include "runtime/CUDA/Gpu.h"

#include "runtime/Core/Device.h"
#include "runtime/Support/Host.h"

namespace rlx::cuda {

Gpu::Gpu(const Driver &driver, std::string path)
    : Driver(driver), path(std::move(path)) {
  auto require = [&](const auto &entry, auto... arguments) {
    if (Result result = entry.call(arguments...); result != kSuccess)
      fail({.code = ErrorCode::DeviceUnavailable},
           "there is no usable NVIDIA GPU ({})", describe(entry.name, result));
  };
  require(cuInit, 0);
  require(cuDeviceGet, &device, 0);
  std::array<char, 256> text{};
  require(cuDeviceGetName, text.data(), text.size() - 1, device);
  name = text.data();
  int major = 0;
  int minor = 0;
  require(cuDeviceGetAttribute, &major, kAttributeCapabilityMajor, device);
  require(cuDeviceGetAttribute, &minor, kAttributeCapabilityMinor, device);
  capability = major * 10 + minor;
}

Gpu::~Gpu() {
  if (context)
    cuDevicePrimaryCtxRelease.call(device);
}

void Gpu::createContext() {
  (*this)(&Driver::cuDevicePrimaryCtxRetain, &context, device);
}

void Gpu::check(const char *function, Result result) const {
  if (result == kSuccess)
    return;
  throw DriverError(path, name, describe(function, result));
}

int64_t Gpu::getFreeBytes() const {
  size_t free = 0;
  size_t total = 0;
  (*this)(&Driver::cuMemGetInfo, &free, &total);
  return static_cast<int64_t>(free);
}

Owned<std::byte *> Gpu::allocate(size_t bytes) const {
  uint64_t address = 0;
  // The driver rejects a size of 0.
  Result result = cuMemAlloc.call(&address, std::max<size_t>(bytes, 1));
  if (result == kOutOfMemory)
    fail({.code = ErrorCode::ResourceExhausted,
          .file = path,
          .hint = "free GPU memory, or use a smaller model or context"},
         "it needs {} and {} has {} free", describeBytes(bytes), name,
         describeBytes(getFreeBytes()));
  check(cuMemAlloc.name, result);
  return {reinterpret_cast<std::byte *>(address), [this, address](std::byte *) {
            Scope scope(*this);
            cuMemFree.call(address);
          }};
}

Owned<void *> Gpu::allocatePinned(size_t bytes, unsigned flags) const {
  void *host = nullptr;
  (*this)(&Driver::cuMemHostAlloc, &host, bytes, flags);
  return adoptHandle(host, &Driver::cuMemFreeHost);
}

Owned<Stream> Gpu::createStream() const {
  Stream stream = nullptr;
  (*this)(&Driver::cuStreamCreate, &stream, kStreamNonBlocking);
  return adoptHandle(stream, &Driver::cuStreamDestroy);
}

Owned<Event> Gpu::createEvent(unsigned flags) const {
  Event event = nullptr;
  (*this)(&Driver::cuEventCreate, &event, flags);
  return adoptHandle(event, &Driver::cuEventDestroy);
}

} // namespace rlx::cuda
