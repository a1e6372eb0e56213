#include "test/Support/Metal/Threadgroup.h"

#include <algorithm>
#include <bit>
#include <span>
#include <sys/mman.h>
#include <vector>
#include <xmmintrin.h>

namespace rlx::emulator {
namespace {

constexpr int kLaneCount = 32, kMaxThreadCount = 1024;
/// Unoptimised kernels keep every value on the stack. The odd part spreads the
/// fibers over the cache's sets.
constexpr size_t kStackBytes = (1 << 20) + 1088;

using Pair [[gnu::vector_size(8)]] = float;

enum class SyncPoint : uint8_t {
  End,
  Group,
  Simd,
  Shuffle,
  Ballot,
  Sum,
  Multiply
};

struct Fiber {
  void *stack;
  SyncPoint syncPoint;
  /// The return address in the kernel.
  void *callSite;
  std::array<uint32_t, 4> ids;
  uint32_t value, lane, result;
  Pair a, b, c;
};
using Lanes = std::span<Fiber, kLaneCount>;

struct SchedulerState {
  Entry entry;
  void *const *slots;
  void *memory;
  Fiber *fiber;
  void *schedulerStack;
};
thread_local SchedulerState scheduler;

/// swapcontext makes a system call, and is twenty times slower.
__attribute__((naked, noinline)) void switchStack(void **save, void *load) {
  asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
      "mov %rsp, (%rdi); mov %rsi, %rsp;"
      "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp;"
      "pop %rax; jmp *%rax");
}

Fiber &suspendAt(SyncPoint syncPoint, void *callSite) {
  Fiber &fiber = *scheduler.fiber;
  fiber.syncPoint = syncPoint;
  fiber.callSite = callSite;
  switchStack(&fiber.stack, scheduler.schedulerStack);
  return fiber;
}

void runFiber() {
  scheduler.entry(scheduler.slots, scheduler.memory,
                  scheduler.fiber->ids.data());
  suspendAt(SyncPoint::End, nullptr);
}

void *createStack(int thread) {
  thread_local auto *stacks = static_cast<char *>(
      mmap(nullptr, kMaxThreadCount * kStackBytes, PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  auto *top = reinterpret_cast<void **>(stacks + (thread + 1) * kStackBytes);
  // What `switchStack` pops, leaving the stack aligned as after a call.
  top[-2] = reinterpret_cast<void *>(&runFiber);
  top[-3] = nullptr;
  return static_cast<void *>(top - 8);
}

bool areConverged(std::span<const Fiber> fibers) {
  return std::ranges::all_of(fibers, [&](const Fiber &fiber) {
    return fiber.syncPoint == fibers[0].syncPoint &&
           fiber.callSite == fibers[0].callSite;
  });
}

void multiply(Lanes lanes) {
  for (int lane = 0; lane < kLaneCount; ++lane)
    for (int k = 0; k < 8; ++k)
      lanes[lane].c +=
          lanes[(lane & ~3) + k / 2].a[k % 2] * lanes[4 * k + lane % 4].b;
}

/// Returns the fault, if there is one.
const char *runCollective(Lanes lanes) {
  uint32_t reduced = 0;
  switch (lanes[0].syncPoint) {
  case SyncPoint::Multiply:
    multiply(lanes);
    return nullptr;
  case SyncPoint::Shuffle:
    for (Fiber &fiber : lanes) {
      if (fiber.lane >= kLaneCount)
        return "a shuffle names no lane";
      fiber.result = lanes[fiber.lane].value;
    }
    return nullptr;
  case SyncPoint::Ballot:
    for (int lane = 0; lane < kLaneCount; ++lane)
      reduced |= lanes[lane].value << lane;
    break;
  case SyncPoint::Sum:
    for (const Fiber &fiber : lanes)
      reduced = std::bit_cast<uint32_t>(std::bit_cast<float>(reduced) +
                                        std::bit_cast<float>(fiber.value));
    break;
  default:
    return nullptr;
  }
  for (Fiber &fiber : lanes)
    fiber.result = reduced;
  return nullptr;
}

/// Runs until a threadgroup barrier or the end of the kernel.
const char *runSimdGroup(Lanes lanes, bool isReversed) {
  for (;;) {
    for (int lane = 0; lane < kLaneCount; ++lane) {
      scheduler.fiber = &lanes[isReversed ? kLaneCount - 1 - lane : lane];
      switchStack(&scheduler.schedulerStack, scheduler.fiber->stack);
    }
    if (!areConverged(lanes))
      return "some lanes miss a barrier or a SIMD function";
    if (lanes[0].syncPoint <= SyncPoint::Group)
      return nullptr;
    if (const char *fault = runCollective(lanes))
      return fault;
  }
}

const char *runAllFibers(std::span<Fiber> fibers, bool isReversed) {
  do {
    for (size_t first = 0; first < fibers.size(); first += kLaneCount)
      if (const char *fault = runSimdGroup(
              fibers
                  .subspan(isReversed ? fibers.size() - kLaneCount - first
                                      : first)
                  .first<kLaneCount>(),
              isReversed))
        return fault;
    if (!areConverged(fibers))
      return "some threads miss a barrier";
  } while (fibers[0].syncPoint != SyncPoint::End);
  return "";
}

} // namespace

std::string runThreadgroup(Entry entry, void *const *slots, void *memory,
                           std::array<uint32_t, 3> groupPosition, int threads,
                           bool isReversed) {
  thread_local std::vector<Fiber> fibers(kMaxThreadCount);
  for (int thread = 0; thread < threads; ++thread)
    fibers[thread] =
        Fiber{.stack = createStack(thread),
              .ids = {groupPosition[0], groupPosition[1], groupPosition[2],
                      static_cast<uint32_t>(thread)}};
  scheduler = {entry, slots, memory};
  // Metal may flush subnormal floats to zero, even with safe maths.
  constexpr unsigned kFlushToZeroBits = 0x8040;
  unsigned control = _mm_getcsr();
  _mm_setcsr(control | kFlushToZeroBits);
  const char *fault =
      runAllFibers(std::span(fibers).first(threads), isReversed);
  _mm_setcsr(control);
  return fault;
}

extern "C" {

uint32_t emulatorLane() { return scheduler.fiber->ids[3] % kLaneCount; }

void emulatorBarrier(bool isThreadgroupBarrier) {
  suspendAt(isThreadgroupBarrier ? SyncPoint::Group : SyncPoint::Simd,
            __builtin_return_address(0));
}

uint32_t emulatorShuffle(uint32_t value, uint32_t lane) {
  scheduler.fiber->value = value;
  scheduler.fiber->lane = lane;
  return suspendAt(SyncPoint::Shuffle, __builtin_return_address(0)).result;
}

uint32_t emulatorBallot(bool condition) {
  scheduler.fiber->value = condition;
  return suspendAt(SyncPoint::Ballot, __builtin_return_address(0)).result;
}

float emulatorSum(float value) {
  scheduler.fiber->value = std::bit_cast<uint32_t>(value);
  return std::bit_cast<float>(
      suspendAt(SyncPoint::Sum, __builtin_return_address(0)).result);
}

Pair emulatorMultiply(Pair a, Pair b, Pair c) {
  scheduler.fiber->a = a;
  scheduler.fiber->b = b;
  scheduler.fiber->c = c;
  return suspendAt(SyncPoint::Multiply, __builtin_return_address(0)).c;
}

} // extern "C"

} // namespace rlx::emulator
