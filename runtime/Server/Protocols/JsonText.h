// JSON that is assembled as text. Building a tree for each token would cost
// more than generating it, and a tree of log-probabilities takes about ten
// times the memory of its text.
#pragma once

#include "runtime/Server/Generation/ResponseWriter.h"
#include "runtime/Server/Generation/ServedModel.h"

namespace rlx::server {

/// Appends each of `parts`, which are already JSON text.
void appendAll(std::string &output, const auto &...parts) {
  (output.append(parts), ...);
}
/// A JSON string. Bytes that are not UTF-8 become U+FFFD.
std::string quoteJson(std::string_view text);
std::string formatLogprob(float logprob);
/// The JSON of a non-empty object, with a comma for its closing brace, so that
/// more fields can follow.
std::string formatOpenObject(const Json &object);
/// Appends a comma unless `list` is empty, and returns `list`.
inline std::string &addSeparator(std::string &list) {
  return list.append(list.empty() ? "" : ",");
}

/// Appends {"token", "logprob", "bytes", "top_logprobs"}.
void appendLogprobEntry(std::string &output, const ServedModel &model,
                        const TokenLogprobs &logprobs);
/// Appends a server-sent event, which has no name if `name` is empty.
void appendEvent(std::string &output, std::string_view name,
                 std::string_view data);
/// Such as "2027-01-31T12:00:00Z".
std::string formatTimestamp(int64_t unixTime);

/// The deltas of one choice, merged.
struct ChoiceBuffer : Message {
  /// Returns about how many bytes it adds.
  size_t add(const Delta &delta, const ServedModel &model);

  /// The entries of `appendLogprobEntry`, with commas and no brackets.
  std::string logprobs;
  FinishReason finishReason = FinishReason::Unfinished;
};

} // namespace rlx::server
