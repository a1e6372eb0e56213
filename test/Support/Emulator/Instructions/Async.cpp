// Asynchronous copies and mbarriers. A copy turns its target into NaNs when it
// is issued and completes only when a wait needs it, so that both reading it
// too early and issuing it too early give wrong results.
#include "test/Support/Emulator/Address.h"
#include "test/Support/Emulator/Instructions/Table.h"

#include <cstring>

namespace rlx::emulator {
namespace {

using Words = std::span<const U32>;

/// What an initialised mbarrier's bytes hold. Its state is kept in the block.
constexpr U64 kBarrierMagic = 0xFFFF'BA44'FFFF'BA44;
constexpr U32 kBulkAlignment = 16;

void completeTransfer(const Transfer &transfer) {
  if (transfer.sourceBytes)
    std::memcpy(transfer.target, transfer.source, transfer.sourceBytes);
  std::memset(transfer.target + transfer.sourceBytes, 0,
              transfer.bytes - transfer.sourceBytes);
}

void completeTransfersUpTo(TransferQueue &queue, size_t count) {
  while (queue.completedCount < count)
    completeTransfer(queue.issued[queue.completedCount++]);
}

/// Adapts a function of one lane, for instructions that threads run alone.
template <void (*Run)(Warp &, Words, unsigned)>
void runPerLane(Warp &warp, const Instruction &instruction, Mask mask) {
  forEachLane(mask, [&](unsigned lane) {
    Run(warp, warp.getWords(instruction), lane);
  });
}

/// The words are both addresses, the size, and the slot of the source's size.
void copy(Warp &warp, Words words, unsigned lane) {
  const U32 bytes = words[2 * kAddressWordCount];
  const U32 sourceBytes = warp.registers[words.back()][lane];
  if (sourceBytes > bytes)
    warp.fault(Status::IllegalInstruction, lane, "cp.async reads ", sourceBytes,
               " bytes into ", bytes);
  Transfer transfer{resolveLane(warp, lane, words, {AccessKind::Store, bytes}),
                    nullptr, bytes, sourceBytes};
  if (sourceBytes)
    transfer.source = resolveLane(warp, lane, words.subspan(kAddressWordCount),
                                  {AccessKind::Load, sourceBytes, bytes});
  std::memset(transfer.target, kPoison, bytes);
  warp.transfers[lane].issued.push_back(transfer);
}

void decodeCopy(Statement &statement) {
  std::vector<U32> words;
  appendAddress(words, statement.at(0), Space::Shared);
  appendAddress(words, statement.at(1), Space::Global);
  const Operand &size = statement.at(2);
  if (size.value != 16 &&
      (statement.has("cg") || (size.value != 4 && size.value != 8)))
    statement.reject("cannot copy that many bytes");
  const bool hasCacheHint = statement.opcode.contains("cache_hint");
  const Operand &sourceSize =
      statement.getPositionCount() - hasCacheHint > 3 ? statement.at(3) : size;
  if (sourceSize.bits == 1)
    statement.reject("takes a source size here, not a predicate");
  words.insert(words.end(), {U32(size.value), sourceSize.slot});
  statement.emit(runPerLane<copy>, words);
}

void commit(Warp &warp, Words, unsigned lane) {
  TransferQueue &queue = warp.transfers[lane];
  queue.commits.push_back(queue.issued.size());
}

void waitForGroups(Warp &warp, Words words, unsigned lane) {
  TransferQueue &queue = warp.transfers[lane];
  const U32 maxPendingCount = warp.registers[words[0]][lane];
  if (queue.commits.size() > maxPendingCount)
    completeTransfersUpTo(
        queue, queue.commits[queue.commits.size() - 1 - maxPendingCount]);
}

void waitForAll(Warp &warp, Words words, unsigned lane) {
  commit(warp, words, lane);
  completeTransfersUpTo(warp.transfers[lane],
                        warp.transfers[lane].issued.size());
}

MemoryBarrier &findBarrier(Warp &warp, Words words, unsigned lane) {
  const std::byte *bytes =
      resolveLane(warp, lane, words, {AccessKind::Load, 8});
  const auto found = warp.block->memoryBarriers.find(bytes);
  if (found == warp.block->memoryBarriers.end() ||
      std::memcmp(bytes, &kBarrierMagic, 8) != 0)
    warp.fault(Status::IllegalInstruction, lane,
               "the mbarrier is not initialised, or has been overwritten");
  return found->second;
}

/// The barrier that a lane is about to signal.
MemoryBarrier &getBarrierToSignal(Warp &warp, Words words, unsigned lane) {
  MemoryBarrier &barrier = findBarrier(warp, words, lane);
  barrier.pastDependencyWait |= hasLane(warp.pastDependencyWait, lane);
  warp.block->recordProgress();
  return barrier;
}

void updateBarrier(MemoryBarrier &barrier, S64 arrivals, S64 bytes) {
  barrier.pendingArrivals -= arrivals;
  barrier.pendingBytes -= bytes;
  if (barrier.pendingArrivals == 0 && barrier.pendingBytes == 0) {
    ++barrier.phase;
    barrier.pendingArrivals = barrier.expected;
  }
}

// An mbarrier instruction's words are the address, the result and the argument.
U32 getArgument(const Warp &warp, Words words, unsigned lane) {
  return warp.registers[words[kAddressWordCount + 1]][lane];
}

void initialise(Warp &warp, Words words, unsigned lane) {
  std::byte *bytes = resolveLane(warp, lane, words, {AccessKind::Store, 8});
  std::memcpy(bytes, &kBarrierMagic, 8);
  const U32 count = getArgument(warp, words, lane);
  warp.block->memoryBarriers[bytes] = {count, count};
}

void invalidate(Warp &warp, Words words, unsigned lane) {
  std::memset(resolveLane(warp, lane, words, {AccessKind::Store, 8}), kPoison,
              8);
}

void expectBytes(Warp &warp, Words words, unsigned lane) {
  getBarrierToSignal(warp, words, lane).pendingBytes +=
      getArgument(warp, words, lane);
}

template <bool ExpectsBytes>
void arrive(Warp &warp, Words words, unsigned lane) {
  MemoryBarrier &barrier = getBarrierToSignal(warp, words, lane);
  const S64 argument = getArgument(warp, words, lane);
  const S64 arrivals = ExpectsBytes ? 1 : argument;
  if (arrivals > barrier.pendingArrivals)
    warp.fault(Status::IllegalInstruction, lane,
               "more arrivals than the mbarrier's phase expects");
  writeLane<U64>(warp.registers + words[kAddressWordCount], lane,
                 barrier.phase);
  updateBarrier(barrier, arrivals, ExpectsBytes ? -argument : 0);
}

template <bool Increments>
void arriveAfterCopies(Warp &warp, Words words, unsigned lane) {
  MemoryBarrier &barrier = getBarrierToSignal(warp, words, lane);
  TransferQueue &queue = warp.transfers[lane];
  barrier.pendingArrivals += Increments;
  ++barrier.deferredArrivals;
  barrier.deferred.emplace_back([&, count = queue.issued.size()] {
    completeTransfersUpTo(queue, count);
    --barrier.deferredArrivals;
    updateBarrier(barrier, 1, 0);
  });
}

/// Whether the phase of this parity is complete. It completes deferred copies
/// if that ends the phase.
bool finishPhase(Block &block, MemoryBarrier &barrier, U32 parity) {
  const auto isPhaseComplete = [&] { return (barrier.phase ^ parity) & 1; };
  while (!isPhaseComplete() && !barrier.deferred.empty() &&
         barrier.pendingArrivals <= barrier.deferredArrivals) {
    barrier.deferred.front()();
    barrier.deferred.pop_front();
    block.recordProgress();
  }
  return isPhaseComplete();
}

/// try_wait may suspend a thread, and here does so for as long as it takes.
template <bool Suspends>
void wait(Warp &warp, const Instruction &instruction, Mask mask) {
  const Words words = warp.getWords(instruction);
  Mask unfinished = 0;
  forEachLane(mask, [&](unsigned lane) {
    MemoryBarrier &barrier = findBarrier(warp, words, lane);
    const bool isPhaseComplete =
        finishPhase(*warp.block, barrier, getArgument(warp, words, lane));
    if (isPhaseComplete || !Suspends)
      warp.registers[words[kAddressWordCount]][lane] = isPhaseComplete;
    unfinished |= Mask{!isPhaseComplete} << lane;
    warp.pastDependencyWait |=
        Mask{isPhaseComplete && barrier.pastDependencyWait} << lane;
  });
  if (unfinished)
    Suspends ? warp.retry(unfinished) : warp.yield(unfinished);
}

/// `address` is its position, which is 1 if the instruction has a result.
Decoder makeBarrierDecoder(Handler handler, unsigned address) {
  return [=](Statement &statement) {
    std::vector<U32> words;
    appendAddress(words, statement.at(address), getSpace(statement));
    words.push_back(address ? statement.at(0).slot : Slot{kSink});
    words.push_back(statement.getPositionCount() > address + 1
                        ? statement.at(address + 1).slot
                        : statement.kernel.getConstantSlot(1));
    statement.emit(handler, words);
  };
}

U32 getBulkSize(const Warp &warp, Words words, unsigned lane) {
  const U32 bytes = warp.registers[words.back()][lane];
  if (bytes % kBulkAlignment)
    warp.fault(Status::MisalignedAddress, lane, "a bulk size of ", bytes,
               " bytes is not a multiple of 16");
  return bytes;
}

/// The words are the target, the source, the mbarrier and the size.
void copyBulk(Warp &warp, Words words, unsigned lane) {
  const U32 bytes = getBulkSize(warp, words, lane);
  const Transfer transfer{
      resolveLane(warp, lane, words,
                  {AccessKind::Store, bytes, kBulkAlignment}),
      resolveLane(warp, lane, words.subspan(kAddressWordCount),
                  {AccessKind::Load, bytes, kBulkAlignment}),
      bytes, bytes};
  std::memset(transfer.target, kPoison, bytes);
  MemoryBarrier &barrier =
      getBarrierToSignal(warp, words.subspan(2 * kAddressWordCount), lane);
  barrier.deferred.emplace_back([&barrier, transfer] {
    completeTransfer(transfer);
    updateBarrier(barrier, 0, transfer.bytes);
  });
}

void decodeBulkCopy(Statement &statement) {
  std::vector<U32> words;
  appendAddress(words, statement.at(0), Space::Shared);
  appendAddress(words, statement.at(1), Space::Global);
  appendAddress(words, statement.at(3), Space::Shared);
  words.push_back(statement.at(2).slot);
  statement.emit(runPerLane<copyBulk>, words);
}

void prefetchBulk(Warp &warp, Words words, unsigned lane) {
  resolveLane(
      warp, lane, words,
      {AccessKind::Prefetch, getBulkSize(warp, words, lane), kBulkAlignment});
}

void decodeBulkPrefetch(Statement &statement) {
  std::vector<U32> words;
  appendAddress(words, statement.at(0), Space::Global);
  words.push_back(statement.at(1).slot);
  statement.emit(runPerLane<prefetchBulk>, words);
}

} // namespace

void addAsyncInstructions(Table &table) {
  table.addDecoder("cp.async.c[ag].shared?(::cta).global?(.L2::*)", decodeCopy);
  table.addHandler("cp.async.commit_group", runPerLane<commit>, 0);
  table.addHandler("cp.async.wait_group", runPerLane<waitForGroups>, 1);
  table.addHandler("cp.async.wait_all", runPerLane<waitForAll>, 0);
  table.addDecoder("cp.async.bulk.shared::@(cta|cluster).global."
                   "mbarrier::complete_tx::bytes?(.L2::cache_hint)",
                   decodeBulkCopy);
  table.addDecoder("cp.async.bulk.prefetch.L2.global?(.L2::cache_hint)",
                   decodeBulkPrefetch);

  const auto add = [&](const std::string &name, Handler run, unsigned address) {
    table.addDecoder(name + "*(.release|.acquire|.relaxed|.cta|.cluster)"
                            "?(.shared?(::cta|::cluster)).b64",
                     makeBarrierDecoder(run, address));
  };
  add("mbarrier.init", runPerLane<initialise>, 0);
  add("mbarrier.inval", runPerLane<invalidate>, 0);
  add("mbarrier.expect_tx", runPerLane<expectBytes>, 0);
  add("mbarrier.arrive", runPerLane<arrive<false>>, 1);
  add("mbarrier.arrive.expect_tx", runPerLane<arrive<true>>, 1);
  add("mbarrier.try_wait?(.parity)", wait<true>, 1);
  add("mbarrier.test_wait?(.parity)", wait<false>, 1);
  add("cp.async.mbarrier.arrive", runPerLane<arriveAfterCopies<true>>, 0);
  add("cp.async.mbarrier.arrive.noinc", runPerLane<arriveAfterCopies<false>>,
      0);
}

} // namespace rlx::emulator
