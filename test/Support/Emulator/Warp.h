// The state that instructions work on.
#pragma once

#include "test/Support/Emulator/Scheduler.h"
#include "test/Support/Emulator/Status.h"

#include <deque>
#include <functional>
#include <optional>
#include <span>

namespace rlx::emulator {

/// An asynchronous copy to shared memory. Bytes beyond `sourceBytes` are
/// zero-filled.
struct Transfer {
  std::byte *target;
  const std::byte *source;
  std::uint32_t bytes;
  std::uint32_t sourceBytes;
};

/// One thread's cp.async instructions, which complete in order.
struct TransferQueue {
  std::vector<Transfer> issued;
  size_t completedCount = 0;
  /// How many had been issued at each commit.
  std::vector<size_t> commits;
};

struct MemoryBarrier {
  std::int64_t expected = 0;
  std::int64_t pendingArrivals = 0;
  std::int64_t pendingBytes = 0;
  std::uint32_t phase = 0;
  /// Copies and their arrivals, deferred until a wait needs them.
  std::deque<std::function<void()>> deferred;
  std::int64_t deferredArrivals = 0;
  /// Some thread that signalled it was past griddepcontrol.wait.
  bool pastDependencyWait = false;
};

/// A wgmma that no wait has covered yet.
struct PendingWgmma {
  const Instruction *instruction;
  /// How many groups had been committed before it.
  std::uint32_t group;
  std::uint32_t firstPlaceholder;
  std::vector<Row> result;
  /// Copies of the operands, which must not change before the wait.
  std::array<Row, 4> a;
  std::vector<Row> b;
  /// Absent if A is in registers.
  std::optional<std::uint64_t> aDescriptor;
  std::uint64_t bDescriptor;
  bool transposesB;
};

/// The warps that have reached a bar.sync or bar.arrive, one bit each.
struct Barrier {
  std::uint32_t arrived = 0;
  std::uint32_t waiting = 0;
  /// Zero for every warp that has not exited.
  unsigned expectedWarps = 0;
};

struct Block {
  Launch &launch;
  Memory &memory;
  std::vector<Warp> warps;
  Dimensions id{};
  std::vector<std::byte> shared;
  /// The local memory of all threads, concatenated.
  std::vector<std::byte> local;
  std::array<Barrier, 16> barriers{};
  std::map<const std::byte *, MemoryBarrier> memoryBarriers;

  /// Whether anything has happened this round that could end a wait.
  bool hasProgress = false;
  std::uint64_t loopsWithoutProgress = 0;

  void recordProgress() {
    hasProgress = true;
    loopsWithoutProgress = 0;
  }
  /// Resumes the warps at each complete barrier.
  void releaseBarriers();
};

/// What a warp carries from one instruction to the next, besides registers.
struct WarpState {
  /// Lanes that have not exited.
  Mask liveLanes = 0;
  /// The lanes now running together, whose next instruction is `pc`.
  Mask activeLanes = 0;
  std::uint32_t pc = 0;
  /// The next instruction of each lane that is not active.
  Row lanePc{};
  /// Lanes that are suspended until the warp is next resumed.
  Mask suspendedLanes = 0;
  /// Makes the scheduler select the active lanes again.
  bool needsReschedule = false;
  bool isAtBarrier = false;
  /// Lanes that no earlier kernel can overlap any more.
  Mask pastDependencyWait = 0;
  bool hasYielded = false;

  /// The last wait, for the report of a deadlock.
  const Instruction *waitingAt = nullptr;
  Mask waitingLanes = 0;
  /// The lanes that it needs as well, if it is a warp collective.
  Mask missingLanes = 0;

  std::array<TransferQueue, kLaneCount> transfers;
  std::vector<PendingWgmma> pendingWgmmas;
  std::uint32_t committedGroupCount = 0;
  std::uint32_t nextPlaceholder = 0;
  bool isWgmmaFenced = false;
};

/// A fiber with no stack: it is resumed from its lanes' program counters.
struct Warp : WarpState {
  Block *block = nullptr;
  const Kernel *kernel = nullptr;
  unsigned index = 0;
  Row *registers = nullptr;
  const Instruction *current = nullptr;

  std::span<const std::uint32_t>
  getWords(const Instruction &instruction) const {
    return {kernel->words.data() + instruction.firstWord,
            instruction.wordCount};
  }

  /// The lanes in which a predicate holds.
  Mask getPredicateMask(Slot predicate) const {
    Mask mask = 0;
    for (unsigned lane = 0; lane < kLaneCount; ++lane)
      mask |= Mask{registers[predicate][lane] != 0} << lane;
    return mask;
  }

  void write(Slot slot, const Row &values, Mask mask) const {
    Row &row = registers[slot];
    if (mask == kAllLanes)
      row = values;
    else
      for (unsigned lane = 0; lane < kLaneCount; ++lane)
        row[lane] = hasLane(mask, lane) ? values[lane] : row[lane];
  }

  /// Runs until every lane has exited or has to wait.
  void resume();

  void jump(Mask mask, std::uint32_t target);
  void exit(Mask mask);
  /// The lanes resume after the other warps have run.
  void yield(Mask mask);
  /// The lanes try the current instruction again later.
  void retry(Mask mask, Mask missing = 0);
  /// Returns whether all `members` have arrived. If not, the lanes in `mask`
  /// wait for them.
  bool waitForLanes(Mask mask, Mask members);

  /// The kernel, block, thread and line, for an error's message.
  std::string describeLocation(unsigned lane) const;

  template <typename... Parts>
  [[noreturn]] void fault(Status status, unsigned lane,
                          const Parts &...parts) const {
    fail(status, describeLocation(lane), ": ", parts...);
  }

private:
  void leaveGroup(Mask mask, std::uint32_t next);
  void runGroup(std::uint32_t stop);
};

} // namespace rlx::emulator
