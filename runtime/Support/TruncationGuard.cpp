#include "runtime/Support/TruncationGuard.h"

#include <atomic>
#include <csignal>
#include <cstdint>
#include <sys/mman.h>

namespace rlx {

/// A node of a list that only grows, so that the signal handler needs no lock.
struct TruncationGuard::Entry {
  std::atomic<bool> isInUse = true;
  std::atomic<bool> hasFaulted = false;
  /// Null while `size` is not valid.
  std::atomic<const std::byte *> start = nullptr;
  std::atomic<size_t> size = 0;
  Entry *next = nullptr;
};

namespace {

using Entry = TruncationGuard::Entry;

constinit std::atomic<Entry *> firstEntry = nullptr;
constinit struct sigaction previousAction{};

bool replaceWithZeroPages(const void *faultAddress) {
  for (Entry *entry = firstEntry; entry; entry = entry->next) {
    const std::byte *start = entry->start;
    const size_t size = entry->size;
    const uintptr_t offset = reinterpret_cast<uintptr_t>(faultAddress) -
                             reinterpret_cast<uintptr_t>(start);
    if (!start || offset >= size || start != entry->start)
      continue;
    entry->hasFaulted = true;
    return mmap(const_cast<std::byte *>(start), size, PROT_READ,
                MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
  }
  return false;
}

void handleBusError(int signal, siginfo_t *info, void *context) {
  // A signal that a process sent has no fault address.
  if (info->si_code > 0 && replaceWithZeroPages(info->si_addr))
    return;
  if (previousAction.sa_flags & SA_SIGINFO) {
    previousAction.sa_sigaction(signal, info, context);
  } else if (previousAction.sa_handler != SIG_DFL &&
             previousAction.sa_handler != SIG_IGN) {
    previousAction.sa_handler(signal);
  } else {
    sigaction(signal, &previousAction, nullptr);
    raise(signal);
  }
}

Entry &acquireEntry() {
  for (Entry *entry = firstEntry; entry; entry = entry->next)
    if (!entry->isInUse.exchange(true))
      return *entry;
  auto *entry = new Entry{.next = firstEntry};
  while (!firstEntry.compare_exchange_weak(entry->next, entry)) {
  }
  return *entry;
}

} // namespace

TruncationGuard::TruncationGuard(std::span<const std::byte> mapping)
    : entry(acquireEntry()) {
  [[maybe_unused]] static const int installResult = [] {
    struct sigaction action{};
    action.sa_sigaction = handleBusError;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    return sigaction(SIGBUS, &action, &previousAction);
  }();
  entry.hasFaulted = false;
  entry.size = mapping.size();
  entry.start = mapping.data();
}

TruncationGuard::~TruncationGuard() {
  entry.start = nullptr;
  entry.isInUse = false;
}

bool TruncationGuard::hasFaulted() const { return entry.hasFaulted; }

} // namespace rlx
