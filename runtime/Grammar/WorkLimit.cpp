#include "runtime/Grammar/WorkLimit.h"

#include "runtime/Support/Error.h"

#include <ctime>

namespace rlx::grammar {
namespace {

constexpr int32_t kStepsPerCheck = 1 << 15;

thread_local WorkLimit *activeLimit = nullptr;

double getThreadSeconds() {
  timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

[[noreturn]] void failTooComplex(std::string_view resource) {
  fail({.hint = "use fewer rules, or smaller counts of repetitions"},
       "the constraint is too complex: it exceeds the {} limit", resource);
}

} // namespace

WorkLimit::WorkLimit(double maxSeconds, int64_t maxBytes)
    : maxSeconds(maxSeconds), remainingBytes(maxBytes) {
  activeLimit = this;
  stepsUntilCheck = kStepsPerCheck;
}

WorkLimit::~WorkLimit() { activeLimit = nullptr; }

void WorkLimit::countAllocation(int64_t bytes) {
  if (!activeLimit)
    return;
  activeLimit->remainingBytes -= bytes;
  if (activeLimit->remainingBytes < 0)
    failTooComplex("memory");
}

void WorkLimit::checkTime() {
  stepsUntilCheck = kStepsPerCheck;
  if (!activeLimit)
    return;
  const double now = getThreadSeconds();
  if (activeLimit->deadline == 0)
    activeLimit->deadline = now + activeLimit->maxSeconds;
  if (now > activeLimit->deadline)
    failTooComplex("time");
}

} // namespace rlx::grammar
