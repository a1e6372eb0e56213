// POST /tokenize and /detokenize, with the fields of both llama.cpp and vLLM.
#include "runtime/Server/Generation/ChatPrompt.h"
#include "runtime/Server/Protocols/GenerationFields.h"
#include "runtime/Server/Protocols/JsonText.h"
#include "runtime/Support/Utf8.h"

namespace rlx::server {
namespace {

constexpr size_t kMaxTokenizerResponseBytes = 64 << 20;

void checkTokenizerResponseSize(const std::string &text) {
  if (text.size() > kMaxTokenizerResponseBytes)
    fail({.hint = "send less at a time"},
         "the response exceeds the limit of {} MiB",
         kMaxTokenizerResponseBytes >> 20);
}

std::vector<int32_t> readTokenizerInput(const ServedModel &model,
                                        FieldReader &fields) {
  if (fields.has("messages"))
    return renderConversation(model, readOpenAiConversation(fields)).tokens;
  // llama.cpp reads "content" and adds no BOS by default. vLLM reads "prompt"
  // and adds it.
  const std::string key = fields.has("content") ? "content" : "prompt";
  const std::string text = fields.readRequiredString(key);
  fields.ignore({"prompt"});
  const bool addsBos = fields.readBool(
      "add_special", fields.readBool("add_special_tokens", key == "prompt"));
  const bool matchesControlTokens =
      fields.readBool("parse_special", fields.readBool("special", true));
  return tokenizeField(model, fields, key, text,
                       (addsBos ? 0 : RLX_NO_BOS) |
                           (matchesControlTokens ? RLX_SPECIAL : 0));
}

/// A string, or the list of its bytes if it is a part of a character.
std::string formatPiece(const std::string &bytes) {
  return utf8::getValidPrefixLength(bytes) == bytes.size()
             ? quoteJson(bytes)
             : toCompactJson(std::vector<uint8_t>(bytes.begin(), bytes.end()));
}

} // namespace

AdapterResult tokenizeInput(const ServedModel &model, FieldReader &fields) {
  const bool hasPieces = fields.readBool("with_pieces");
  const bool hasStrings = fields.readBool("return_token_strs");
  const std::vector<int32_t> tokens = readTokenizerInput(model, fields);
  std::string entries;
  std::string strings;
  for (const int32_t token : tokens) {
    addSeparator(entries) +=
        hasPieces ? formatText(R"({{"id":{},"piece":{}}})", token,
                               formatPiece(model.getTokenBytes(token)))
                  : std::to_string(token);
    if (hasStrings)
      addSeparator(strings) += quoteJson(model.getTokenBytes(token));
    checkTokenizerResponseSize(entries);
  }
  std::string body = formatOpenObject(
      {{"count", tokens.size()}, {"max_model_len", model.contextLength}});
  if (hasStrings)
    appendAll(body, R"("token_strs":[)", strings, "],");
  appendAll(body, R"("tokens":[)", entries, "]}");
  return body;
}

AdapterResult detokenizeInput(const ServedModel &model, FieldReader &fields) {
  if (!fields.has("tokens"))
    fields.reject("tokens", "is required");
  TextDecoder decoder(model, RLX_SPECIAL);
  std::string text;
  for (const int32_t token :
       readTokenIds(model, fields, "tokens", fields.take("tokens"))) {
    text += decoder.push(token);
    checkTokenizerResponseSize(text);
  }
  text += decoder.flush();
  return toCompactJson({{"content", text}, {"prompt", text}});
}

} // namespace rlx::server
