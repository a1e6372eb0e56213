#include "runtime/Server/WorkerThreads.h"

#include "runtime/Server/Http/HttpError.h"

namespace rlx::server {
namespace {

constexpr size_t kMaxThreadCount = 32;
/// Larger inputs share `kMaxRunningBytes`, and half of the threads.
constexpr size_t kMaxSmallInputBytes = 64 << 10;
constexpr size_t kMaxRunningBytes = 20 << 20;
constexpr size_t kMaxWaitingBytes = 256 << 20;
constexpr size_t kMaxWaitingCount = 4096;

} // namespace

void WorkerThreads::start(size_t inputBytes, std::function<void()> work,
                          std::function<void(std::exception_ptr)> finish) {
  if (waiting.size() == kMaxWaitingCount ||
      waitingBytes + inputBytes > kMaxWaitingBytes)
    throw HttpError(429, "too many requests wait to be parsed; try again later",
                    "", "queue_full");
  waiting.push_back({inputBytes, std::move(work), std::move(finish)});
  waitingBytes += inputBytes;
  startWaitingTasks();
}

void WorkerThreads::startWaitingTasks() {
  // Large inputs keep their order, so that none starves.
  bool isLargeInputWaiting = false;
  for (auto next = waiting.begin();
       next != waiting.end() && running.size() < kMaxThreadCount;) {
    const auto task = next++;
    if (task->inputBytes > kMaxSmallInputBytes) {
      isLargeInputWaiting |= running.size() >= kMaxThreadCount / 2 ||
                             runningBytes + task->inputBytes > kMaxRunningBytes;
      if (isLargeInputWaiting)
        continue;
    }
    const auto postFinish = [this, task] {
      loop.post([this, task] { finishTask(task); });
    };
    try {
      task->thread = std::jthread([task, postFinish] {
        try {
          task->work();
        } catch (...) {
          task->failure = std::current_exception();
        }
        postFinish();
      });
    } catch (const std::system_error &) {
      // It is retried when a running task has freed its stack.
      if (!running.empty())
        return;
      task->failure = std::make_exception_ptr(
          HttpError(503, "the server cannot start a thread; try again later"));
      postFinish();
    }
    running.splice(running.end(), waiting, task);
    waitingBytes -= task->inputBytes;
    runningBytes += task->inputBytes;
  }
}

void WorkerThreads::finishTask(std::list<Task>::iterator task) {
  task->finish(task->failure);
  runningBytes -= task->inputBytes;
  running.erase(task);
  startWaitingTasks();
}

} // namespace rlx::server
