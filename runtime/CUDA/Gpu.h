#pragma once

#include "runtime/CUDA/Driver.h"
#include "runtime/Support/Error.h"

#include <functional>

namespace rlx::cuda {

/// A failed call to the driver.
class DriverError : public Error {
public:
  DriverError(const std::string &file, const std::string &gpuName,
              const std::string &cause)
      : Error({ErrorCode::SystemFailure, file,
               "check the GPU with nvidia-smi, or run on the CPU"},
              formatText("{} failed ({})", gpuName, cause)),
        cause(cause) {}
  /// From `Driver::describe`.
  std::string cause;
};

/// A resource of the driver, released when this is destroyed.
template <typename Handle>
using Owned =
    std::unique_ptr<std::remove_pointer_t<Handle>, std::function<void(Handle)>>;

/// The first visible GPU and its primary context, which the host program may
/// also use. Thread-safe.
class Gpu : public Driver {
public:
  /// Makes the context current on this thread, until destroyed.
  class Scope {
  public:
    explicit Scope(const Gpu &gpu)
        : gpu(gpu),
          isPushed(gpu.cuCtxPushCurrent.call(gpu.context) == kSuccess) {}
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;
    ~Scope() {
      ContextHandle popped = nullptr;
      // Otherwise this would pop the host program's own context.
      if (isPushed)
        gpu.cuCtxPopCurrent.call(&popped);
    }

  private:
    const Gpu &gpu;
    bool isPushed;
  };

  /// Messages start with `path`. Throws `DeviceUnavailable` if there is no GPU.
  Gpu(const Driver &driver, std::string path);
  Gpu(const Gpu &) = delete;
  Gpu &operator=(const Gpu &) = delete;
  ~Gpu();

  /// Separate from the constructor because it is slow.
  void createContext();

  /// Calls the driver, within a `Scope`, and throws `DriverError` on failure.
  template <typename... Parameters>
  void operator()(Entry<Parameters...> Driver::*function,
                  std::type_identity_t<Parameters>... arguments) const {
    check((this->*function).name, (this->*function).call(arguments...));
  }
  void check(const char *function, Result result) const;

  template <typename Handle>
  Owned<Handle> adoptHandle(Handle handle,
                            Entry<Handle> Driver::*release) const {
    return {handle, [this, release](Handle released) {
              Scope scope(*this);
              (this->*release).call(released);
            }};
  }

  // These need a `Scope`.
  int64_t getFreeBytes() const;
  /// The pointer is a device address.
  Owned<std::byte *> allocate(size_t bytes) const;
  Owned<void *> allocatePinned(size_t bytes, unsigned flags = 0) const;
  Owned<Stream> createStream() const;
  Owned<Event> createEvent(unsigned flags) const;

  std::string name;
  /// 90 for compute capability 9.0.
  int capability = 0;

private:
  std::string path;
  int device = 0;
  ContextHandle context = nullptr;
};

inline uint64_t getDeviceAddress(const Owned<std::byte *> &memory) {
  return reinterpret_cast<uint64_t>(memory.get());
}

} // namespace rlx::cuda
