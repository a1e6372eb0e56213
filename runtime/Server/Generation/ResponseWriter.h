// The one event stream, which every protocol's adapter converts to its own.
#pragma once

#include "rlx/engine.h"
#include "runtime/Chat/OutputParsers/Message.h"
#include "runtime/Server/Http/HttpError.h"

#include <span>

namespace rlx::server {

enum class FinishReason : uint8_t {
  Unfinished,
  StopToken,
  StopString,
  Length,
  ToolCalls
};

struct TokenLogprobs {
  int32_t token;
  /// Unset for the first token of an echoed prompt.
  std::optional<float> logprob;
  /// Most probable first.
  std::span<const rlx_token_score> alternatives;
  /// In characters, from the start of the choice's text.
  size_t textOffset;
};

/// What one token adds to one choice.
struct Delta : Message {
  size_t choiceIndex = 0;
  std::optional<TokenLogprobs> logprobs;
  FinishReason finishReason = FinishReason::Unfinished;
  /// For `FinishReason::StopString`.
  std::string stopString;
};

struct Usage {
  int64_t promptTokenCount = 0;
  /// A part of `promptTokenCount`.
  int64_t cachedTokenCount = 0;
  int64_t completionTokenCount = 0;
  /// A part of `completionTokenCount`.
  int64_t reasoningTokenCount = 0;
  /// From submission to the first token, and to the last.
  double firstTokenSeconds = 0;
  double totalSeconds = 0;
};

/// Each method appends to `output`. A stream sends that at once; otherwise only
/// `finish` appends, and that is the whole body. Large values are serialized as
/// they arrive, so that `finish` only concatenates them.
class ResponseWriter {
public:
  virtual ~ResponseWriter() = default;

  virtual std::string_view getStreamContentType() const {
    return "text/event-stream";
  }
  virtual void begin(size_t choiceCount, const Usage &usage,
                     std::string &output) = 0;
  virtual void writeDelta(const Delta &delta, std::string &output) = 0;
  virtual void finish(const Usage &usage, std::string &output) = 0;
  /// Ends a stream that has begun.
  virtual void writeError(const HttpError &error, std::string &output) = 0;

  /// The response's id, for the log.
  std::string id;
  /// About how much the writer has kept for `finish`.
  size_t bufferedBytes = 0;
};

} // namespace rlx::server
