#include "runtime/Server/Generation/Response.h"

namespace rlx::server {

Response::Response(const ServedModel &model, Request request,
                   std::unique_ptr<ResponseWriter> writer)
    : prepared(model, std::move(request)), writer(std::move(writer)) {
  for (size_t index = 0; index < prepared.request.getChoiceCount(); ++index)
    choices.push_back({{prepared, index}});
  for (const Prompt &prompt : prepared.request.prompts)
    usage.promptTokenCount += prompt.tokens.size();
}

void Response::push(size_t choiceIndex, const rlx_event &event,
                    int32_t cachedTokenCount, std::string &output) {
  Choice &choice = choices[choiceIndex];
  const bool isFirstEvent = !std::exchange(choice.hasStarted, true);
  if (isFirstEvent && choiceIndex % prepared.request.choicesPerPrompt == 0)
    usage.cachedTokenCount += cachedTokenCount;
  if (!std::exchange(hasBegun, true)) {
    usage.firstTokenSeconds = event.time;
    writer->begin(choices.size(), usage, output);
  }
  usage.totalSeconds = std::max(usage.totalSeconds, event.time);
  if (isFirstEvent && prepared.request.echoesPrompt)
    writer->writeDelta(choice.decoder.takeEchoDelta(), output);

  const Delta delta = choice.decoder.push(event, usage);
  if (choice.decoder.hasFinished() || delta.logprobs ||
      !delta.content.empty() || !delta.reasoning.empty() ||
      !delta.calls.empty())
    writer->writeDelta(delta, output);
  if (writer->bufferedBytes > kMaxBufferedBytes)
    throw HttpError(400,
                    formatText("the response exceeds the limit of {} MiB; "
                               "stream it, or ask for fewer tokens, choices or "
                               "log-probabilities",
                               kMaxBufferedBytes >> 20),
                    "", "response_too_large");
  finishedCount += choice.decoder.hasFinished();
  if (hasFinished())
    writer->finish(usage, output);
}

} // namespace rlx::server
