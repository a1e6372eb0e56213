#include "runtime/Support/Fork.h"

#include <atomic>
#include <pthread.h>

namespace rlx {

static constinit std::atomic<uint64_t> forkGeneration = 0;

uint64_t getForkGeneration() {
  [[maybe_unused]] static const int registration =
      pthread_atfork(nullptr, nullptr, [] { ++forkGeneration; });
  return forkGeneration.load(std::memory_order_relaxed);
}

} // namespace rlx
