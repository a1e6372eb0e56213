// The entry points that allocate, copy and fill memory.
#include "test/Support/Emulator/Context.h"

#include <cstring>

namespace rlx::emulator {
namespace {

size_t getTotalBytes() {
  return size_t(readEnvironmentInt("MEMORY_MIB", 1024)) << 20;
}

size_t getFreeBytes(const Context &context) {
  return getTotalBytes() -
         std::min(getTotalBytes(), context.memory.getDeviceBytes());
}

/// Submits `access` of a range, which is looked up again each time a graph
/// runs.
Status submitOnRange(Handle stream, DevicePointer address, size_t bytes,
                     const std::function<void(std::byte *)> &access) {
  return withContext([&](Context &context) {
    if (bytes)
      context.submitSerial(stream, [=, &context] {
        access(context.memory.getHostPointer(address, bytes));
      });
  });
}

} // namespace

Status cuMemGetInfo_v2(size_t *free, size_t *total) {
  return withContext([&](Context &context) {
    requireCurrent();
    *free = getFreeBytes(context);
    *total = getTotalBytes();
  });
}

Status cuMemAlloc_v2(DevicePointer *pointer, size_t bytes) {
  return withContext([&](Context &context) {
    requireCurrent();
    if (bytes > getFreeBytes(context))
      fail(Status::OutOfMemory);
    *pointer = context.memory.allocateDevice(bytes);
  });
}

Status cuMemFree_v2(DevicePointer pointer) {
  return withContext([&](Context &context) {
    if (pointer)
      context.memory.release(pointer, false);
  });
}

Status cuMemHostAlloc(void **pointer, size_t bytes, unsigned) {
  return withContext([&](Context &context) {
    requireCurrent();
    *pointer = context.memory.allocateHost(bytes);
  });
}

Status cuMemHostGetDevicePointer_v2(DevicePointer *pointer, void *host,
                                    unsigned) {
  return withContext([&](Context &context) {
    *pointer = reinterpret_cast<DevicePointer>(host);
    context.memory.getHostPointer(*pointer, 1);
  });
}

Status cuMemFreeHost(void *pointer) {
  return withContext([&](Context &context) {
    if (pointer)
      context.memory.release(reinterpret_cast<DevicePointer>(pointer), true);
  });
}

Status cuMemcpyHtoDAsync_v2(DevicePointer to, const void *from, size_t bytes,
                            Handle stream) {
  return submitOnRange(stream, to, bytes, [=](std::byte *device) {
    std::memcpy(device, from, bytes);
  });
}

Status cuMemcpyDtoHAsync_v2(void *to, DevicePointer from, size_t bytes,
                            Handle stream) {
  return submitOnRange(stream, from, bytes, [=](std::byte *device) {
    std::memcpy(to, device, bytes);
  });
}

Status cuMemsetD8Async(DevicePointer to, unsigned char value, size_t bytes,
                       Handle stream) {
  return submitOnRange(stream, to, bytes, [=](std::byte *device) {
    std::memset(device, value, bytes);
  });
}

} // namespace rlx::emulator
