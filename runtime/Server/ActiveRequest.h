#pragma once

#include "runtime/Server/EngineThread.h"
#include "runtime/Server/Generation/Response.h"
#include "runtime/Server/Http/Connection.h"
#include "runtime/Server/Metrics.h"

namespace rlx::server {

/// A request whose generations are in an engine. Destroying it cancels them.
class ActiveRequest {
public:
  enum class Progress : uint8_t { Waiting, HasUnreadEvents, Finished };

  /// Submits the generations, on any thread. Throws `Error`.
  ActiveRequest(std::unique_ptr<Response> response, EngineThread &engine,
                size_t keyNumber);

  /// Moves a bounded number of events to `connection`. While its output is full
  /// none are read, so that the engine pauses the generations. Throws what ends
  /// the request in an error.
  Progress advance(Connection &connection, Metrics &metrics);

  const Response &getResponse() const { return *response; }
  /// From the request's first byte. Unset until there is a token.
  std::optional<double> firstTokenSeconds;

private:
  struct Choice {
    /// Null once the choice has finished.
    api::Handle<rlx_generation> generation;
    std::span<const rlx_event> unreadEvents;
    std::optional<double> lastTokenTime;
  };

  void processEvent(size_t choiceIndex, Metrics &metrics, std::string &output);

  std::unique_ptr<Response> response;
  EngineThread::Reservation reservation;
  std::vector<Choice> choices;
  /// `advance` visits the choices in rotation.
  size_t nextChoiceIndex = 0;
};

} // namespace rlx::server
