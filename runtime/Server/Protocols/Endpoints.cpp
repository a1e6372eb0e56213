#include "runtime/Server/Protocols/Endpoints.h"

namespace rlx::server {

std::span<const Endpoint> getEndpoints() {
  static constexpr auto kEndpoints = std::to_array<Endpoint>(
      {{"/v1/chat/completions", readOpenAiChat},
       {"/v1/completions", readOpenAiCompletion},
       {"/v1/responses", readOpenAiResponse},
       {"/v1/messages", readAnthropicMessage},
       {"/v1/messages/count_tokens", countAnthropicTokens, false},
       {"/api/chat", readOllamaChat},
       {"/api/generate", readOllamaGenerate},
       {"/api/show", showOllamaModel, false},
       {"/tokenize", tokenizeInput, false},
       {"/detokenize", detokenizeInput, false}});
  return kEndpoints;
}

const Endpoint *findEndpoint(std::string_view path) {
  const auto found = std::ranges::find(getEndpoints(), path, &Endpoint::path);
  return found == getEndpoints().end() ? nullptr : &*found;
}

Json describeError(std::string_view path, const HttpError &error) {
  return path.starts_with("/v1/messages") ? describeAnthropicError(error)
         : path.starts_with("/api/")      ? describeOllamaError(error)
                                          : describeOpenAiError(error);
}

ParsedRequest parseRequest(const ModelList &list, const Endpoint &endpoint,
                           std::string body) {
  Json json = parseRequestJson(std::move(body), "the body");
  FieldReader fields(json, "");
  ParsedRequest parsed{list.select(fields.readString("model"))};
  const ServedModel &model = list.models[parsed.modelIndex];
  AdapterResult result = endpoint.adapter(model, fields);
  parsed.unknownFields = listUnreadFields(json);
  json = nullptr;
  if (auto *call = std::get_if<GenerationCall>(&result))
    parsed.response = std::make_unique<Response>(
        model, std::move(call->request), std::move(call->writer));
  else
    parsed.body = std::move(std::get<std::string>(result)) + "\n";
  return parsed;
}

} // namespace rlx::server
