#include "runtime/Server/EngineThread.h"

#include "runtime/Server/Http/HttpError.h"

namespace rlx::server {

rlx_engine_statistics getStatistics(rlx_engine *engine) {
  rlx_engine_statistics statistics{.size = sizeof statistics};
  rlx_engine_get_statistics(engine, &statistics);
  return statistics;
}

EngineThread::EngineThread(rlx_engine *engine, int32_t queueLength,
                           EventLoop &loop, EventLoop::Event &stepEvent)
    : engine(engine),
      capacity(size_t(getStatistics(engine).sequences) + queueLength),
      thread([engine, &loop, &stepEvent](const std::stop_token &stopToken) {
        // This bounds how long an idle server takes to exit.
        constexpr double kStepTimeoutSeconds = 0.05;
        try {
          while (!stopToken.stop_requested()) {
            api::check(rlx_engine_step(engine, kStepTimeoutSeconds));
            stepEvent.activate();
          }
        } catch (...) {
          // The failed generations get their responses first.
          stepEvent.activate();
          loop.post([failure = std::current_exception()] {
            std::rethrow_exception(failure);
          });
        }
      }) {}

EngineThread::Reservation EngineThread::reserve(size_t choiceCount) {
  if (choiceCount > capacity)
    throw HttpError(
        400, formatText("this server takes {} choices at most", capacity), "n");
  size_t count = reservedCount;
  do {
    if (count + choiceCount > capacity)
      throw HttpError(429, "the server's queue is full; try again later", "",
                      "queue_full");
  } while (!reservedCount.compare_exchange_weak(count, count + choiceCount));
  return {nullptr,
          [this, choiceCount](void *) { reservedCount -= choiceCount; }};
}

} // namespace rlx::server
