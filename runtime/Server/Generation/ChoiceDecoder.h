#pragma once

#include "runtime/Chat/OutputParsers/StopFilter.h"
#include "runtime/Server/Generation/PreparedRequest.h"
#include "runtime/Server/Generation/ResponseWriter.h"

namespace rlx::server {

/// Converts one generation's events to deltas.
class ChoiceDecoder {
public:
  ChoiceDecoder(const PreparedRequest &prepared, size_t choiceIndex);

  /// The first delta if the request echoes its prompt. It has the prompt's
  /// whole text.
  Delta takeEchoDelta();
  /// Requires `!hasFinished()`. Adds to the token counts of `usage`.
  Delta push(const rlx_event &event, Usage &usage);
  bool hasFinished() const { return isFinished; }

private:
  TokenLogprobs describePromptToken(const rlx_event *event);
  std::string decodeToken(int32_t token);
  void applyStopStrings(Delta &delta);
  void finish(Delta &delta, FinishReason reason);

  const ServedModel &model;
  const Request &request;
  const Prompt &prompt;
  size_t choiceIndex;
  TextDecoder decoder;
  MessageParser parser;
  StopFilter stopFilter;
  /// The content that `stopFilter` has received and not returned.
  std::string withheldContent;
  std::string echoText;
  /// The character offset in `echoText` of each token of the prompt.
  std::vector<uint32_t> promptOffsets;
  size_t promptIndex = 0;
  size_t textOffset = 0;
  int32_t tokenCount = 0;
  bool hasCalls = false;
  bool isFinished = false;
};

} // namespace rlx::server
