#include "runtime/CPU/ThreadPool.h"

#include <chrono>

namespace rlx::cpu {
namespace {

using Clock = std::chrono::steady_clock;

/// Longer than most waits within a step. After it, the thread yields.
constexpr auto kSpinDuration = std::chrono::microseconds(50);
/// Longer than sampling between two steps.
constexpr auto kSleepDelay = std::chrono::milliseconds(1);

int64_t getBlockCount(const KernelJob &job) {
  return int64_t{job.grid[0]} * job.grid[1] * job.grid[2];
}

void pauseCpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

/// Whether `isReady` became true within `kSleepDelay`.
bool spinUntil(const auto &isReady) {
  for (const auto start = Clock::now();;) {
    for (int i = 0; i < 32; ++i) {
      if (isReady())
        return true;
      pauseCpu();
    }
    auto elapsed = Clock::now() - start;
    if (elapsed > kSleepDelay)
      return false;
    if (elapsed > kSpinDuration)
      std::this_thread::yield();
  }
}

} // namespace

ThreadPool::ThreadPool(int threadCount, size_t scratchBytes)
    : scratch(threadCount,
              std::vector<CacheLine>(scratchBytes / sizeof(CacheLine) + 2)) {
  try {
    for (int threadIndex = 1; threadIndex < threadCount; ++threadIndex)
      workers.emplace_back(
          [this, threadIndex] { workUntil(isStopping, threadIndex); });
  } catch (...) {
    stop();
    throw;
  }
}

void ThreadPool::stop() {
  isStopping = true;
  wakeWorkers();
  for (std::thread &worker : workers)
    worker.join();
}

void ThreadPool::run(std::span<const KernelJob> jobs) {
  std::lock_guard lock(runMutex);
  isDone = false;
  jobsEnd = jobs.data() + jobs.size();
  startJob(jobs.data());
  workUntil(isDone, 0);
}

void ThreadPool::startJob(const KernelJob *job) {
  if (job == jobsEnd) {
    isDone = true;
  } else {
    currentJob = job;
    int64_t blockCount = getBlockCount(*job);
    unfinishedBlockCount.store(blockCount, std::memory_order_relaxed);
    unclaimedBlockCount = blockCount;
  }
  wakeWorkers();
}

void ThreadPool::wakeWorkers() {
  if (sleepingThreadCount == 0)
    return;
  // A sleeping thread holds the lock from its last check until it waits.
  std::lock_guard lock(sleepMutex);
  wakeCondition.notify_all();
}

void ThreadPool::runBlocks(int threadIndex) {
  // Guided self-scheduling: chunks start large, which suits the prefetcher, and
  // shrink so that threads finish together.
  int64_t remainingCount = unclaimedBlockCount.load(std::memory_order_relaxed);
  int64_t count = 0;
  do {
    if (remainingCount == 0)
      return;
    count = std::max<int64_t>(1, remainingCount / (2 * std::ssize(scratch)));
  } while (!unclaimedBlockCount.compare_exchange_weak(remainingCount,
                                                      remainingCount - count));

  // The claim keeps `currentJob` from changing.
  const KernelJob &job = *currentJob;
  const int64_t first = getBlockCount(job) - remainingCount;
  auto x = static_cast<int32_t>(first % job.grid[0]);
  auto y = static_cast<int32_t>(first / job.grid[0] % job.grid[1]);
  auto z = static_cast<int32_t>(first / job.grid[0] / job.grid[1]);
  for (int64_t i = 0; i < count; ++i) {
    job.kernel(job.arguments, x, y, z, scratch[threadIndex].data());
    if (++x < job.grid[0])
      continue;
    x = 0;
    if (++y < job.grid[1])
      continue;
    y = 0;
    ++z;
  }
  if (unfinishedBlockCount.fetch_sub(count) == count)
    startJob(&job + 1);
}

void ThreadPool::workUntil(const std::atomic<bool> &flag, int threadIndex) {
  auto isReady = [&] { return unclaimedBlockCount > 0 || flag; };
  while (!flag) {
    runBlocks(threadIndex);
    if (isReady() || spinUntil(isReady))
      continue;
    std::unique_lock lock(sleepMutex);
    ++sleepingThreadCount;
    // Any wake-up goes back to spinning, since more jobs follow soon.
    if (!isReady())
      wakeCondition.wait(lock);
    --sleepingThreadCount;
  }
}

} // namespace rlx::cpu
