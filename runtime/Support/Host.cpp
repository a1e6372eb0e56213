#include "runtime/Support/Host.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <future>
#include <iomanip>
#include <sched.h>
#include <sstream>
#include <thread>
#include <unistd.h>
#include <utility>
#include <vector>

namespace rlx {
namespace {

namespace fs = std::filesystem;

/// The directories of this process's cgroup and its ancestors, whose limits all
/// apply, for either version of cgroups.
std::vector<fs::path> getCgroupDirectories() {
  std::vector<fs::path> directories;
  std::ifstream groups("/proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string group;
  while (std::getline(groups, id, ':') &&
         std::getline(groups, controllers, ':') &&
         std::getline(groups, group)) {
    directories.push_back(fs::path("/sys/fs/cgroup") / controllers);
    for (const fs::path &part : fs::path(group).relative_path())
      directories.push_back(directories.back() / part);
  }
  return directories;
}

/// The positive number at `index` in a file. "max", -1 and no file give 0.
int64_t readLimit(const fs::path &path, int index = 0) {
  std::ifstream file(path);
  int64_t value = 0;
  for (int i = 0; i <= index; ++i)
    file >> value;
  return file && value > 0 ? value : 0;
}

} // namespace

int getAllowedCoreCount() {
  int64_t coreCount = std::max(1U, std::thread::hardware_concurrency());
#ifdef __linux__
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) == 0)
    coreCount = CPU_COUNT(&mask);
#endif
  auto applyQuota = [&](int64_t quota, int64_t period) {
    if (quota && period)
      coreCount = std::min(coreCount, (quota + period - 1) / period);
  };
  for (const fs::path &directory : getCgroupDirectories()) {
    applyQuota(readLimit(directory / "cpu.max"),
               readLimit(directory / "cpu.max", 1));
    applyQuota(readLimit(directory / "cpu.cfs_quota_us"),
               readLimit(directory / "cpu.cfs_period_us"));
  }
  return static_cast<int>(coreCount);
}

int64_t getAllowedMemoryBytes() {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const fs::path &directory : getCgroupDirectories())
    for (const char *name : {"memory.max", "memory.limit_in_bytes"})
      if (int64_t limit = readLimit(directory / name))
        bytes = std::min(bytes, limit);
  return bytes;
}

std::string describeBytes(int64_t bytes) {
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  if (bytes < 1024)
    return std::to_string(bytes) + " B";
  size_t unit = 0;
  double value = static_cast<double>(bytes) / 1024;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit)
    value /= 1024;
  std::ostringstream text;
  text << std::fixed << std::setprecision(1) << value << ' ' << kUnits[unit];
  return text.str();
}

void parallelFor(size_t count, int threadCount,
                 const std::function<void(size_t, int)> &body) {
  std::atomic<size_t> nextIndex = 0;
  auto work = [&](int thread) {
    try {
      for (size_t index = nextIndex++; index < count; index = nextIndex++)
        body(index, thread);
    } catch (...) {
      nextIndex = count;
      throw;
    }
  };
  // These futures wait for their threads when destroyed.
  std::vector<std::future<void>> workers;
  // The default launch policy leaves a thread's work to the others if it cannot
  // start.
  for (int thread = 1; thread < threadCount && std::cmp_less(thread, count) &&
                       nextIndex < count;
       ++thread)
    workers.push_back(std::async(work, thread));
  work(0);
  for (std::future<void> &worker : workers)
    worker.get();
}

} // namespace rlx
