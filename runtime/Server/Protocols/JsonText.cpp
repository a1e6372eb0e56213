#include "runtime/Server/Protocols/JsonText.h"

#include <charconv>
#include <ctime>

namespace rlx::server {
namespace {

void appendNumber(std::string &output, auto number) {
  std::array<char, 24> digits;
  output.append(
      digits.data(),
      std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr);
}

/// Appends the fields without the closing brace.
void appendTokenFields(std::string &output, const ServedModel &model,
                       int32_t token, float logprob) {
  const std::string bytes = model.getTokenBytes(token);
  appendAll(output, R"({"token":)", quoteJson(bytes), R"(,"logprob":)",
            formatLogprob(logprob), R"(,"bytes":[)");
  for (const char &byte : bytes)
    appendNumber(output.append(&byte == bytes.data() ? "" : ","),
                 int(uint8_t(byte)));
  output += ']';
}

} // namespace

std::string quoteJson(std::string_view text) {
  if (std::ranges::all_of(text, [](char byte) {
        return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
      }))
    return std::string(1, '"').append(text).append(1, '"');
  return toCompactJson(text);
}

std::string formatLogprob(float logprob) {
  // JSON has no infinity, and OpenAI's API gives this value for it.
  constexpr float kMinLogprob = -9999;
  std::string text;
  appendNumber(text, logprob > kMinLogprob ? logprob : kMinLogprob);
  return text;
}

std::string formatOpenObject(const Json &object) {
  std::string text = toCompactJson(object);
  text.back() = ',';
  return text;
}

void appendLogprobEntry(std::string &output, const ServedModel &model,
                        const TokenLogprobs &logprobs) {
  appendTokenFields(output, model, logprobs.token,
                    logprobs.logprob.value_or(0));
  output += R"(,"top_logprobs":[)";
  for (const rlx_token_score &alternative : logprobs.alternatives) {
    output += &alternative == logprobs.alternatives.data() ? "" : ",";
    appendTokenFields(output, model, alternative.token, alternative.score);
    output += '}';
  }
  output += "]}";
}

void appendEvent(std::string &output, std::string_view name,
                 std::string_view data) {
  if (!name.empty())
    appendAll(output, "event: ", name, "\n");
  appendAll(output, "data: ", data, "\n\n");
}

std::string formatTimestamp(int64_t unixTime) {
  const time_t time = unixTime;
  tm fields{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&time, &fields));
  return text.data();
}

size_t ChoiceBuffer::add(const Delta &delta, const ServedModel &model) {
  const size_t logprobBytes = logprobs.size();
  content += delta.content;
  reasoning += delta.reasoning;
  calls.append_range(delta.calls);
  if (delta.logprobs)
    appendLogprobEntry(addSeparator(logprobs), model, *delta.logprobs);
  finishReason = delta.finishReason;
  return delta.content.size() + delta.reasoning.size() + logprobs.size() -
         logprobBytes;
}

} // namespace rlx::server
