#include "runtime/Chat/Jinja/Render.h"
#include "runtime/Server/Http/Access.h"
#include "runtime/Server/Protocols/Endpoints.h"
#include "test/Fuzz/Targets.h"

#include <cassert>
#include <span>

namespace rlx::fuzz {
namespace {

using namespace server;

api::Handle<rlx_artifact> openSeedArtifact(std::string_view path) {
  if (!std::filesystem::exists(path))
    throw std::logic_error(formatText("the working directory lacks {}", path));
  return api::openArtifact(path);
}

Json parseInChunks(const OutputParserConfig &parserConfig,
                   std::string_view text, size_t size) {
  MessageParser parser(parserConfig);
  Message message;
  for (size_t offset = 0; offset < text.size(); offset += size)
    parser.push(text.substr(offset, size), message);
  parser.finish(message);
  Json parts = {message.content, message.reasoning};
  for (const ToolCall &call : message.calls)
    parts.push_back({call.name, call.arguments});
  return parts;
}

/// Each choice generates the start of its prompt.
void repeatPrompt(Response &response, std::string &output) {
  const Request &request = response.prepared.request;
  for (size_t index = 0; index < request.getChoiceCount(); ++index) {
    const std::span tokens = response.prepared.getPrompt(index).tokens;
    const auto pushEvent = [&](rlx_event_kind kind, int32_t token) {
      const rlx_token_score top{token, -1};
      if (!response.hasFinished(index))
        response.push(index, {kind, token, top.score, &top, 1}, 0, output);
    };
    if (request.echoesPrompt && request.topLogprobCount)
      for (const int32_t token : tokens.subspan(1))
        pushEvent(RLX_EVENT_PROMPT_TOKEN, token);
    for (const int32_t token : tokens.first(std::min<size_t>(tokens.size(), 8)))
      pushEvent(RLX_EVENT_TOKEN, token);
    pushEvent(RLX_EVENT_STOP_TOKEN, 0);
  }
  assert(response.hasFinished());
}

HttpRequest parseInPackets(std::string_view bytes, size_t size) {
  HttpRequest request;
  RequestParser parser(request);
  std::string input;
  for (size_t offset = 0; !parser.isComplete(); offset += size) {
    if (offset >= bytes.size())
      fail("the request is incomplete");
    input += bytes.substr(offset, size);
    // It stops once, after the headers.
    parser.parse(input);
    parser.parse(input);
  }
  return request;
}

} // namespace

void renderTemplate(std::string_view source) {
  using jinja::Text;
  using jinja::Value;
  const Value message(Value::Dict, {Text("role"), Text("user"), Text("content"),
                                    Text(" é\n", true)});
  jinja::renderTemplate(source, {Text("messages"),
                                 Value(Value::List, {message, message}),
                                 Text("eos_token"), Text("</s>"), Text("tools"),
                                 Value(Value::None)});
}

/// The result must not depend on how the text is split into tokens.
void parseOutput(std::string_view text) {
  static const Json tools = Json::parse(R"([{"function": {"name": "f",
      "parameters": {"properties": {"a": {"type": "string"}}}}}])");
  for (const ToolCallFormat &format : getToolCallFormats()) {
    const OutputParserConfig parserConfig{
        .reasoningFormat = findReasoningFormat(
            format.syntax == ArgumentSyntax::Gemma ? "<channel|>" : "</think>"),
        .toolCallFormat = &format,
        .tools = tools,
        .hasConstrainedContent = text.size() % 4 == 0};
    assert(parseInChunks(parserConfig, text, 1) ==
           parseInChunks(parserConfig, text, text.size()));
  }
}

void tokenizeText(std::string_view text) {
  static const std::array artifacts = {openSeedArtifact("bpe.rlx"),
                                       openSeedArtifact("pieces.rlx")};
  for (const auto &artifact : artifacts) {
    const auto decoder = api::createHandle(rlx_decoder_create, rlx_decoder_free,
                                           artifact.get(), 0);
    rlx_string piece;
    for (const int32_t token : api::collectTokens(rlx_tokenize, artifact.get(),
                                                  text, text.size() % 4)) {
      api::check(rlx_decoder_push(decoder.get(), token, &piece));
      // This throws unless it is UTF-8.
      (void)Json(api::fromC(piece)).dump();
    }
  }
}

/// The first line is the path, and the rest the body.
void serveRequest(std::string_view bytes) {
  static const auto artifact = openSeedArtifact("bpe.rlx");
  static const ModelList list = [] {
    ModelList created;
    created.models.emplace_back(artifact.get(), "m", 4096);
    return created;
  }();
  const std::string_view path = bytes.substr(0, bytes.find('\n'));
  const Endpoint *endpoint = findEndpoint(path);
  if (!endpoint)
    fail("the path is unknown");
  ParsedRequest parsed =
      parseRequest(list, *endpoint, std::string(bytes.substr(path.size())));
  if (parsed.response)
    repeatPrompt(*parsed.response, parsed.body);
  if (!parsed.response || !parsed.response->prepared.request.isStreaming)
    assert(Json::accept(parsed.body));
}

/// The result must not depend on how the bytes are split into packets.
void parseHttp(std::string_view bytes) {
  const HttpRequest whole = parseInPackets(bytes, bytes.size());
  for (const size_t size : {1, 7}) {
    // An exception here would be a difference too.
    const HttpRequest split = [&] noexcept {
      return parseInPackets(bytes, size);
    }();
    assert(whole.path == split.path && whole.headers == split.headers &&
           whole.body == split.body);
  }
  const AccessPolicy policy{.keys = {"key"}, .hasChatPage = true};
  policy.checkOrigin(whole);
  policy.checkApiKey(whole);
}

} // namespace rlx::fuzz
