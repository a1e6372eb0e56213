#pragma once

#include "runtime/Support/Error.h"

#include <chrono>
#include <ctime>

namespace rlx::jinja {

/// A render's timeout. It counts CPU time, so a busy machine does not cause it.
class Deadline {
public:
  void check() const {
    // The wall clock is cheaper to read, and CPU time never exceeds it.
    if (Clock::now() < nextCheck)
      return;
    const auto remaining = kTimeout - (getThreadCpuTime() - startCpuTime);
    if (remaining.count() <= 0)
      fail("rendering exceeds the timeout of {} s", kTimeout.count());
    nextCheck = Clock::now() + remaining;
  }

private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::seconds kTimeout{3};

  static std::chrono::nanoseconds getThreadCpuTime() {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return std::chrono::seconds(time.tv_sec) +
           std::chrono::nanoseconds(time.tv_nsec);
  }

  std::chrono::nanoseconds startCpuTime = getThreadCpuTime();
  mutable Clock::time_point nextCheck = Clock::now() + kTimeout;
};

} // namespace rlx::jinja
