#include "runtime/Server/ActiveRequest.h"

namespace rlx::server {

ActiveRequest::ActiveRequest(std::unique_ptr<Response> parsed,
                             EngineThread &engine, size_t keyNumber)
    : response(std::move(parsed)),
      reservation(engine.reserve(response->prepared.request.getChoiceCount())) {
  for (auto &generation : response->prepared.submit(engine.engine, keyNumber))
    choices.push_back({std::move(generation)});
}

void ActiveRequest::processEvent(size_t choiceIndex, Metrics &metrics,
                                 std::string &output) {
  Choice &choice = choices[choiceIndex];
  const rlx_event &event = choice.unreadEvents.front();
  choice.unreadEvents = choice.unreadEvents.subspan(1);
  if (event.kind != RLX_EVENT_PROMPT_TOKEN) {
    ++metrics.generatedTokenCount;
    if (const auto previous = std::exchange(choice.lastTokenTime, event.time))
      metrics.interTokenLatency.observe(event.time - *previous);
    else
      metrics.queueTime.observe(
          rlx_generation_queue_time(choice.generation.get()));
  }
  // The count is constant, and is needed only for a choice's first event.
  response->push(choiceIndex, event,
                 response->hasStarted(choiceIndex)
                     ? 0
                     : rlx_generation_cached_tokens(choice.generation.get()),
                 output);
  if (!response->hasFinished(choiceIndex))
    return;
  // After a stop string, the engine is a few tokens ahead.
  choice.unreadEvents = {};
  choice.generation.reset();
}

ActiveRequest::Progress ActiveRequest::advance(Connection &connection,
                                               Metrics &metrics) {
  // A few milliseconds of work, if each has 20 log-probabilities.
  constexpr size_t kMaxEventCount = 256;
  if (connection.isOutputFull())
    return Progress::Waiting;
  std::string output;
  size_t eventCount = 0;
  for (size_t visitedCount = 0;
       visitedCount < choices.size() && eventCount < kMaxEventCount;
       ++visitedCount) {
    const size_t index = nextChoiceIndex++ % choices.size();
    Choice &choice = choices[index];
    if (choice.generation && choice.unreadEvents.empty()) {
      const rlx_event *events = nullptr;
      size_t count = 0;
      api::check(rlx_generation_read(choice.generation.get(), &events, &count));
      choice.unreadEvents = {events, count};
    }
    for (; !choice.unreadEvents.empty() && eventCount < kMaxEventCount;
         ++eventCount)
      processEvent(index, metrics, output);
  }
  // Until there is output, a failure can still have its own status.
  if (response->prepared.request.isStreaming && !output.empty() &&
      !connection.isStreaming()) {
    connection.setHeader("Cache-Control", "no-cache");
    connection.setHeader("X-Accel-Buffering", "no");
    connection.beginStream(response->writer->getStreamContentType());
  }
  if (eventCount > 0 && !firstTokenSeconds) {
    firstTokenSeconds = connection.getElapsedSeconds();
    metrics.timeToFirstToken.observe(*firstTokenSeconds);
  }
  if (connection.isStreaming())
    connection.write(output);
  if (!response->hasFinished())
    return eventCount == kMaxEventCount ? Progress::HasUnreadEvents
                                        : Progress::Waiting;
  if (connection.isStreaming())
    connection.endStream();
  else
    connection.send(200, "application/json", std::move(output));
  return Progress::Finished;
}

} // namespace rlx::server
