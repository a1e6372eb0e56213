#pragma once

#include "rlx/engine.h"
#include "runtime/Server/Http/EventLoop.h"

#include <atomic>
#include <thread>

namespace rlx::server {

/// Steps an engine on a thread of its own, and limits the choices that it has.
class EngineThread {
public:
  /// A part of the capacity, which is returned on destruction.
  using Reservation = std::shared_ptr<void>;

  /// Activates `stepEvent` after each step. If the engine fails, `loop` throws.
  EngineThread(rlx_engine *engine, int32_t queueLength, EventLoop &loop,
               EventLoop::Event &stepEvent);

  /// Thread-safe. Throws `HttpError` if the queue has no space.
  Reservation reserve(size_t choiceCount);

  rlx_engine *const engine;

private:
  const size_t capacity;
  std::atomic<size_t> reservedCount = 0;
  std::jthread thread;
};

rlx_engine_statistics getStatistics(rlx_engine *engine);

} // namespace rlx::server
