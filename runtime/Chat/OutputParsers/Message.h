// Incremental parsing of generated text into the parts of a chat message.
#pragma once

#include "runtime/Chat/OutputParsers/ToolCalls.h"

namespace rlx::server {

/// What the output may contain besides plain text.
struct OutputParserConfig {
  /// Null if the model does not reason.
  const ReasoningFormat *reasoningFormat = nullptr;
  /// Null if there are no tools to call.
  const ToolCallFormat *toolCallFormat = nullptr;
  Json tools;
  bool allowsParallelCalls = true;
  /// A grammar constrains the content, so a call's tag inside it is content.
  bool hasConstrainedContent = false;
  /// The start of the output, which the prompt already contains.
  std::string prefill;
};

/// A whole message, or a delta.
struct Message {
  std::string content;
  std::string reasoning;
  std::vector<ToolCall> calls;
};

/// Splits the output into reasoning, content and tool calls, in that order.
/// Tool calls are buffered until `finish`, and become content if they are
/// malformed. Calls that end the output count even if the reasoning is open.
class MessageParser {
public:
  explicit MessageParser(const OutputParserConfig &config)
      : config(config), buffer(config.prefill) {}

  void push(std::string_view text, Message &message);
  void finish(Message &message);
  /// Whether the text so far ends in reasoning, its tags or the whitespace
  /// after them.
  bool isInReasoning() const;
  /// Whether a control token with the text `piece` must be pushed.
  bool isDelimiter(std::string_view piece) const;

private:
  enum class State : uint8_t {
    Start,
    Reasoning,
    /// The buffer starts with a call, which is reasoning if a reply follows.
    CallInReasoning,
    AfterReasoning,
    Content,
    Calls
  };

  bool detectSection();
  bool allowsCallsInText() const;
  void emitText(size_t size, std::string &output);
  void parseReasoning(Message &message);
  void finishCallInReasoning(Message &message);

  const OutputParserConfig &config;
  State state = State::Start;
  std::string buffer;
};

} // namespace rlx::server
