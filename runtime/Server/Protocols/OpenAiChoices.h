// What /v1/chat/completions and /v1/completions share.
#pragma once

#include "runtime/Server/Protocols/Adapters.h"
#include "runtime/Server/Protocols/JsonText.h"

namespace rlx::server {

/// Writes the objects around `choices`.
class OpenAiChoicesWriter : public ResponseWriter {
public:
  /// Reads the request's fields that both endpoints have.
  OpenAiChoicesWriter(const ServedModel &model, FieldReader &fields,
                      Request &request, bool isChat);

  void writeDelta(const Delta &delta, std::string &output) final;
  void finish(const Usage &usage, std::string &output) final;
  void writeError(const HttpError &error, std::string &output) final;

protected:
  /// Merges `delta` into its choice. Returns about how many bytes it adds.
  virtual size_t addDelta(const Delta &delta) = 0;
  /// Appends a choice's fields other than "index" and "finish_reason", and
  /// empties the choice.
  virtual void takeChoice(size_t index, std::string &output) = 0;
  void appendChunk(size_t index, std::string &output);

  const ServedModel &model;
  bool isStreaming;
  bool hasLogprobs;
  /// One for each choice.
  std::vector<FinishReason> finishReasons;

private:
  void appendChoice(size_t index, std::string &output);

  /// The fields that every chunk repeats.
  std::string commonFields;
  bool includesUsage;
};

} // namespace rlx::server
