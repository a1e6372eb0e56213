#pragma once

#include "runtime/Server/Generation/ChatPrompt.h"

namespace rlx::server {

/// A request whose conversation is rendered and whose grammar is compiled.
class PreparedRequest {
public:
  /// May take seconds. Throws `Error`.
  PreparedRequest(const ServedModel &model, Request request);
  PreparedRequest(const PreparedRequest &) = delete;

  const Prompt &getPrompt(size_t choiceIndex) const {
    return request.prompts[choiceIndex / request.choicesPerPrompt];
  }
  /// Starts a generation for each choice. `keyNumber` identifies the API key.
  std::vector<api::Handle<rlx_generation>> submit(rlx_engine *engine,
                                                  size_t keyNumber) const;

  const ServedModel &model;
  Request request;
  OutputParserConfig parserConfig;

private:
  void checkPrompt(Prompt &prompt) const;
  void compileGrammar(bool isChat, bool requiresCall);
  rlx_token_filter createFilter() const;

  /// Null if the reply is unconstrained.
  api::Handle<rlx_grammar> grammar{nullptr, rlx_grammar_free};
};

} // namespace rlx::server
