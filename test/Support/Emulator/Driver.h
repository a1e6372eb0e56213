// The subset of CUDA's driver API that the runtime uses, with NVIDIA's ABI.
// Handles are opaque pointers.
#pragma once

#include "runtime/CUDA/Driver.h"
#include "test/Support/Emulator/Status.h"

#include <array>
#include <cstddef>

namespace rlx::emulator {

using Handle = void *;
using DevicePointer = std::uint64_t;

using cuda::LaunchConfig;

// NOLINTBEGIN(readability-identifier-naming)
#pragma GCC visibility push(default)
extern "C" {
Status cuInit(unsigned flags);
Status cuGetErrorName(Status status, const char **name);
Status cuDeviceGet(int *device, int ordinal);
Status cuDeviceGetName(char *name, int size, int device);
Status cuDeviceGetAttribute(int *value, int attribute, int device);
Status cuDevicePrimaryCtxRetain(Handle *context, int device);
Status cuDevicePrimaryCtxRelease_v2(int device);
Status cuCtxPushCurrent_v2(Handle context);
Status cuCtxPopCurrent_v2(Handle *context);

Status cuMemGetInfo_v2(size_t *free, size_t *total);
Status cuMemAlloc_v2(DevicePointer *pointer, size_t bytes);
Status cuMemFree_v2(DevicePointer pointer);
Status cuMemHostAlloc(void **pointer, size_t bytes, unsigned flags);
Status cuMemHostGetDevicePointer_v2(DevicePointer *pointer, void *host,
                                    unsigned flags);
Status cuMemFreeHost(void *pointer);
Status cuMemcpyHtoDAsync_v2(DevicePointer to, const void *from, size_t bytes,
                            Handle stream);
Status cuMemcpyDtoHAsync_v2(void *to, DevicePointer from, size_t bytes,
                            Handle stream);
Status cuMemsetD8Async(DevicePointer to, unsigned char value, size_t bytes,
                       Handle stream);

Status cuModuleLoadDataEx(Handle *module, const void *image, unsigned count,
                          const int *options, void **values);
Status cuModuleUnload(Handle module);
Status cuModuleGetFunction(Handle *function, Handle module, const char *name);
Status cuFuncSetAttribute(Handle function, int attribute, int value);
Status cuLaunchKernelEx(const LaunchConfig *config, Handle function,
                        void **parameters, void **extra);
Status cuLaunchHostFunc(Handle stream, void (*function)(void *), void *data);

Status cuStreamCreate(Handle *stream, unsigned flags);
Status cuStreamDestroy_v2(Handle stream);
Status cuStreamSynchronize(Handle stream);
Status cuStreamQuery(Handle stream);
Status cuStreamBeginCapture_v2(Handle stream, int mode);
Status cuStreamEndCapture(Handle stream, Handle *graph);
Status cuGraphInstantiateWithFlags(Handle *executable, Handle graph,
                                   unsigned long long flags);
Status cuGraphLaunch(Handle executable, Handle stream);
Status cuGraphDestroy(Handle graph);
Status cuGraphExecDestroy(Handle executable);
Status cuEventCreate(Handle *event, unsigned flags);
Status cuEventRecord(Handle event, Handle stream);
Status cuEventSynchronize(Handle event);
Status cuEventElapsedTime(float *milliseconds, Handle start, Handle end);
Status cuEventDestroy_v2(Handle event);
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)

} // namespace rlx::emulator
