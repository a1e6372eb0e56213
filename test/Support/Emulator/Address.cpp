#include "test/Support/Emulator/Address.h"

namespace rlx::emulator {
namespace {

struct AddressOperand {
  AddressOperand(const Warp &warp, std::span<const std::uint32_t> words)
      : base(warp.registers + words[0]),
        widthMask(words[1] ? ~std::uint64_t{0} : ~std::uint32_t{0}),
        offset(static_cast<std::int32_t>(words[2])),
        space(static_cast<Space>(words[3])) {}

  std::uint64_t getAddress(unsigned lane) const {
    return ((base[0][lane] | std::uint64_t{base[1][lane]} << 32) + offset) &
           widthMask;
  }

  const Row *base;
  std::uint64_t widthMask;
  std::int64_t offset;
  Space space;
};

/// A range of addresses that is contiguous on the host.
struct Region {
  Space space;
  std::uint64_t start = 0;
  std::uint64_t size = 0;
  std::byte *data = nullptr;
  Allocation *allocation = nullptr;
};

Region findRegion(const Warp &warp, unsigned lane, Space space,
                  std::uint64_t address) {
  Block &block = *warp.block;
  std::uint64_t window = 0;
  if (space == Space::Generic) {
    space = Space::Global;
    for (const Space other : {Space::Shared, Space::Local, Space::Parameter})
      if (address >> 56 == getWindowBase(other) >> 56)
        space = other;
    window = getWindowBase(space);
  }
  if (space == Space::Shared)
    return {space, window + kSharedBase, block.shared.size(),
            block.shared.data()};
  if (space == Space::Parameter)
    return {space, window, block.launch.parameters.size(),
            block.launch.parameters.data()};
  if (space == Space::Local) {
    const size_t bytes = warp.kernel->localBytes;
    return {space, window, bytes,
            block.local.data() + (warp.index * kLaneCount + lane) * bytes};
  }
  Allocation *allocation = block.memory.find(address);
  if (!allocation)
    return {space};
  return {space, allocation->address, allocation->size, allocation->data.get(),
          allocation};
}

std::string describeAccess(const Region &region, Access access) {
  constexpr std::array kSpaces{"", "global", "shared", "local", "parameter"};
  constexpr std::array kAccessKinds{" load of ", " store of ", " prefetch of "};
  return std::string(kSpaces[static_cast<int>(region.space)]) +
         kAccessKinds[static_cast<int>(access.kind)] +
         std::to_string(access.bytes) + " bytes";
}

/// Records a global access, and checks it against kernels that may still run.
void trackGlobalAccess(const Warp &warp, unsigned lane, const Region &region,
                       std::uint64_t offset, Access access) {
  const Memory &memory = warp.block->memory;
  const bool isBeforeDependencyWait = !hasLane(warp.pastDependencyWait, lane);
  if (access.kind == AccessKind::Store) {
    if (isBeforeDependencyWait)
      warp.fault(Status::LaunchFailed, lane,
                 "race: ", describeAccess(region, access),
                 " before griddepcontrol.wait");
    memory.markWritten(*region.allocation, offset, access.bytes);
  } else if (access.kind == AccessKind::Load && isBeforeDependencyWait &&
             memory.wasWrittenInEpoch(*region.allocation, offset,
                                      access.bytes)) {
    warp.fault(Status::LaunchFailed, lane,
               "race: ", describeAccess(region, access),
               " before griddepcontrol.wait, which a kernel that may still be "
               "running writes");
  }
}

} // namespace

Space getSpace(const Statement &statement) {
  for (const auto &[name, space] : {std::pair{"global", Space::Global},
                                    {"shared", Space::Shared},
                                    {"local", Space::Local},
                                    {"param", Space::Parameter}})
    if (statement.has(name))
      return space;
  return Space::Generic;
}

void appendAddress(std::vector<std::uint32_t> &words, const Operand &operand,
                   Space space) {
  words.insert(words.end(), {operand.slot, operand.bits != 32,
                             static_cast<std::uint32_t>(operand.offset),
                             static_cast<std::uint32_t>(space)});
}

std::byte *translate(Warp &warp, unsigned lane, Space space,
                     std::uint64_t address, Access access) {
  const Region region = findRegion(warp, lane, space, address);
  const std::uint64_t offset = address - region.start;
  if (region.space == Space::Global && !region.allocation)
    warp.fault(Status::IllegalAddress, lane, describeAccess(region, access),
               " at 0x", std::hex, address, " is outside every allocation");
  if (offset > region.size || access.bytes > region.size - offset)
    warp.fault(Status::IllegalAddress, lane, describeAccess(region, access),
               " at offset ", static_cast<std::int64_t>(offset),
               " is outside the ", region.size, "-byte region");
  if (address % access.alignment)
    warp.fault(Status::MisalignedAddress, lane, describeAccess(region, access),
               " at offset ", offset, " is not aligned to ", access.alignment);
  if (region.allocation)
    trackGlobalAccess(warp, lane, region, offset, access);
  return region.data + offset;
}

std::byte *resolveLane(Warp &warp, unsigned lane,
                       std::span<const std::uint32_t> words, Access access) {
  const AddressOperand operand(warp, words);
  return translate(warp, lane, operand.space, operand.getAddress(lane), access);
}

Pointers resolve(Warp &warp, Mask mask, std::span<const std::uint32_t> words,
                 Access access) {
  const AddressOperand operand(warp, words);
  const unsigned first = getFirstLane(mask);
  const Region region =
      findRegion(warp, first, operand.space, operand.getAddress(first));

  // Nearly always all lanes are in one region, and are checked together. An
  // offset is in range if neither it nor its distance from the last is
  // negative.
  const std::uint64_t last = region.size - access.bytes;
  std::uint64_t signs = last;
  std::uint64_t lowBits = region.start;
  Pointers pointers;
  for (unsigned lane = 0; lane < kLaneCount; ++lane) {
    const std::uint64_t offset = (operand.getAddress(lane) - region.start) &
                                 -std::uint64_t{(mask >> lane) & 1};
    signs |= offset | (last - offset);
    lowBits |= offset;
    pointers[lane] = region.data + offset;
  }

  if (signs >> 63 || lowBits & (access.alignment - 1) ||
      region.space == Space::Local) {
    pointers.fill(resolveLane(warp, first, words, access));
    forEachLane(mask, [&](unsigned lane) {
      pointers[lane] = resolveLane(warp, lane, words, access);
    });
  } else if (region.allocation &&
             (access.kind == AccessKind::Store ||
              (mask & ~warp.pastDependencyWait && region.allocation->epochs))) {
    forEachLane(mask, [&](unsigned lane) {
      trackGlobalAccess(warp, lane, region, pointers[lane] - region.data,
                        access);
    });
  }
  return pointers;
}

} // namespace rlx::emulator
