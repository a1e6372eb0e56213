// Global memory: the allocations, and which of their bytes are newly written.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace rlx::emulator {

/// A NaN in f16, bf16 and f32 alike. It fills memory that nothing has written.
constexpr int kPoison = 0xFF;

struct Free {
  void operator()(void *memory) const { std::free(memory); }
};
using Bytes = std::unique_ptr<std::byte, Free>;

struct Allocation {
  std::uint64_t address;
  std::uint64_t size;
  Bytes data;
  bool isOnHost;
  /// For each byte, the epoch in which a kernel last wrote it. Null until one
  /// does, so weights cost nothing.
  Bytes epochs;
};

class Memory {
public:
  /// Device addresses are far apart and are not valid on the host.
  std::uint64_t allocateDevice(std::uint64_t size);
  /// Pinned memory has one address, which kernels may use too.
  void *allocateHost(std::uint64_t size);
  void release(std::uint64_t address, bool isOnHost);
  std::uint64_t getDeviceBytes() const;

  /// The allocation that holds this byte, or null.
  Allocation *find(std::uint64_t address);
  /// The host's view of a range, which must be inside one allocation.
  std::byte *getHostPointer(std::uint64_t address, std::uint64_t size);

  /// Marks all earlier kernels as complete.
  void beginEpoch();
  /// griddepcontrol.launch_dependents. If every thread has waited first, the
  /// next kernel can overlap only this one.
  void launchDependents(bool hasWaited);
  /// A kernel's writes are recorded when it ends, so that it cannot race with
  /// itself.
  void endKernel();
  void markWritten(Allocation &allocation, std::uint64_t offset,
                   std::uint64_t size) const;
  bool wasWrittenInEpoch(const Allocation &allocation, std::uint64_t offset,
                         std::uint64_t size) const;

private:
  /// By last address, so that a lower bound finds the allocation of a byte.
  std::map<std::uint64_t, Allocation> allocations;
  std::uint64_t nextAddress = std::uint64_t{1} << 58;
  std::uint8_t epoch = 1;
  std::optional<bool> hasWaitedBeforeLaunchingDependents;
  mutable std::vector<std::span<std::byte>> pendingWrites;
};

} // namespace rlx::emulator
