// Request fields that several protocols share, with the extensions of llama.cpp
// and vLLM.
#pragma once

#include "runtime/Server/Protocols/Adapters.h"

namespace rlx::server {

/// Sampling, stop conditions other than the maximum length, caching, and the
/// grammar fields that are not the protocol's own.
void readGenerationFields(const ServedModel &model, FieldReader &fields,
                          Request &request);
/// Changes nothing if `key` is absent. A negative value means no limit.
void readMaxTokens(FieldReader &fields, const std::string &key,
                   Request &request);
void readStopStrings(FieldReader &fields, const std::string &key,
                     Request &request);
/// The flag `logprobs` and the count `top_logprobs`.
void readLogprobFields(FieldReader &fields, Request &request);
/// The object `key`: {"type": "text" | "json_object" | "json_schema"}, with a
/// "schema" in it or in its "json_schema".
void readResponseFormat(FieldReader &fields, const std::string &key,
                        Request &request);
/// The JSON Schema `key`, as an object or as text.
void readSchema(FieldReader &fields, const std::string &key, Request &request);

/// `value` is the field `key`, which is a list of token ids or null.
std::vector<int32_t> readTokenIds(const ServedModel &model,
                                  const FieldReader &fields,
                                  const std::string &key, const Json &value);
/// `key` is the field that gave `text`. `flags` are those of `rlx_tokenize`.
std::vector<int32_t> tokenizeField(const ServedModel &model,
                                   const FieldReader &fields,
                                   const std::string &key,
                                   std::string_view text, uint32_t flags);
/// The fill-in-the-middle prompt for the field `suffix`.
std::vector<int32_t> buildInfillPrompt(const ServedModel &model,
                                       const FieldReader &fields,
                                       std::string_view prefix,
                                       std::string_view suffix);

} // namespace rlx::server
