#include "test/Support/Emulator/Scheduler.h"

#include "test/Support/Emulator/Warp.h"

#include <algorithm>

namespace rlx::emulator {
namespace {

Dimensions unflatten(std::uint64_t index, const Dimensions &size) {
  return {static_cast<std::uint32_t>(index % size[0]),
          static_cast<std::uint32_t>(index / size[0] % size[1]),
          static_cast<std::uint32_t>(index / size[0] / size[1])};
}

/// Fills the rows that are the same in every block.
void prepareRegisters(const Warp &warp, const Launch &launch) {
  Row *rows = warp.registers;
  for (const auto &[value, slot] : launch.kernel->constants) {
    rows[slot].fill(value);
    rows[slot + 1].fill(value >> 32);
  }
  for (unsigned lane = 0; lane < kLaneCount; ++lane) {
    const Dimensions id =
        unflatten(warp.index * kLaneCount + lane, launch.block);
    for (unsigned axis = 0; axis < 3; ++axis) {
      rows[kThreadId + axis][lane] = id[axis];
      rows[kBlockSize + axis][lane] = launch.block[axis];
      rows[kGridSize + axis][lane] = launch.grid[axis];
    }
    rows[kLaneId][lane] = lane;
  }
  rows[kWarpId].fill(warp.index);
  rows[kSharedSize].fill(launch.sharedBytes);
}

void startBlock(Block &block, std::uint64_t index) {
  const Launch &launch = block.launch;
  const std::uint64_t threads = getVolume(launch.block);
  block.id = unflatten(index, launch.grid);
  block.shared.assign(launch.sharedBytes, std::byte{kPoison});
  block.local.assign(threads * launch.kernel->localBytes, std::byte{kPoison});
  block.barriers = {};
  block.memoryBarriers.clear();
  for (Warp &warp : block.warps) {
    static_cast<WarpState &>(warp) = {};
    const std::uint64_t lanes =
        threads - std::uint64_t{warp.index} * kLaneCount;
    warp.liveLanes = lanes < kLaneCount ? (Mask{1} << lanes) - 1 : kAllLanes;
    warp.pastDependencyWait = launch.isDependent ? 0 : kAllLanes;
    for (unsigned axis = 0; axis < 3; ++axis)
      warp.registers[kBlockId + axis].fill(block.id[axis]);
  }
}

[[noreturn]] void reportDeadlock(Block &block) {
  std::ostringstream waits;
  Warp *first = nullptr;
  for (Warp &warp : block.warps) {
    if (!warp.liveLanes)
      continue;
    warp.current = warp.waitingAt;
    if (warp.missingLanes)
      warp.fault(Status::IllegalInstruction, getFirstLane(warp.waitingLanes),
                 "a warp collective is reached by only some lanes; lanes 0x",
                 std::hex, warp.missingLanes, " never arrive");
    waits << (first ? ", warp " : "warp ") << warp.index << " waits at line "
          << warp.current->line;
    first = first ? first : &warp;
  }
  if (!first)
    fail(Status::LaunchFailed, "a deadlock has no waiting warp");
  first->fault(Status::LaunchTimeout, getFirstLane(first->waitingLanes),
               "deadlock: ", waits.str());
}

void runBlock(Block &block, bool isReversed) {
  const size_t count = block.warps.size();
  while (std::ranges::any_of(block.warps, &Warp::liveLanes)) {
    block.hasProgress = false;
    for (size_t iteration = 0; iteration < count; ++iteration)
      block.warps[isReversed ? count - 1 - iteration : iteration].resume();
    if (!block.hasProgress &&
        std::ranges::none_of(block.warps, &Warp::hasYielded))
      reportDeadlock(block);
  }
}

} // namespace

void Block::releaseBarriers() {
  const auto liveWarps = std::ranges::count_if(warps, &Warp::liveLanes);
  for (Barrier &barrier : barriers) {
    if (!barrier.arrived ||
        std::popcount(barrier.arrived) <
            (barrier.expectedWarps ? barrier.expectedWarps : liveWarps))
      continue;
    bool pastDependencyWait = false;
    forEachLane(barrier.arrived, [&](unsigned warp) {
      pastDependencyWait |= warps[warp].pastDependencyWait != 0;
    });
    forEachLane(barrier.waiting, [&](unsigned warp) {
      warps[warp].isAtBarrier = false;
      warps[warp].pastDependencyWait = pastDependencyWait ? kAllLanes : 0;
    });
    barrier = {};
    recordProgress();
  }
}

void execute(Launch &launch, Memory &memory, bool isReversed) {
  if (!launch.isDependent)
    memory.beginEpoch();
  Block block{launch, memory};
  block.warps.resize((getVolume(launch.block) + kLaneCount - 1) / kLaneCount);

  // Kept between launches: an unrolled kernel has megabytes of registers. The
  // spare row keeps a 64-bit access to a 32-bit register inside the file.
  struct alignas(64) AlignedRow : Row {};
  thread_local std::vector<AlignedRow> rows;
  const size_t slots = launch.kernel->slots + 1;
  rows.resize(std::max(rows.size(), slots * block.warps.size()));
  for (unsigned index = 0; index < block.warps.size(); ++index) {
    Warp &warp = block.warps[index];
    warp.block = &block;
    warp.kernel = launch.kernel;
    warp.index = index;
    warp.registers = &rows[index * slots];
    prepareRegisters(warp, launch);
  }

  const std::uint64_t blocks = getVolume(launch.grid);
  for (std::uint64_t iteration = 0; iteration < blocks; ++iteration) {
    startBlock(block, isReversed ? blocks - 1 - iteration : iteration);
    runBlock(block, isReversed);
  }
  memory.endKernel();
}

} // namespace rlx::emulator
