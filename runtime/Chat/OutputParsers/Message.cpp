#include "runtime/Chat/OutputParsers/Message.h"

namespace rlx::server {
namespace {

constexpr size_t kNotFound = std::string::npos;

} // namespace

bool MessageParser::isInReasoning() const {
  if (state == State::Start)
    return config.reasoningFormat &&
           buffer.contains(config.reasoningFormat->startTag.substr(
               0, config.reasoningFormat->startTag.find('>') + 1));
  return state == State::Reasoning || state == State::CallInReasoning ||
         state == State::AfterReasoning;
}

/// Whether a call may start after other content.
bool MessageParser::allowsCallsInText() const {
  return config.toolCallFormat && !config.toolCallFormat->isOnlyAtStart &&
         !config.hasConstrainedContent;
}

bool MessageParser::isDelimiter(std::string_view piece) const {
  if (state == State::Calls || state == State::CallInReasoning)
    return true;
  if (const ToolCallFormat *format = config.toolCallFormat;
      format && (state != State::Content || allowsCallsInText()) &&
      (format->startTag.starts_with(piece) ||
       buffer.contains(format->startTag)))
    return true;
  return config.reasoningFormat &&
         ((state == State::Start &&
           config.reasoningFormat->startTag.starts_with(piece)) ||
          (state != State::AfterReasoning && isInReasoning() &&
           piece == config.reasoningFormat->endTag));
}

/// Moves `size` bytes of the buffer to `output`, less the whitespace that ends
/// them, since a tag may follow it.
void MessageParser::emitText(size_t size, std::string &output) {
  output += takeFront(
      buffer,
      trimTrailingWhitespace(std::string_view(buffer).substr(0, size)).size());
}

void MessageParser::parseReasoning(Message &message) {
  const std::string_view endTag = config.reasoningFormat->endTag;
  if (state == State::Reasoning) {
    const size_t end =
        std::min(buffer.find(endTag), findPartialMatch(buffer, endTag));
    const CallStart call = allowsCallsInText()
                               ? findCallStart(*config.toolCallFormat, buffer)
                               : CallStart{buffer.size()};
    if (call.isComplete && call.offset < end)
      state = State::CallInReasoning;
    emitText(std::min(end, call.offset), message.reasoning);
  }
  const size_t end = buffer.find(endTag);
  if (end == kNotFound)
    return;
  std::string reply = buffer.substr(end + endTag.size());
  if (state == State::CallInReasoning && trimLeadingWhitespace(reply).empty())
    return;
  emitText(end, message.reasoning);
  buffer = std::move(reply);
  state = State::AfterReasoning;
}

/// Earlier calls, which other text follows, are drafts.
void MessageParser::finishCallInReasoning(Message &message) {
  constexpr int kMaxDraftCount = 16;
  const ToolCallFormat &format = *config.toolCallFormat;
  const std::string_view text =
      trimTrailingWhitespace(std::string_view(buffer).substr(
          0, buffer.find(config.reasoningFormat->endTag)));
  size_t offset = 0;
  for (int draft = 0; draft < kMaxDraftCount; ++draft, ++offset) {
    const CallStart start = findCallStart(format, text.substr(offset));
    if (!start.isComplete)
      break;
    offset += start.offset;
    std::vector<ToolCall> calls;
    if (extractToolCalls(format, text.substr(offset), config.tools, calls)
            .empty()) {
      message.calls.append_range(calls);
      return emitText(offset, message.reasoning);
    }
  }
  message.reasoning += text;
}

/// Sets `state` from the start of the buffer. Returns false if it needs more
/// text.
bool MessageParser::detectSection() {
  const std::string_view text = trimLeadingWhitespace(buffer);
  if (state == State::Start && config.reasoningFormat) {
    if (text.starts_with(config.reasoningFormat->startTag)) {
      const std::string_view reasoning = trimLeadingWhitespace(
          text.substr(config.reasoningFormat->startTag.size()));
      if (reasoning.empty())
        return false;
      buffer = std::string(reasoning);
      state = State::Reasoning;
      return true;
    }
    if (config.reasoningFormat->startTag.starts_with(text))
      return false;
  }
  if (text.empty() && (config.toolCallFormat || state == State::AfterReasoning))
    return false;
  const CallStart call = config.toolCallFormat
                             ? findCallStart(*config.toolCallFormat, text)
                             : CallStart{kNotFound};
  if (call.offset == 0 && !call.isComplete)
    return false;
  const bool isCall = call.offset == 0;
  if (state == State::AfterReasoning)
    buffer = std::string(text);
  state = isCall ? State::Calls : State::Content;
  return true;
}

void MessageParser::push(std::string_view text, Message &message) {
  // More whitespace changes no state, and a long run must not be searched each
  // time.
  const bool isOnlyWhitespace =
      !text.empty() && trimLeadingWhitespace(text).empty() && !buffer.empty() &&
      kWhitespace.find(buffer.back()) != kNotFound;
  buffer += text;
  if (isOnlyWhitespace)
    return;
  if (state == State::Start && !detectSection())
    return;
  if (state == State::Reasoning || state == State::CallInReasoning)
    parseReasoning(message);
  if ((state == State::AfterReasoning && !detectSection()) ||
      state != State::Content)
    return;
  if (!allowsCallsInText()) {
    message.content += std::exchange(buffer, "");
    return;
  }
  const CallStart call = findCallStart(*config.toolCallFormat, buffer);
  emitText(call.offset, message.content);
  if (call.isComplete)
    state = State::Calls;
}

void MessageParser::finish(Message &message) {
  push("", message);
  const bool isEmptyReasoning = state == State::Start &&
                                config.reasoningFormat &&
                                trimLeadingWhitespace(buffer).starts_with(
                                    config.reasoningFormat->startTag);
  if (state == State::Calls)
    message.content += extractToolCalls(*config.toolCallFormat, buffer,
                                        config.tools, message.calls);
  else if (state == State::Reasoning)
    message.reasoning += buffer;
  else if (state == State::CallInReasoning)
    finishCallInReasoning(message);
  else if (state == State::AfterReasoning)
    message.content += trimLeadingWhitespace(buffer);
  else if (!isEmptyReasoning)
    message.content += buffer;
  if (!config.allowsParallelCalls && message.calls.size() > 1)
    message.calls.resize(1);
  buffer.clear();
}

} // namespace rlx::server
