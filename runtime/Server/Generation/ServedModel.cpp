#include "runtime/Server/Generation/ServedModel.h"

#include "runtime/Server/Http/HttpError.h"

#include <ctime>

namespace rlx::server {

ServedModel::ServedModel(const rlx_artifact *artifact, std::string name,
                         int32_t contextLength)
    : artifact(artifact), name(std::move(name)), contextLength(contextLength),
      grammarCompiler(nullptr, rlx_grammar_compiler_free),
      loadTime(std::time(nullptr)) {
  for (int32_t token = 0; token < getInfo().vocabulary; ++token)
    if (rlx_is_stop_token(artifact, token))
      stopTokens.push_back(token);
  if (getInfo().has_tokenizer)
    grammarCompiler = api::createHandle(rlx_grammar_compiler_create,
                                        rlx_grammar_compiler_free, artifact);
}

std::string ServedModel::getTokenBytes(int32_t token) const {
  return getInfo().has_tokenizer
             ? std::string(api::fromC(rlx_token_bytes(artifact, token)))
             : std::to_string(token) + " ";
}

TextDecoder::TextDecoder(const ServedModel &model, uint32_t flags)
    : model(model) {
  if (model.getInfo().has_tokenizer)
    decoder = api::createHandle(rlx_decoder_create, rlx_decoder_free,
                                model.artifact, flags);
}

std::string TextDecoder::push(int32_t token) {
  if (!decoder)
    return model.getTokenBytes(token);
  rlx_string text;
  api::check(rlx_decoder_push(decoder.get(), token, &text));
  return std::string(api::fromC(text));
}

std::string TextDecoder::flush() {
  rlx_string text{};
  if (decoder)
    api::check(rlx_decoder_flush(decoder.get(), &text));
  return std::string(api::fromC(text));
}

size_t ModelList::findByName(std::string_view name) const {
  std::string names;
  for (size_t index = 0; index < models.size(); ++index) {
    if (name == models[index].name)
      return index;
    names += formatText("{}'{}'", index ? ", " : "", models[index].name);
  }
  // Ollama's clients append the default tag.
  if (const size_t tag = name.rfind(':'); name.ends_with(":latest"))
    for (size_t index = 0; index < models.size(); ++index)
      if (name.substr(0, tag) == models[index].name)
        return index;
  throw HttpError(404,
                  formatText("there is no model '{}'; this server has {}",
                             name.substr(0, 256), names),
                  "model", "model_not_found");
}

} // namespace rlx::server
