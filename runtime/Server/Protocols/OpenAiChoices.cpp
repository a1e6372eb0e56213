#include "runtime/Server/Protocols/OpenAiChoices.h"

#include "runtime/Server/Generation/RandomId.h"
#include "runtime/Server/Protocols/GenerationFields.h"

#include <ctime>

namespace rlx::server {
namespace {

const char *formatOpenAiFinishReason(FinishReason reason) {
  return reason == FinishReason::Unfinished  ? "null"
         : reason == FinishReason::Length    ? R"("length")"
         : reason == FinishReason::ToolCalls ? R"("tool_calls")"
                                             : R"("stop")";
}

std::string formatOpenAiUsage(const Usage &usage) {
  return toCompactJson(
      {{"prompt_tokens", usage.promptTokenCount},
       {"completion_tokens", usage.completionTokenCount},
       {"total_tokens", usage.promptTokenCount + usage.completionTokenCount},
       {"prompt_tokens_details", {{"cached_tokens", usage.cachedTokenCount}}},
       {"completion_tokens_details",
        {{"reasoning_tokens", usage.reasoningTokenCount}}}});
}

} // namespace

Json describeOpenAiError(const HttpError &error) {
  const auto nullIfEmpty = [](const std::string &text) {
    return text.empty() ? Json() : Json(text);
  };
  const char *type = error.status >= 500   ? "server_error"
                     : error.status == 429 ? "rate_limit_error"
                                           : "invalid_request_error";
  return {{"error",
           {{"message", error.what()},
            {"type", type},
            {"param", nullIfEmpty(error.param)},
            {"code", nullIfEmpty(error.apiCode)}}}};
}

OpenAiChoicesWriter::OpenAiChoicesWriter(const ServedModel &model,
                                         FieldReader &fields, Request &request,
                                         bool isChat)
    : model(model), isStreaming(fields.readBool("stream")),
      hasLogprobs(request.topLogprobCount) {
  request.isStreaming = isStreaming;
  FieldReader streamOptions = fields.readObject("stream_options");
  includesUsage = streamOptions.readBool("include_usage");
  streamOptions.ignore({"include_obfuscation"});
  readResponseFormat(fields, "response_format", request);
  readGenerationFields(model, fields, request);
  for (const char *key : {"n_predict", "max_tokens", "max_completion_tokens"})
    readMaxTokens(fields, key, request);
  request.choicesPerPrompt =
      fields.readInteger("n", 1, Request::kMaxChoiceCount).value_or(1);
  if (fields.peek("best_of") == 1)
    fields.take("best_of");
  fields.requireNeutral("best_of", request.choicesPerPrompt);
  fields.ignore({"user", "metadata", "store", "safety_identifier",
                 "service_tier", "prompt_cache_key", "prompt_cache_retention",
                 "prediction", "keep_alive", "priority", "request_id"});

  id = (isChat ? "chatcmpl-" : "cmpl-") + generateId(24);
  commonFields =
      formatOpenObject({{"id", id},
                        {"object", !isChat       ? "text_completion"
                                   : isStreaming ? "chat.completion.chunk"
                                                 : "chat.completion"},
                        {"created", std::time(nullptr)},
                        {"model", model.name}});
}

void OpenAiChoicesWriter::appendChoice(size_t index, std::string &output) {
  appendAll(output, R"({"index":)", std::to_string(index), ",");
  takeChoice(index, output);
  appendAll(output, R"(,"finish_reason":)",
            formatOpenAiFinishReason(finishReasons[index]), "}");
}

void OpenAiChoicesWriter::appendChunk(size_t index, std::string &output) {
  appendAll(output, "data: ", commonFields,
            includesUsage ? R"("usage":null,)" : "", R"("choices":[)");
  appendChoice(index, output);
  output += "]}\n\n";
}

void OpenAiChoicesWriter::writeDelta(const Delta &delta, std::string &output) {
  const size_t addedBytes = addDelta(delta);
  finishReasons[delta.choiceIndex] = delta.finishReason;
  if (isStreaming)
    appendChunk(delta.choiceIndex, output);
  else
    bufferedBytes += addedBytes;
}

void OpenAiChoicesWriter::finish(const Usage &usage, std::string &output) {
  const std::string head = commonFields + R"("usage":)" +
                           formatOpenAiUsage(usage) + R"(,"choices":[)";
  if (isStreaming) {
    if (includesUsage)
      appendEvent(output, "", head + "]}");
    return appendEvent(output, "", "[DONE]");
  }
  output.reserve(bufferedBytes + 1024 * finishReasons.size());
  output += head;
  for (size_t index = 0; index < finishReasons.size(); ++index)
    appendChoice(index, output.append(index ? "," : ""));
  output += "]}\n";
}

void OpenAiChoicesWriter::writeError(const HttpError &error,
                                     std::string &output) {
  appendEvent(output, "", toCompactJson(describeOpenAiError(error)));
}

} // namespace rlx::server
