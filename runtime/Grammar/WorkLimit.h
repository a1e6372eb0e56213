// XGrammar cannot be cancelled, and a short grammar can cost it hours and
// gigabytes. So its sources are compiled with this header: each of their debug
// assertions, which all its loops reach, counts a step, and XGrammar.cmake adds
// a call before each large allocation.
#pragma once

#include <cstdint>

namespace rlx::grammar {

/// While it exists, XGrammar throws `Error` on this thread once it has used
/// `maxSeconds` of CPU time or allocated `maxBytes` in all.
class WorkLimit {
public:
  explicit WorkLimit(double maxSeconds, int64_t maxBytes = INT64_MAX);
  WorkLimit(const WorkLimit &) = delete;
  ~WorkLimit();

  static void countStep() {
    if (--stepsUntilCheck < 0) [[unlikely]]
      checkTime();
  }
  static void countAllocation(int64_t bytes);

private:
  static void checkTime();

  static inline thread_local int32_t stepsUntilCheck = 0;
  double maxSeconds;
  int64_t remainingBytes;
  /// Set at the first check, since reading the clock is a system call.
  double deadline = 0;
};

} // namespace rlx::grammar

#ifdef RLX_IN_XGRAMMAR
#include <support/logging.h>
#undef XGRAMMAR_DCHECK
#define XGRAMMAR_DCHECK(condition)                                             \
  for (::rlx::grammar::WorkLimit::countStep(); false;)                         \
  XGRAMMAR_ICHECK(condition)
#endif
