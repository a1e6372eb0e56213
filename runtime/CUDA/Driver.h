// The part of NVIDIA's driver API that the runtime uses, declared here so that
// building it needs no toolkit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace rlx::cuda {

using Result = int;
constexpr Result kSuccess = 0;
constexpr Result kOutOfMemory = 2;
constexpr Result kNotReady = 600;

using ContextHandle = struct OpaqueContext *;
using Module = struct OpaqueModule *;
using Function = struct OpaqueFunction *;
using Stream = struct OpaqueStream *;
using Event = struct OpaqueEvent *;
using Graph = struct OpaqueGraph *;
using GraphExec = struct OpaqueGraphExec *;

constexpr int kAttributeCapabilityMajor = 75;
constexpr int kAttributeCapabilityMinor = 76;
constexpr int kFunctionMaxDynamicSharedBytes = 8;
constexpr int kJitErrorLog = 5;
constexpr int kJitErrorLogBytes = 6;
constexpr int kLaunchProgrammaticSerialization = 6;
constexpr int kCaptureThreadLocal = 1;
constexpr unsigned kHostAllocDeviceMap = 2;
constexpr unsigned kStreamNonBlocking = 1;
constexpr unsigned kEventDisableTiming = 2;

struct LaunchAttribute {
  int id;
  alignas(8) int value[16];
};

struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned sharedBytes;
  Stream stream;
  const LaunchAttribute *attributes;
  unsigned attributeCount;
};

// clang-format off
/// X(name, the exported symbol's suffix, parameters...)
#define RLX_CUDA_FUNCTIONS(X)                                                  \
  X(cuInit, "", unsigned)                                                      \
  X(cuGetErrorName, "", Result, const char **)                                 \
  X(cuDeviceGet, "", int *, int)                                               \
  X(cuDeviceGetName, "", char *, int, int)                                     \
  X(cuDeviceGetAttribute, "", int *, int, int)                                 \
  X(cuDevicePrimaryCtxRetain, "", ContextHandle *, int)                        \
  X(cuDevicePrimaryCtxRelease, "_v2", int)                                     \
  X(cuCtxPushCurrent, "_v2", ContextHandle)                                    \
  X(cuCtxPopCurrent, "_v2", ContextHandle *)                                   \
  X(cuMemGetInfo, "_v2", size_t *, size_t *)                                   \
  X(cuMemAlloc, "_v2", uint64_t *, size_t)                                     \
  X(cuMemFree, "_v2", uint64_t)                                                \
  X(cuMemHostAlloc, "", void **, size_t, unsigned)                             \
  X(cuMemHostGetDevicePointer, "_v2", uint64_t *, void *, unsigned)            \
  X(cuMemFreeHost, "", void *)                                                 \
  X(cuMemcpyHtoDAsync, "_v2", uint64_t, const void *, size_t, Stream)          \
  X(cuMemcpyDtoHAsync, "_v2", void *, uint64_t, size_t, Stream)                \
  X(cuMemsetD8Async, "", uint64_t, unsigned char, size_t, Stream)              \
  X(cuModuleLoadDataEx, "", Module *, const void *, unsigned, int *, void **)  \
  X(cuModuleUnload, "", Module)                                                \
  X(cuModuleGetFunction, "", Function *, Module, const char *)                 \
  X(cuFuncSetAttribute, "", Function, int, int)                                \
  X(cuLaunchKernelEx, "", const LaunchConfig *, Function, void **, void **)    \
  X(cuLaunchHostFunc, "", Stream, void (*)(void *), void *)                    \
  X(cuStreamCreate, "", Stream *, unsigned)                                    \
  X(cuStreamDestroy, "_v2", Stream)                                            \
  X(cuStreamSynchronize, "", Stream)                                           \
  X(cuStreamQuery, "", Stream)                                                 \
  X(cuStreamBeginCapture, "_v2", Stream, int)                                  \
  X(cuStreamEndCapture, "", Stream, Graph *)                                   \
  X(cuGraphInstantiateWithFlags, "", GraphExec *, Graph, unsigned long long)   \
  X(cuGraphLaunch, "", GraphExec, Stream)                                      \
  X(cuGraphDestroy, "", Graph)                                                 \
  X(cuGraphExecDestroy, "", GraphExec)                                         \
  X(cuEventCreate, "", Event *, unsigned)                                      \
  X(cuEventRecord, "", Event, Stream)                                          \
  X(cuEventSynchronize, "", Event)                                             \
  X(cuEventElapsedTime, "", float *, Event, Event)                             \
  X(cuEventDestroy, "_v2", Event)
// clang-format on

template <typename... Parameters>
struct Entry {
  const char *name;
  Result (*call)(Parameters...) = nullptr;
};

/// The one table of symbols. Tests may replace entries.
struct Driver {
#define RLX_DECLARE(name, suffix, ...) Entry<__VA_ARGS__> name{#name};
  RLX_CUDA_FUNCTIONS(RLX_DECLARE)
#undef RLX_DECLARE

  /// The library stays loaded: it runs its own threads. Throws
  /// `DeviceUnavailable`.
  static Driver open(const char *library = "libcuda.so.1");

  /// "cuInit: CUDA_ERROR_NO_DEVICE"
  std::string describe(const char *function, Result result) const;
};

} // namespace rlx::cuda
