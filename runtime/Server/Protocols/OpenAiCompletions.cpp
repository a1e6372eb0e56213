// POST /v1/completions
#include "runtime/Server/Protocols/GenerationFields.h"
#include "runtime/Server/Protocols/OpenAiChoices.h"
#include "runtime/Support/Utf8.h"

namespace rlx::server {
namespace {

/// OpenAI's default.
constexpr int32_t kDefaultMaxTokenCount = 16;

class OpenAiCompletionWriter final : public OpenAiChoicesWriter {
public:
  using OpenAiChoicesWriter::OpenAiChoicesWriter;

  void begin(size_t choiceCount, const Usage &, std::string &) override {
    finishReasons.resize(choiceCount);
    choices.resize(choiceCount);
  }

private:
  /// All but `text` are JSON lists without their brackets.
  struct Choice {
    size_t getSize() const {
      return text.size() + tokens.size() + tokenLogprobs.size() +
             topLogprobs.size() + textOffsets.size();
    }

    std::string text;
    std::string tokens;
    std::string tokenLogprobs;
    std::string topLogprobs;
    std::string textOffsets;
  };

  /// As in OpenAI's API, a part of a character is written "bytes:\xe6\x97".
  std::string quoteToken(int32_t token) const {
    const std::string bytes = model.getTokenBytes(token);
    if (utf8::getValidPrefixLength(bytes) == bytes.size())
      return quoteJson(bytes);
    std::string text = "bytes:";
    for (const uint8_t byte : bytes)
      text += formatText("\\x{:02x}", byte);
    return quoteJson(text);
  }

  /// It includes the sampled token. Two tokens may have the same text, and keys
  /// must be unique, so the more probable one is kept.
  std::string formatTopLogprobs(const TokenLogprobs &logprobs) const {
    std::vector<std::string> keys;
    std::string entries;
    const auto addEntry = [&](int32_t token, float logprob) {
      if (std::string key = quoteToken(token);
          !std::ranges::contains(keys, key)) {
        appendAll(addSeparator(entries), key, ":", formatLogprob(logprob));
        keys.push_back(std::move(key));
      }
    };
    for (const auto &[token, logprob] : logprobs.alternatives)
      addEntry(token, logprob);
    addEntry(logprobs.token, *logprobs.logprob);
    return "{" + entries + "}";
  }

  size_t addDelta(const Delta &delta) override {
    Choice &choice = choices[delta.choiceIndex];
    const size_t size = choice.getSize();
    choice.text += delta.content;
    if (const auto &entry = delta.logprobs) {
      addSeparator(choice.tokens) += quoteToken(entry->token);
      addSeparator(choice.tokenLogprobs) +=
          entry->logprob ? formatLogprob(*entry->logprob) : "null";
      addSeparator(choice.topLogprobs) +=
          entry->logprob ? formatTopLogprobs(*entry) : "null";
      addSeparator(choice.textOffsets) += std::to_string(entry->textOffset);
    }
    return choice.getSize() - size;
  }

  void takeChoice(size_t index, std::string &output) override {
    const Choice choice = std::exchange(choices[index], {});
    appendAll(output, R"("text":)", quoteJson(choice.text), R"(,"logprobs":)");
    if (hasLogprobs)
      appendAll(output, R"({"tokens":[)", choice.tokens,
                R"(],"token_logprobs":[)", choice.tokenLogprobs,
                R"(],"top_logprobs":[)", choice.topLogprobs,
                R"(],"text_offset":[)", choice.textOffsets, "]}");
    else
      output += "null";
  }

  std::vector<Choice> choices;
};

void readCompletionPrompts(const ServedModel &model, FieldReader &fields,
                           Request &request) {
  // A raw prompt is its caller's template, so it forms control tokens.
  uint32_t flags = fields.readBool("special", true) ? RLX_SPECIAL : 0;
  if (!fields.readBool("add_special_tokens", true))
    flags |= RLX_NO_BOS;
  const std::string suffix = fields.readString("suffix").value_or("");
  Json prompts = fields.take("prompt");
  // As at the start of a document.
  if (prompts.is_null())
    prompts = "";
  if (!prompts.is_array() || prompts.empty() || prompts[0].is_number())
    prompts = Json::array({std::move(prompts)});
  if (prompts.size() > Request::kMaxChoiceCount)
    fields.reject("prompt", formatText("may have {} prompts at most",
                                       Request::kMaxChoiceCount));
  for (const Json &value : prompts) {
    const auto *text = value.get_ptr<const std::string *>();
    if (!suffix.empty() && (!text || request.echoesPrompt))
      fields.reject("suffix", "needs a prompt that is text, and no 'echo'");
    Prompt &prompt = request.prompts.emplace_back(
        !text            ? readTokenIds(model, fields, "prompt", value)
        : suffix.empty() ? tokenizeField(model, fields, "prompt", *text, flags)
                         : buildInfillPrompt(model, fields, *text, suffix));
    if (text && request.echoesPrompt)
      prompt.text = *text;
  }
}

} // namespace

AdapterResult readOpenAiCompletion(const ServedModel &model,
                                   FieldReader &fields) {
  Request request{.inputField = "prompt",
                  .stop = {.maxTokenCount = kDefaultMaxTokenCount},
                  .topLogprobCount =
                      fields.readInteger("logprobs", 0, RLX_MAX_TOP_LOGPROBS),
                  .echoesPrompt = fields.readBool("echo")};
  readCompletionPrompts(model, fields, request);
  auto writer = std::make_unique<OpenAiCompletionWriter>(model, fields, request,
                                                         /*isChat=*/false);
  return GenerationCall{std::move(request), std::move(writer)};
}

} // namespace rlx::server
