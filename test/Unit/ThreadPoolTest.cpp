#include "runtime/CPU/ThreadPool.h"

#include <catch2/catch.hpp>
#include <deque>
#include <future>
#include <random>

using namespace rlx::cpu;

namespace {

/// What one job's blocks record.
struct JobRecord {
  std::array<int32_t, 3> grid;
  std::vector<std::atomic<int>> visits;
  const JobRecord *previous;
  std::atomic<bool> hasViolation = false;
  uint64_t argument = reinterpret_cast<uint64_t>(this);

  bool isComplete() const {
    return std::ranges::all_of(visits, [](auto &count) { return count == 1; });
  }
};

void recordVisit(const uint64_t *arguments, int32_t x, int32_t y, int32_t z,
                 void *scratch) {
  auto &record = *reinterpret_cast<JobRecord *>(arguments[0]);
  auto &scratchWord = *static_cast<volatile int32_t *>(scratch);
  const int32_t block = (z * record.grid[1] + y) * record.grid[0] + x;
  scratchWord = block;
  if ((record.previous && !record.previous->isComplete()) ||
      scratchWord != block || reinterpret_cast<uintptr_t>(scratch) % 64 != 0)
    record.hasViolation = true;
  ++record.visits[block];
}

bool runsRandomJobs(ThreadPool &pool, unsigned seed) {
  std::mt19937 random(seed);
  std::deque<JobRecord> records;
  std::vector<KernelJob> jobs;
  for (unsigned count = random() % 30; count > 0; --count) {
    std::array<int32_t, 3> grid{};
    for (int32_t &size : grid)
      size = 1 + random() % 5;
    JobRecord &record = records.emplace_back(
        grid, std::vector<std::atomic<int>>(grid[0] * grid[1] * grid[2]),
        records.empty() ? nullptr : &records.back());
    jobs.push_back({recordVisit, &record.argument, grid});
  }
  pool.run(jobs);
  return std::ranges::all_of(records, [](const JobRecord &record) {
    return record.isComplete() && !record.hasViolation;
  });
}

} // namespace

TEST_CASE("each block runs once, after all blocks of the job before") {
  ThreadPool pool(GENERATE(1, 2, 7), 100);
  for (unsigned seed = 0; seed < 100; ++seed) {
    REQUIRE(runsRandomJobs(pool, seed));
    // Long enough for the workers to fall asleep.
    if (seed % 20 == 0)
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

TEST_CASE("concurrent calls to run are serialised") {
  ThreadPool pool(3, 4);
  std::vector<std::future<bool>> callers;
  for (unsigned seed = 0; seed < 8; ++seed)
    callers.push_back(
        std::async(std::launch::async, runsRandomJobs, std::ref(pool), seed));
  for (auto &caller : callers)
    CHECK(caller.get());
}
