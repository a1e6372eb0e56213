#pragma once

#include "runtime/Server/Generation/ChoiceDecoder.h"

namespace rlx::server {

/// Converts the events of a request's generations to the bytes of its response.
/// It knows neither the engine nor the connection.
class Response {
public:
  /// The limit on what a response keeps in memory until it ends.
  static constexpr size_t kMaxBufferedBytes = 64 << 20;

  /// May take seconds. Throws `Error`.
  Response(const ServedModel &model, Request request,
           std::unique_ptr<ResponseWriter> writer);

  /// Requires `!hasFinished(choiceIndex)`. Throws `HttpError`.
  void push(size_t choiceIndex, const rlx_event &event,
            int32_t cachedTokenCount, std::string &output);
  bool hasStarted(size_t choiceIndex) const {
    return choices[choiceIndex].hasStarted;
  }
  bool hasFinished(size_t choiceIndex) const {
    return choices[choiceIndex].decoder.hasFinished();
  }
  bool hasFinished() const { return finishedCount == choices.size(); }

  const PreparedRequest prepared;
  const std::unique_ptr<ResponseWriter> writer;
  Usage usage;

private:
  struct Choice {
    ChoiceDecoder decoder;
    bool hasStarted = false;
  };

  std::deque<Choice> choices;
  size_t finishedCount = 0;
  bool hasBegun = false;
};

} // namespace rlx::server
