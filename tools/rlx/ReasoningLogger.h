#pragma once

#include "runtime/Chat/OutputParsers/Message.h"
#include "tools/rlx/Console.h"
#include "tools/rlx/Session.h"

#include <iostream>

namespace rlx::tool {

/// Moves the reasoning of a chat reply to standard error, so that standard
/// output holds only what a constraint describes.
class ReasoningLogger {
public:
  ReasoningLogger(const Session &session, std::span<const int32_t> prompt)
      : artifact(session.artifact()), config(createConfig(session, prompt)),
        parser(config) {}
  ReasoningLogger(const ReasoningLogger &) = delete;

  /// Returns the content in `text`, which `token` decoded to.
  std::string push(int32_t token, std::string_view text) {
    const std::string_view piece = fromC(rlx_token_bytes(artifact, token));
    const bool isTag =
        text.empty() && !piece.empty() && parser.isDelimiter(piece);
    server::Message delta;
    parser.push(isTag ? piece : text, delta);
    return logReasoning(delta);
  }

  std::string finish(std::string_view text) {
    server::Message delta;
    parser.push(text, delta);
    parser.finish(delta);
    std::string content = logReasoning(delta);
    std::cerr << (isLineOpen ? "\n" : "");
    return content;
  }

private:
  /// Returns the content.
  std::string logReasoning(const server::Message &delta) {
    std::cerr << escapeControlCharacters(delta.reasoning,
                                         /*keepNewlines=*/true);
    isLineOpen |= !delta.reasoning.empty();
    if (!delta.content.empty() && std::exchange(isLineOpen, false))
      std::cerr << '\n';
    return delta.content;
  }

  static server::OutputParserConfig
  createConfig(const Session &session, std::span<const int32_t> prompt) {
    server::OutputParserConfig config{
        server::findReasoningFormat(fromC(session.getInfo().chat_template))};
    std::string text;
    for (const int32_t token : prompt)
      text += fromC(rlx_token_bytes(session.artifact(), token));
    if (config.reasoningFormat &&
        server::hasOpenReasoning(*config.reasoningFormat, text))
      config.prefill = config.reasoningFormat->startTag;
    return config;
  }

  const rlx_artifact *artifact;
  const server::OutputParserConfig config;
  server::MessageParser parser;
  bool isLineOpen = false;
};

} // namespace rlx::tool
