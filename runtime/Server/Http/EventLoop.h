// A thin wrapper of libevent. Callbacks run on the thread that calls `run`.
#pragma once

#include "runtime/Client/Handles.h"

#include <mutex>
#include <optional>

struct event;
struct event_base;

namespace rlx::server {

class EventLoop {
public:
  /// A callback for a descriptor, a signal or a timer. It must not be destroyed
  /// by its own callback.
  class Event {
  public:
    enum class Kind : uint8_t { Readable, Writable, Signal, Timer };

    /// `source` is the descriptor or the signal number, or -1 for a timer.
    Event(EventLoop &loop, Kind kind, int source,
          std::function<void()> callback);
    Event(const Event &) = delete;

    void setEnabled(bool shouldEnable);
    /// Runs the callback every `seconds`.
    void startTimer(double seconds);
    /// Runs the callback soon, once for any number of calls. Thread-safe.
    void activate();

  private:
    EventLoop &loop;
    std::function<void()> callback;
    api::Handle<event> handle;
    bool isEnabled = false;
  };

  EventLoop();

  /// Runs `task` on the loop's thread. Thread-safe.
  void post(std::function<void()> task);
  /// Returns after `stop`. Throws what a callback or a task throws.
  void run();
  void stop();

private:
  void runTasks();

  api::Handle<event_base> base;
  std::mutex mutex;
  std::vector<std::function<void()>> tasks;
  Event taskEvent;
  std::exception_ptr failure;
};

} // namespace rlx::server
