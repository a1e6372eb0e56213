#include "tools/rlx/AsyncLog.h"

#include "runtime/Support/Error.h"
#include "tools/rlx/Console.h"

#include <climits>
#include <poll.h>
#include <unistd.h>
#include <utility>

namespace rlx::tool {
namespace {

constexpr size_t kMaxPendingLogBytes = 4 << 20;
constexpr int kLogPollMilliseconds = 200;

/// Gives up if standard error fails, or stalls after a stop is requested.
void writeToStandardError(std::string_view text,
                          const std::stop_token &stopToken) {
  while (!text.empty()) {
    pollfd descriptor{STDERR_FILENO, POLLOUT};
    if (poll(&descriptor, 1, kLogPollMilliseconds) <= 0) {
      if (stopToken.stop_requested())
        return;
      continue;
    }
    // A writable pipe takes this much without blocking.
    const ssize_t size = write(STDERR_FILENO, text.data(),
                               std::min<size_t>(text.size(), PIPE_BUF));
    if (size < 0 && errno != EINTR && errno != EAGAIN)
      return;
    text.remove_prefix(std::max<ssize_t>(size, 0));
  }
}

} // namespace

AsyncLog::AsyncLog()
    : thread([this](const std::stop_token &stopToken) {
        writePendingLines(stopToken);
      }) {}

void AsyncLog::writeLine(std::string_view text) {
  const bool isPrintable = std::ranges::all_of(
      text, [](char byte) { return byte >= ' ' && byte <= '~'; });
  const std::scoped_lock lock(mutex);
  if (pending.size() > kMaxPendingLogBytes)
    ++droppedCount;
  else if (isPrintable)
    pending.append(text) += '\n';
  else
    pending.append(escapeControlCharacters(text)) += '\n';
  condition.notify_one();
}

void AsyncLog::writePendingLines(const std::stop_token &stopToken) {
  std::unique_lock lock(mutex);
  while (condition.wait(lock, stopToken, [&] { return !pending.empty(); })) {
    std::string text = std::exchange(pending, {});
    if (droppedCount > 0)
      text += formatText("warning: {} lines of the log were dropped, since "
                         "standard error was not read fast enough\n",
                         std::exchange(droppedCount, 0));
    lock.unlock();
    writeToStandardError(text, stopToken);
    lock.lock();
  }
}

} // namespace rlx::tool
