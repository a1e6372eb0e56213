#include "runtime/Server/Generation/ChoiceDecoder.h"

namespace rlx::server {
namespace {

size_t countCharacters(std::string_view text) {
  return std::ranges::count_if(text,
                               [](char byte) { return (byte & 0xc0) != 0x80; });
}

} // namespace

ChoiceDecoder::ChoiceDecoder(const PreparedRequest &prepared,
                             size_t choiceIndex)
    : model(prepared.model), request(prepared.request),
      prompt(prepared.getPrompt(choiceIndex)), choiceIndex(choiceIndex),
      decoder(model, request.printsControlTokens ? RLX_SPECIAL : 0),
      parser(prepared.parserConfig), stopFilter(request.stop.strings) {
  if (!request.echoesPrompt)
    return;
  TextDecoder promptDecoder(model, RLX_SPECIAL);
  for (const int32_t token : prompt.tokens) {
    promptOffsets.push_back(textOffset);
    const std::string text = promptDecoder.push(token);
    textOffset += countCharacters(text);
    echoText += text;
  }
  echoText += promptDecoder.flush();
  textOffset = countCharacters(echoText);
  if (!prompt.text)
    return;
  // Tokenizing may have prepended BOS and a space.
  echoText = *prompt.text;
  const size_t characterCount = countCharacters(echoText);
  const uint32_t shift = textOffset - std::min(textOffset, characterCount);
  for (uint32_t &offset : promptOffsets)
    offset -= std::min(offset, shift);
  textOffset = characterCount;
}

TokenLogprobs ChoiceDecoder::describePromptToken(const rlx_event *event) {
  const size_t index = std::min(promptIndex++, prompt.tokens.size() - 1);
  if (!event)
    return {prompt.tokens[index], std::nullopt, {}, promptOffsets[index]};
  return {event->token,
          event->logprob,
          {event->top_logprobs, event->top_logprob_count},
          promptOffsets[index]};
}

Delta ChoiceDecoder::takeEchoDelta() {
  Delta delta;
  delta.choiceIndex = choiceIndex;
  delta.content = std::move(echoText);
  if (request.topLogprobCount)
    delta.logprobs = describePromptToken(nullptr);
  return delta;
}

std::string ChoiceDecoder::decodeToken(int32_t token) {
  if (std::string text = decoder.push(token); !text.empty())
    return text;
  // A control token, or a part of a character.
  const std::string bytes = model.getTokenBytes(token);
  const bool isTag = bytes.starts_with('<') || bytes.starts_with('[');
  return isTag && parser.isDelimiter(bytes) ? bytes : "";
}

void ChoiceDecoder::applyStopStrings(Delta &delta) {
  if (request.stop.strings.empty() || tokenCount <= request.stop.minTokenCount)
    return;
  withheldContent += delta.content;
  delta.content = stopFilter.push(delta.content);
  withheldContent.erase(0, delta.content.size());
  if (!stopFilter.hasStopped())
    return;
  for (const std::string &stop : request.stop.strings)
    if (withheldContent.starts_with(stop))
      delta.stopString = stop;
  if (request.stop.includesString)
    delta.content += delta.stopString;
  delta.finishReason = FinishReason::StopString;
  isFinished = true;
}

void ChoiceDecoder::finish(Delta &delta, FinishReason reason) {
  parser.push(decoder.flush(), delta);
  parser.finish(delta);
  applyStopStrings(delta);
  if (isFinished)
    return;
  delta.content += stopFilter.flush();
  delta.finishReason = reason;
  isFinished = true;
}

Delta ChoiceDecoder::push(const rlx_event &event, Usage &usage) {
  Delta delta;
  delta.choiceIndex = choiceIndex;
  if (event.kind == RLX_EVENT_PROMPT_TOKEN) {
    delta.logprobs = describePromptToken(&event);
    return delta;
  }
  if (request.stop.maxTokenCount == 0) {
    finish(delta, FinishReason::Length);
    return delta;
  }
  ++tokenCount;
  ++usage.completionTokenCount;
  const bool isStopToken =
      event.kind == RLX_EVENT_STOP_TOKEN ||
      std::ranges::contains(request.stop.tokens, event.token);
  const std::string text = isStopToken ? "" : decodeToken(event.token);
  parser.push(text, delta);
  if (!isStopToken && parser.isInReasoning())
    ++usage.reasoningTokenCount;
  // Evaluation harnesses drop an echo's last entry, whichever token it is.
  else if (request.topLogprobCount && (!isStopToken || request.echoesPrompt))
    delta.logprobs = {event.token,
                      event.logprob,
                      {event.top_logprobs, event.top_logprob_count},
                      textOffset};
  textOffset += countCharacters(text);
  if (isStopToken || event.kind == RLX_EVENT_LAST_TOKEN)
    finish(delta, isStopToken ? FinishReason::StopToken : FinishReason::Length);
  else
    applyStopStrings(delta);
  hasCalls |= !delta.calls.empty();
  if (isFinished && hasCalls && delta.finishReason != FinishReason::Length)
    delta.finishReason = FinishReason::ToolCalls;
  return delta;
}

} // namespace rlx::server
