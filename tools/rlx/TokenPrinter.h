#pragma once

#include "tools/rlx/ReasoningLogger.h"

namespace rlx::tool {

/// Prints tokens as they arrive: as text, or without a tokenizer as JSON.
class TokenPrinter {
public:
  TokenPrinter(const Session &session, bool special) {
    if (session.getInfo().has_tokenizer)
      decoder = createHandle(rlx_decoder_create, rlx_decoder_free,
                             session.artifact(), special ? RLX_SPECIAL : 0);
  }

  void logReasoning(const Session &session, std::span<const int32_t> prompt) {
    reasoning.emplace(session, prompt);
  }

  void push(int32_t token) {
    if (!decoder)
      return emit((output.empty() ? "[" : ", ") + std::to_string(token));
    rlx_string text;
    check(rlx_decoder_push(decoder.get(), token, &text));
    emit(reasoning ? reasoning->push(token, fromC(text))
                   : std::string(fromC(text)));
  }

  /// Ends the line, and returns the printed text.
  std::string finish() {
    rlx_string text = toC(output.empty() ? "[]" : "]");
    if (decoder)
      check(rlx_decoder_flush(decoder.get(), &text));
    emit(reasoning ? reasoning->finish(fromC(text)) : std::string(fromC(text)));
    print("\n");
    return std::move(output);
  }

private:
  void emit(std::string_view text) {
    print(text);
    output += text;
  }

  Handle<rlx_decoder> decoder{nullptr, rlx_decoder_free};
  std::optional<ReasoningLogger> reasoning;
  std::string output;
};

} // namespace rlx::tool
