#pragma once

#include "runtime/Server/Http/EventLoop.h"

#include <list>
#include <thread>

namespace rlx::server {

/// Runs each task on a thread of its own, so that a slow one takes only its
/// share of the cores and holds up no queue. A task's memory grows with its
/// input, so large inputs wait for each other, and small ones pass them. All
/// methods run on the event loop's thread.
class WorkerThreads {
public:
  explicit WorkerThreads(EventLoop &loop) : loop(loop) {}

  /// `work` runs on another thread, and then `finish` on the loop's, with what
  /// `work` threw. Throws `HttpError` if too many tasks wait.
  void start(size_t inputBytes, std::function<void()> work,
             std::function<void(std::exception_ptr)> finish);

private:
  struct Task {
    size_t inputBytes;
    std::function<void()> work;
    std::function<void(std::exception_ptr)> finish;
    std::exception_ptr failure;
    /// Last, so that it is joined before the rest is destroyed.
    std::jthread thread;
  };

  void startWaitingTasks();
  void finishTask(std::list<Task>::iterator task);

  EventLoop &loop;
  std::list<Task> waiting;
  std::list<Task> running;
  size_t waitingBytes = 0;
  size_t runningBytes = 0;
};

} // namespace rlx::server
