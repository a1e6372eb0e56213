#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

namespace rlx::tool {

/// Writes lines to standard error on a thread of its own, so that a slow or
/// absent reader never blocks the caller. When too much text waits, lines are
/// dropped, and a later line says how many.
class AsyncLog {
public:
  AsyncLog();

  /// Escapes control characters. Thread-safe.
  void writeLine(std::string_view text);

private:
  void writePendingLines(const std::stop_token &stopToken);

  std::mutex mutex;
  std::condition_variable_any condition;
  std::string pending;
  size_t droppedCount = 0;
  /// On destruction, it writes what standard error accepts without a long wait.
  std::jthread thread;
};

} // namespace rlx::tool
