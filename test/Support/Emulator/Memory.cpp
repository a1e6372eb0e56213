#include "test/Support/Emulator/Memory.h"

#include "test/Support/Emulator/Status.h"

#include <cstring>
#include <utility>

namespace rlx::emulator {
namespace {

constexpr std::uint64_t kAlignment = 256;
constexpr std::uint64_t kAllocationStride = std::uint64_t{1} << 36;

Bytes adoptHostMemory(void *memory) {
  if (!memory)
    fail(Status::OutOfMemory, "the host is out of memory");
  return Bytes(static_cast<std::byte *>(memory));
}

Bytes allocatePoisoned(std::uint64_t size) {
  if (size == 0 || size > kAllocationStride / 2)
    fail(size ? Status::OutOfMemory : Status::InvalidValue, "cannot allocate ",
         size, " bytes");
  Bytes bytes = adoptHostMemory(
      std::aligned_alloc(kAlignment, (size / kAlignment + 1) * kAlignment));
  std::memset(bytes.get(), kPoison, size);
  return bytes;
}

} // namespace

std::uint64_t Memory::allocateDevice(std::uint64_t size) {
  const std::uint64_t address = nextAddress += kAllocationStride;
  allocations[address + size - 1] = {address, size, allocatePoisoned(size),
                                     false};
  return address;
}

void *Memory::allocateHost(std::uint64_t size) {
  Bytes bytes = allocatePoisoned(size);
  void *pointer = bytes.get();
  const auto address = reinterpret_cast<std::uint64_t>(pointer);
  allocations[address + size - 1] = {address, size, std::move(bytes), true};
  return pointer;
}

void Memory::release(std::uint64_t address, bool isOnHost) {
  const Allocation *allocation = find(address);
  if (!allocation || allocation->address != address ||
      allocation->isOnHost != isOnHost)
    fail(Status::InvalidValue, "freeing 0x", std::hex, address,
         ", which is not an allocation of this kind");
  allocations.erase(address + allocation->size - 1);
}

std::uint64_t Memory::getDeviceBytes() const {
  std::uint64_t total = 0;
  for (const auto &[last, allocation] : allocations)
    total += allocation.isOnHost ? 0 : allocation.size;
  return total;
}

Allocation *Memory::find(std::uint64_t address) {
  const auto entry = allocations.lower_bound(address);
  return entry != allocations.end() && entry->second.address <= address
             ? &entry->second
             : nullptr;
}

std::byte *Memory::getHostPointer(std::uint64_t address, std::uint64_t size) {
  const Allocation *allocation = find(address);
  if (!allocation || size > allocation->address + allocation->size - address)
    fail(Status::InvalidValue, size, " bytes at 0x", std::hex, address,
         " are not inside one allocation");
  return allocation->data.get() + (address - allocation->address);
}

void Memory::beginEpoch() {
  if (++epoch != 0)
    return;
  epoch = 1;
  for (auto &[last, allocation] : allocations)
    if (allocation.epochs)
      std::memset(allocation.epochs.get(), 0, allocation.size);
}

void Memory::markWritten(Allocation &allocation, std::uint64_t offset,
                         std::uint64_t size) const {
  if (!allocation.epochs)
    allocation.epochs = adoptHostMemory(std::calloc(allocation.size, 1));
  pendingWrites.emplace_back(allocation.epochs.get() + offset, size);
}

void Memory::launchDependents(bool hasWaited) {
  hasWaitedBeforeLaunchingDependents =
      hasWaitedBeforeLaunchingDependents.value_or(true) && hasWaited;
}

void Memory::endKernel() {
  if (std::exchange(hasWaitedBeforeLaunchingDependents, {}) == true)
    beginEpoch();
  for (std::span<std::byte> mark : std::exchange(pendingWrites, {}))
    std::memset(mark.data(), epoch, mark.size());
}

bool Memory::wasWrittenInEpoch(const Allocation &allocation,
                               std::uint64_t offset, std::uint64_t size) const {
  return allocation.epochs &&
         std::memchr(allocation.epochs.get() + offset, epoch, size);
}

} // namespace rlx::emulator
