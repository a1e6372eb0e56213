// Each adapter reads one endpoint's body into a `Request`, and returns the
// writer of its response. Adapters run on worker threads, and throw `Error`.
#pragma once

#include "runtime/Server/Generation/Request.h"
#include "runtime/Server/Generation/ResponseWriter.h"
#include "runtime/Server/Generation/ServedModel.h"
#include "runtime/Server/Protocols/FieldReader.h"

#include <variant>

namespace rlx::server {

struct GenerationCall {
  Request request;
  std::unique_ptr<ResponseWriter> writer;
};

/// The JSON of a response that needs no generation, or what to generate.
using AdapterResult = std::variant<std::string, GenerationCall>;
using Adapter = AdapterResult(const ServedModel &model, FieldReader &fields);

Adapter readOpenAiChat, readOpenAiCompletion, readOpenAiResponse;
Adapter readAnthropicMessage, countAnthropicTokens;
Adapter readOllamaChat, readOllamaGenerate, showOllamaModel;
Adapter tokenizeInput, detokenizeInput;

/// The fields of /v1/chat/completions that make up the prompt.
Conversation readOpenAiConversation(FieldReader &fields);

/// Has the fields of both OpenAI's and Anthropic's model objects.
Json describeModel(const ServedModel &model);
Json listModels(const ModelList &list);
Json listOllamaModels(const ModelList &list);

Json describeOpenAiError(const HttpError &error);
Json describeAnthropicError(const HttpError &error);
Json describeOllamaError(const HttpError &error);

} // namespace rlx::server
