#include "runtime/Server/Http/EventLoop.h"

#include <event2/event.h>
#include <event2/thread.h>

namespace rlx::server {
namespace {

api::Handle<event_base> createEventBase() {
  evthread_use_pthreads();
  const api::Handle<event_config> config{event_config_new(), event_config_free};
  // Poll the descriptors after each millisecond of callbacks. Otherwise an
  // event that is activated again while it runs would starve them.
  const timeval interval{.tv_usec = 1000};
  if (config)
    event_config_set_max_dispatch_interval(config.get(), &interval, -1, 0);
  event_base *base = event_base_new_with_config(config.get());
  if (!base)
    fail({.code = ErrorCode::SystemFailure}, "cannot start the server: {}",
         describeErrno());
  return {base, event_base_free};
}

short getEventFlags(EventLoop::Event::Kind kind) {
  using enum EventLoop::Event::Kind;
  return EV_PERSIST | (kind == Readable   ? EV_READ
                       : kind == Writable ? EV_WRITE
                       : kind == Signal   ? EV_SIGNAL
                                          : 0);
}

} // namespace

EventLoop::Event::Event(EventLoop &loop, Kind kind, int source,
                        std::function<void()> callback)
    : loop(loop), callback(std::move(callback)), handle(nullptr, event_free) {
  const auto dispatch = [](int, short, void *pointer) {
    auto *self = static_cast<Event *>(pointer);
    // No exception may cross libevent's frames.
    try {
      self->callback();
    } catch (...) {
      self->loop.failure = std::current_exception();
      self->loop.stop();
    }
  };
  handle.reset(
      event_new(loop.base.get(), source, getEventFlags(kind), dispatch, this));
  if (!handle)
    throw std::bad_alloc();
}

void EventLoop::Event::setEnabled(bool shouldEnable) {
  if (std::exchange(isEnabled, shouldEnable) == shouldEnable)
    return;
  if (shouldEnable)
    event_add(handle.get(), nullptr);
  else
    event_del(handle.get());
}

void EventLoop::Event::startTimer(double seconds) {
  const auto microseconds = static_cast<int64_t>(seconds * 1e6);
  const timeval interval{microseconds / 1'000'000,
                         static_cast<suseconds_t>(microseconds % 1'000'000)};
  event_add(handle.get(), &interval);
}

void EventLoop::Event::activate() { event_active(handle.get(), 0, 0); }

EventLoop::EventLoop()
    : base(createEventBase()),
      taskEvent(*this, Event::Kind::Timer, -1, [this] { runTasks(); }) {}

void EventLoop::post(std::function<void()> task) {
  {
    const std::scoped_lock lock(mutex);
    tasks.push_back(std::move(task));
  }
  taskEvent.activate();
}

void EventLoop::runTasks() {
  std::unique_lock lock(mutex);
  const auto batch = std::exchange(tasks, {});
  lock.unlock();
  for (const auto &task : batch)
    task();
}

void EventLoop::run() {
  event_base_loop(base.get(), EVLOOP_NO_EXIT_ON_EMPTY);
  if (failure)
    std::rethrow_exception(failure);
}

void EventLoop::stop() { event_base_loopbreak(base.get()); }

} // namespace rlx::server
