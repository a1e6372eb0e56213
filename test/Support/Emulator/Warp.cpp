// Divergence. The lanes with the lowest program counter run, and merge with
// others when they reach the same instruction. LLVM may place a join before its
// branches, so that alone does not reconverge a warp: collectives wait for
// their members.
#include "test/Support/Emulator/Warp.h"

#include <algorithm>

namespace rlx::emulator {
namespace {

/// A block that loops this often with no barrier or exit is reported as
/// deadlocked.
constexpr std::uint64_t kMaxLoopsWithoutProgress = 1 << 22;

constexpr std::uint32_t kInvalidPc = ~std::uint32_t{0};

} // namespace

void Warp::resume() {
  suspendedLanes = 0;
  hasYielded = false;
  while (!isAtBarrier && (liveLanes & ~suspendedLanes)) {
    pc = kInvalidPc;
    forEachLane(liveLanes & ~suspendedLanes,
                [&](unsigned lane) { pc = std::min(pc, lanePc[lane]); });
    std::uint32_t stop = kInvalidPc;
    forEachLane(liveLanes, [&](unsigned lane) {
      activeLanes |= Mask{lanePc[lane] == pc} << lane;
      if (lanePc[lane] > pc)
        stop = std::min(stop, lanePc[lane]);
    });
    suspendedLanes &= ~activeLanes;
    runGroup(stop);
    leaveGroup(activeLanes, pc);
  }
}

void Warp::runGroup(std::uint32_t stop) {
  const Instruction *code = kernel->code.data();
  needsReschedule = false;
  while (!needsReschedule && pc < stop) {
    const Instruction &instruction = code[pc++];
    current = &instruction;
    Mask mask = activeLanes;
    if (instruction.isGuarded)
      mask &= instruction.isGuardNegated ? ~getPredicateMask(instruction.guard)
                                         : getPredicateMask(instruction.guard);
    if (mask)
      instruction.run(*this, instruction, mask);
  }
}

void Warp::leaveGroup(Mask mask, std::uint32_t next) {
  for (unsigned lane = 0; lane < kLaneCount; ++lane)
    lanePc[lane] = hasLane(mask, lane) ? next : lanePc[lane];
  activeLanes &= ~mask;
  needsReschedule = true;
}

void Warp::jump(Mask mask, std::uint32_t target) {
  if (target < pc && ++block->loopsWithoutProgress > kMaxLoopsWithoutProgress)
    fault(Status::LaunchTimeout, getFirstLane(mask),
          "deadlock: this loop does not end (blocks run one at a time, so none "
          "can wait for another)");
  if (mask == liveLanes)
    pc = target;
  else
    leaveGroup(mask, target);
}

void Warp::exit(Mask mask) {
  leaveGroup(mask, pc);
  liveLanes &= ~mask;
  // Lanes at a barrier may have been waiting for these.
  suspendedLanes = 0;
  block->recordProgress();
  if (!liveLanes)
    block->releaseBarriers();
}

void Warp::yield(Mask mask) {
  leaveGroup(mask, pc);
  suspendedLanes |= mask;
  hasYielded = true;
}

void Warp::retry(Mask mask, Mask missing) {
  leaveGroup(mask, pc - 1);
  suspendedLanes |= mask;
  waitingAt = current;
  waitingLanes = mask;
  missingLanes = missing;
}

bool Warp::waitForLanes(Mask mask, Mask members) {
  const Mask missing = members & ~mask;
  if (missing)
    retry(mask, missing);
  return !missing;
}

std::string Warp::describeLocation(unsigned lane) const {
  std::ostringstream text;
  text << "kernel " << kernel->name << ", block (" << block->id[0] << ", "
       << block->id[1] << ", " << block->id[2] << "), thread "
       << index * kLaneCount + lane << ", PTX line " << current->line;
  return text.str();
}

} // namespace rlx::emulator
