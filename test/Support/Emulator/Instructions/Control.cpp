// Branches, exits, block barriers and the wait for earlier kernels.
#include "test/Support/Emulator/Instructions/Table.h"

namespace rlx::emulator {
namespace {

void branch(Warp &warp, const Instruction &instruction, Mask mask) {
  warp.jump(mask, warp.kernel->labels.at(warp.getWords(instruction)[0]));
}

void branchByIndex(Warp &warp, const Instruction &instruction, Mask mask) {
  const auto words = warp.getWords(instruction);
  const Kernel &kernel = *warp.kernel;
  // The count of the labels, and then each one.
  const U32 *list = &kernel.words.at(kernel.labels.at(words[1]));
  forEachLane(mask, [&](unsigned lane) {
    const U32 index = warp.registers[words[0]][lane];
    if (index >= list[0])
      warp.fault(Status::IllegalInstruction, lane, "branch index ", index,
                 " is past the ", list[0], " targets");
    warp.jump(Mask{1} << lane, kernel.labels[list[index + 1]]);
  });
}

/// The words are the barrier's number and its count of threads, or 0 for all.
template <bool Waits>
void arrive(Warp &warp, const Instruction &instruction, Mask mask) {
  if (!warp.waitForLanes(mask, warp.liveLanes))
    return;
  Block &block = *warp.block;
  const auto words = warp.getWords(instruction);
  const unsigned lane = getFirstLane(mask);
  const U32 number = warp.registers[words[0]][lane];
  const U32 threadCount = warp.registers[words[1]][lane];
  if (number >= block.barriers.size() || threadCount % kLaneCount)
    warp.fault(Status::IllegalInstruction, lane, "there is no barrier ", number,
               " of ", threadCount, " threads");
  Barrier &barrier = block.barriers[number];
  if (hasLane(barrier.arrived, warp.index))
    warp.fault(Status::IllegalInstruction, lane,
               "a warp arrives twice at barrier ", number);
  barrier.arrived |= 1U << warp.index;
  barrier.expectedWarps = threadCount / kLaneCount;
  if (Waits) {
    barrier.waiting |= 1U << warp.index;
    warp.isAtBarrier = true;
    warp.waitingAt = &instruction;
    warp.waitingLanes = mask;
    warp.missingLanes = 0;
    // Even the last to arrive yields, so that warps keep their order.
    warp.suspendedLanes |= mask;
    warp.needsReschedule = true;
  }
  block.releaseBarriers();
}

void decodeBarrier(Statement &statement) {
  statement.emit(
      statement.has("sync") ? arrive<true> : arrive<false>,
      {statement.at(0).slot, statement.getPositionCount() > 1
                                 ? statement.at(1).slot
                                 : statement.kernel.getConstantSlot(0)});
}

void exitLanes(Warp &warp, const Instruction &, Mask mask) { warp.exit(mask); }

void trap(Warp &warp, const Instruction &, Mask mask) {
  warp.fault(Status::LaunchFailed, getFirstLane(mask), "trap");
}

void waitForGridDependency(Warp &warp, const Instruction &, Mask mask) {
  warp.pastDependencyWait |= mask;
}

void launchDependents(Warp &warp, const Instruction &, Mask mask) {
  warp.block->memory.launchDependents((mask & ~warp.pastDependencyWait) == 0);
}

} // namespace

void addControlInstructions(Table &table) {
  table.addHandler("bra?(.uni)", branch, 1);
  table.addHandler("brx.idx?(.uni)", branchByIndex, 2);
  table.addHandler("@(ret?(.uni)|exit)", exitLanes, 0);
  table.addHandler("trap", trap, 0);
  table.addDecoder("bar?(rier)?(.cta).@(sync|arrive)?(.aligned)",
                   decodeBarrier);
  table.addHandler("griddepcontrol.wait", waitForGridDependency, 0);
  table.addHandler("griddepcontrol.launch_dependents", launchDependents, 0);
  table.addDecoder("setmaxnreg.*", [](Statement &) {});
}

} // namespace rlx::emulator
