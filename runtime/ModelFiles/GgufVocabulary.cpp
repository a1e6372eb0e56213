#include "runtime/ModelFiles/GgufVocabulary.h"
#include "runtime/Text/ChatTemplates.h"

#include "runtime/ModelFiles/GgufFile.h"
#include "runtime/Text/Vocabulary.h"

#include <nlohmann/json.hpp>

#include <set>

namespace rlx {
namespace {

using Strings = std::vector<std::string>;

/// The keys below "tokenizer." that do not affect the prompt or the generation.
bool isHarmlessKey(std::string_view key) {
  static const std::set<std::string, std::less<>> keys = [] {
    std::set<std::string, std::less<>> keys = {
        // Other descriptions of the same vocabulary.
        "huggingface.json", "rwkv.world", "ggml.added_tokens",
        // The names of the templates other than the default one.
        "chat_templates",
        // Encoder inputs, and the removal of spaces from decoded text.
        "ggml.token_type_count", "ggml.clean_spaces",
        // Ollama's list starts with `bos_token_id`.
        "ggml.bos_token_ids",
        // A prompt that ends in EOS has no continuation.
        "ggml.add_eos_token",
        // The checkpoint reader masks these tokens' logits.
        "ggml.suppress_tokens"};
    // Only training, encoders and a caller's own FIM prompt use these roles.
    for (const char *role :
         {"seperator", "separator", "sep", "padding", "pad", "cls", "mask",
          "unknown", "unk", "fim_pre", "fim_suf", "fim_mid", "prefix", "suffix",
          "middle"})
      keys.insert({formatText("ggml.{}_token_id", role),
                   formatText("ggml.{}_token_ids", role),
                   formatText("ggml.add_{}_token", role)});
    return keys;
  }();
  return keys.contains(key) || key.starts_with("chat_template.");
}

/// Reads the keys below "tokenizer.", and rejects any that is left unread.
class VocabularyReader {
public:
  explicit VocabularyReader(const Metadata &metadata) : metadata(metadata) {}

  std::optional<Vocabulary> read(std::string_view preTokenizerOverride) {
    const auto model = get<std::string>("ggml.model");
    if (model == "none" || model == "no_vocab")
      return std::nullopt;
    readModel(model, preTokenizerOverride);
    readTokens();
    readSpecialTokens();
    readNormalizers(/*isSentencePiece=*/model == "llama");
    vocabulary.chatTemplate =
        combineChatTemplates(find<std::string>("chat_template"),
                             find<std::string>("chat_template.tool_use"));
    rejectUnreadKeys();
    return std::move(vocabulary);
  }

private:
  template <typename T>
  std::optional<T> find(const std::string &key) {
    return metadata.find<T>(*readKeys.insert("tokenizer." + key).first);
  }
  template <typename T>
  T get(const std::string &key) {
    return metadata.get<T>(*readKeys.insert("tokenizer." + key).first);
  }

  void readModel(const std::string &model, std::string_view overrideName) {
    const auto name = find<std::string>("ggml.pre").value_or("default");
    const bool hasPreTokenizer = model == "gpt2" || model == "whitespace";
    if (!hasPreTokenizer && model != "llama" && model != "gemma4")
      fail({.hint = "the supported ones are llama, gpt2, gemma4, whitespace "
                    "and none"},
           "the tokenizer '{}' is not supported", model);
    if (!hasPreTokenizer && !overrideName.empty())
      fail({.hint = "leave out --pre-tokenizer"},
           "the tokenizer '{}' takes no pre-tokenizer", model);
    if (model == "llama") {
      vocabulary = {.bos = 1, .eos = 2, .unknown = 0, .addBos = true};
      // SentencePiece merges by score.
      readKeys.insert("tokenizer.ggml.merges");
      return;
    }
    // A wrong guess would change the token ids without any error.
    if (hasPreTokenizer && overrideName.empty() && name == "default")
      fail(
          {.hint = "convert the model again, or name one with --pre-tokenizer"},
          "the BPE vocabulary names no pre-tokenizer in 'tokenizer.ggml.pre'");
    vocabulary.preTokenizer =
        findPreTokenizer(!hasPreTokenizer       ? "gemma4"
                         : overrideName.empty() ? name
                                                : overrideName);
    vocabulary.addBos = vocabulary.preTokenizer.addBos;
    if (vocabulary.preTokenizer.name == "mmbert")
      vocabulary.spacePrefix = SpacePrefix::IfMissing;
    if (!overrideName.empty())
      vocabulary.preTokenizer.name += " (overridden)";
    for (const std::string &merge : get<Strings>("ggml.merges"))
      vocabulary.merges.push_back(parseMerge(merge));
  }

  /// An optional array with one element per token.
  template <typename T>
  std::vector<T> readTokenArray(const std::string &key, size_t tokenCount,
                                T defaultValue) {
    auto values = find<std::vector<T>>(key);
    if (values && values->size() != tokenCount)
      fail({.hint = "convert the model again"},
           "'tokenizer.{}' has {} elements for {} tokens", key, values->size(),
           tokenCount);
    return values.value_or(std::vector<T>(tokenCount, defaultValue));
  }

  void readTokens() {
    auto texts = get<Strings>("ggml.tokens");
    const auto scores = readTokenArray("ggml.scores", texts.size(), 0.0);
    const auto types =
        readTokenArray<int64_t>("ggml.token_type", texts.size(), 1);
    for (size_t id = 0; id < texts.size(); ++id) {
      if (types[id] < 0 || types[id] > static_cast<int>(TokenType::Byte))
        fail("token {} has the unknown type {}", id, types[id]);
      vocabulary.tokens.push_back({std::move(texts[id]),
                                   types[id] == 0
                                       ? TokenType::Unused
                                       : static_cast<TokenType>(types[id]),
                                   static_cast<float>(scores[id])});
    }
    // GGUF has no key for `rstrip`, which Phi-3's tokenizer.json sets.
    if (metadata.find<std::string>("general.architecture") == "phi3")
      for (Token &token : vocabulary.tokens)
        token.stripsRight = token.text != "<unk>" && token.text != "<s>" &&
                            token.text != "<|endoftext|>";
  }

  static bool isAbsentId(int64_t id) { return id == -1 || id == UINT32_MAX; }

  std::optional<int64_t> readId(const std::string &role,
                                std::optional<int64_t> defaultId = {}) {
    const auto id = find<int64_t>("ggml." + role + "_token_id");
    if (!id)
      return defaultId;
    return isAbsentId(*id) ? std::nullopt : id;
  }

  void readSpecialTokens() {
    vocabulary.bos = readId("bos", vocabulary.bos);
    vocabulary.eos = readId("eos", vocabulary.eos);
    vocabulary.unknown = readId("unknown", vocabulary.unknown);
    // Ollama writes this list.
    vocabulary.stopTokens = find<std::vector<int64_t>>("ggml.eos_token_ids")
                                .value_or(std::vector<int64_t>());
    std::erase_if(vocabulary.stopTokens, isAbsentId);
    for (const char *role : {"eot", "eom", "fim_pad", "fim_rep", "fim_sep"})
      if (const auto id = readId(role))
        vocabulary.stopTokens.push_back(*id);
    vocabulary.addBos = find<bool>("ggml.add_bos_token")
                            .value_or(vocabulary.addBos && vocabulary.bos);
    // Gemma 4 needs BOS, but its first GGUFs have `add_bos_token` false.
    if (vocabulary.preTokenizer.name == "gemma4" && vocabulary.bos)
      vocabulary.addBos = true;
  }

  void readNormalizers(bool isSentencePiece) {
    PreTokenizer &preTokenizer = vocabulary.preTokenizer;
    preTokenizer.nfc |= find<bool>("ggml.normalizer.nfc") == true;
    preTokenizer.lowercase |= find<bool>("ggml.normalizer.lowercase") == true;
    const auto addSpace = find<bool>("ggml.add_space_prefix");
    const auto scheme = find<std::string>("ggml.metaspace.prepend_scheme");
    if (addSpace.value_or(isSentencePiece))
      vocabulary.spacePrefix = SpacePrefix::Always;
    if (scheme && addSpace != false && !preTokenizer.isByteLevel) {
      vocabulary.spacePrefix = parsePrependScheme(*scheme);
      if (scheme == "always" && !isSentencePiece)
        preTokenizer.splits.emplace_back(" [^ ]*");
    }

    // Only their neutral values are supported.
    for (const std::string key : {"tokenizer.ggml.normalizer.strip_accents",
                                  "tokenizer.ggml.remove_extra_whitespaces",
                                  "tokenizer.ggml.dna_auto_tags"})
      if (metadata.find<bool>(key) != true)
        readKeys.insert(key);
    if (const char *key = "tokenizer.ggml.precompiled_charsmap";
        metadata.has(key) && metadata.json()[key].empty())
      readKeys.insert(key);
  }

  void rejectUnreadKeys() const {
    constexpr std::string_view kPrefix = "tokenizer.";
    for (const std::string &key : metadata.keys())
      if (key.starts_with(kPrefix) && !readKeys.contains(key) &&
          !isHarmlessKey(std::string_view(key).substr(kPrefix.size())))
        fail("the key '{}' is not supported, and may change the tokenization",
             key);
  }

  const Metadata &metadata;
  std::set<std::string> readKeys;
  Vocabulary vocabulary;
};

} // namespace

std::vector<std::byte> buildGgufTokenizer(const Metadata &metadata,
                                          std::string_view preTokenizer) {
  auto vocabulary = VocabularyReader(metadata).read(preTokenizer);
  return vocabulary ? buildTokenizer(std::move(*vocabulary))
                    : std::vector<std::byte>();
}

std::vector<std::byte> readGgufTokenizer(const std::filesystem::path &path,
                                         std::string_view preTokenizer) {
  return withErrorFile(path, [&] {
    auto blob =
        buildGgufTokenizer(readGgufShards(path).front().metadata, preTokenizer);
    if (blob.empty())
      fail({.hint = "name a model that has one"}, "the file has no vocabulary");
    return blob;
  });
}

} // namespace rlx
