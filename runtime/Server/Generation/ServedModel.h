#pragma once

#include "rlx/grammar.h"
#include "runtime/Client/Handles.h"

#include <deque>
#include <optional>

namespace rlx::server {

/// A model that requests can name. Thread-safe.
struct ServedModel {
  ServedModel(const rlx_artifact *artifact, std::string name,
              int32_t contextLength);

  const rlx_artifact_info &getInfo() const {
    return *rlx_artifact_describe(artifact);
  }
  /// Without a tokenizer, a token's text is its id and a space.
  std::string getTokenBytes(int32_t token) const;

  const rlx_artifact *artifact;
  std::string name;
  /// The maximum token count of a prompt and its completion.
  int32_t contextLength;
  std::vector<int32_t> stopTokens;
  /// Null without a tokenizer.
  api::Handle<rlx_grammar_compiler> grammarCompiler;
  /// For listings.
  int64_t fileBytes = 0;
  int64_t loadTime = 0;
};

/// Converts a stream of tokens to valid UTF-8.
class TextDecoder {
public:
  /// `flags` are those of `rlx_decoder_create`.
  TextDecoder(const ServedModel &model, uint32_t flags);

  std::string push(int32_t token);
  std::string flush();

private:
  const ServedModel &model;
  /// Null without a tokenizer.
  api::Handle<rlx_decoder> decoder{nullptr, rlx_decoder_free};
};

struct ModelList {
  /// The index of the model called `name`. Throws `HttpError`.
  size_t findByName(std::string_view name) const;
  /// The same for a request's field `model`, which by default is the first.
  size_t select(const std::optional<std::string> &name) const {
    return name && requiresName ? findByName(*name) : 0;
  }

  std::deque<ServedModel> models;
  /// If false, a request may give any name.
  bool requiresName = false;
};

} // namespace rlx::server
