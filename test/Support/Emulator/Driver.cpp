// An emulated NVIDIA libcuda.so.1 that interprets PTX on the host. Select
// it with LD_LIBRARY_PATH=build/emulator. Work is done before a call returns. A
// kernel's fault is printed with its block, thread and PTX line, and is sticky.
//
//   RLX_EMULATOR_SM=80             capability 8.0 and 163 KiB of shared memory,
//                                  not 9.0 and 227 KiB
//   RLX_EMULATOR_REVERSE=1         run warps and blocks in reverse order
//   RLX_EMULATOR_MEMORY_MIB=N      the GPU memory size, 1024 by default
//   RLX_EMULATOR_FAIL_CAPTURES=N   the next N graph captures fail
//   RLX_EMULATOR_FAIL_GRAPHS=N     the next N graph instantiations fail
//
// Each is read at every use, and the last two are decremented in place.
#include "test/Support/Emulator/Context.h"

#include <cstdio>
#include <mutex>
#include <utility>

namespace rlx::emulator {
namespace {

constexpr const char *kVariablePrefix = "RLX_EMULATOR_";

std::mutex driverMutex;
/// Never destroyed at exit, when the program's own statics may still use it.
Context *primaryContext = nullptr;
int referenceCount = 0;
thread_local int contextDepth = 0;

void requireDevice(int device) {
  if (device != 0)
    fail(Status::InvalidDevice, "there is no device ", device);
}

} // namespace

int readEnvironmentInt(const std::string &name, int defaultValue) {
  const char *text = std::getenv((kVariablePrefix + name).c_str());
  if (!text || !*text)
    return defaultValue;
  char *end = nullptr;
  const long value = std::strtol(text, &end, 10);
  if (*end || value < 0 || value > INT32_MAX)
    fail(Status::InvalidValue, kVariablePrefix, name, " must be a number");
  return static_cast<int>(value);
}

bool consumeInjectedFailure(const std::string &name) {
  const int remainingCount = readEnvironmentInt(name);
  if (remainingCount)
    setenv((kVariablePrefix + name).c_str(),
           std::to_string(remainingCount - 1).c_str(), 1);
  return remainingCount;
}

Status catchExceptions(const std::function<void()> &body) {
  const std::scoped_lock lock(driverMutex);
  try {
    body();
    return Status::Success;
  } catch (const Failure &failure) {
    // Failures that a correct program recovers from have no message.
    if (*failure.what())
      std::fprintf(stderr, "CUDA emulator: %s\n", failure.what());
    return failure.status;
  } catch (const std::exception &error) {
    std::fprintf(stderr, "CUDA emulator: %s\n", error.what());
    return Status::InvalidValue;
  }
}

Status withContext(const std::function<void(Context &)> &body) {
  return catchExceptions([&] {
    if (!primaryContext)
      fail(Status::InvalidContext, "no context is retained");
    if (primaryContext->stickyError != Status::Success)
      fail(primaryContext->stickyError);
    body(*primaryContext);
  });
}

void runUnlocked(const Work &work) {
  driverMutex.unlock();
  work();
  driverMutex.lock();
}

void requireCurrent() {
  if (contextDepth == 0)
    fail(Status::InvalidContext, "this thread has no current context");
}

Status cuInit(unsigned) { return Status::Success; }

Status cuGetErrorName(Status status, const char **name) {
  using enum Status;
  static constexpr std::pair<Status, const char *> kNames[] = {
      {Success, "CUDA_SUCCESS"},
      {InvalidValue, "CUDA_ERROR_INVALID_VALUE"},
      {OutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY"},
      {InvalidDevice, "CUDA_ERROR_INVALID_DEVICE"},
      {InvalidContext, "CUDA_ERROR_INVALID_CONTEXT"},
      {NoBinaryForGpu, "CUDA_ERROR_NO_BINARY_FOR_GPU"},
      {InvalidPtx, "CUDA_ERROR_INVALID_PTX"},
      {InvalidHandle, "CUDA_ERROR_INVALID_HANDLE"},
      {IllegalState, "CUDA_ERROR_ILLEGAL_STATE"},
      {NotFound, "CUDA_ERROR_NOT_FOUND"},
      {IllegalAddress, "CUDA_ERROR_ILLEGAL_ADDRESS"},
      {LaunchTimeout, "CUDA_ERROR_LAUNCH_TIMEOUT"},
      {IllegalInstruction, "CUDA_ERROR_ILLEGAL_INSTRUCTION"},
      {MisalignedAddress, "CUDA_ERROR_MISALIGNED_ADDRESS"},
      {LaunchFailed, "CUDA_ERROR_LAUNCH_FAILED"},
      {CaptureUnsupported, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"},
      {CaptureInvalidated, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED"}};
  *name = nullptr;
  for (const auto &[known, text] : kNames)
    if (known == status)
      *name = text;
  return *name ? Success : InvalidValue;
}

Status cuDeviceGet(int *device, int ordinal) {
  return catchExceptions([&] { requireDevice(*device = ordinal); });
}

Status cuDeviceGetName(char *name, int size, int device) {
  return catchExceptions([&] {
    requireDevice(device);
    std::snprintf(name, size, "PTX emulator");
  });
}

Status cuDeviceGetAttribute(int *value, int attribute, int device) {
  return catchExceptions([&] {
    requireDevice(device);
    if (attribute == cuda::kAttributeCapabilityMajor)
      *value = getArchitecture() / 10;
    else if (attribute == cuda::kAttributeCapabilityMinor)
      *value = getArchitecture() % 10;
    else
      fail(Status::InvalidValue, "device attribute ", attribute, " is unknown");
  });
}

Status cuDevicePrimaryCtxRetain(Handle *context, int device) {
  return catchExceptions([&] {
    requireDevice(device);
    if (referenceCount++ == 0)
      primaryContext = new Context;
    *context = primaryContext;
  });
}

Status cuDevicePrimaryCtxRelease_v2(int device) {
  return catchExceptions([&] {
    requireDevice(device);
    if (!primaryContext)
      fail(Status::InvalidContext, "no context is retained");
    if (--referenceCount == 0)
      delete std::exchange(primaryContext, nullptr);
  });
}

Status cuCtxPushCurrent_v2(Handle context) {
  return catchExceptions([&] {
    if (!context || context != primaryContext)
      fail(Status::InvalidContext, "the context is not retained");
    ++contextDepth;
  });
}

Status cuCtxPopCurrent_v2(Handle *context) {
  return catchExceptions([&] {
    requireCurrent();
    --contextDepth;
    if (context)
      *context = primaryContext;
  });
}

} // namespace rlx::emulator
