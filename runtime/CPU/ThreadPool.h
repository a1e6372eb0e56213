#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

namespace rlx::cpu {

using Kernel = void (*)(const uint64_t *arguments, int32_t x, int32_t y,
                        int32_t z, void *scratch);

/// A kernel to run once for each block of a non-empty grid.
struct KernelJob {
  Kernel kernel;
  const uint64_t *arguments;
  std::array<int32_t, 3> grid;
};

/// Runs jobs one after another, each on all threads.
///
/// There is no barrier that every thread must reach: whichever finishes a job's
/// last block starts the next job. A thread that is asleep or descheduled
/// therefore delays only the blocks that it has claimed.
class ThreadPool {
public:
  /// The caller of `run` counts as one of `threadCount`.
  ThreadPool(int threadCount, size_t scratchBytes);
  ~ThreadPool() { stop(); }

  /// Concurrent calls are serialised.
  void run(std::span<const KernelJob> jobs);

private:
  struct alignas(64) CacheLine {
    std::array<std::byte, 64> bytes;
  };

  void startJob(const KernelJob *job);
  void runBlocks(int threadIndex);
  void workUntil(const std::atomic<bool> &flag, int threadIndex);
  void wakeWorkers();
  void stop();

  // Written for every claim, so they have a cache line to themselves.
  alignas(64) std::atomic<int64_t> unclaimedBlockCount = 0;
  std::atomic<int64_t> unfinishedBlockCount = 0;
  const KernelJob *currentJob = nullptr;

  alignas(64) const KernelJob *jobsEnd = nullptr;
  std::atomic<bool> isDone = false;
  std::atomic<bool> isStopping = false;
  std::atomic<int> sleepingThreadCount = 0;
  std::vector<std::vector<CacheLine>> scratch;

  std::mutex runMutex;
  std::mutex sleepMutex;
  std::condition_variable wakeCondition;
  std::vector<std::thread> workers;
};

} // namespace rlx::cpu
