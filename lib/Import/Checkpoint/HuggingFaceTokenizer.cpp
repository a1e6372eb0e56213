// tokenizer.json is a pipeline of steps. Those that byte-level and
// SentencePiece BPE models use become a `Vocabulary`. Any other step or field
// is rejected.
#include "lib/Import/Checkpoint/HuggingFace.h"
#include "runtime/Text/ChatTemplates.h"
#include "runtime/Text/Splitter.h"
#include "runtime/Text/Vocabulary.h"

#include <nlohmann/json.hpp>

#include <charconv>

namespace rlx {
namespace {

using Json = nlohmann::json;
using Objects = std::vector<Metadata>;

constexpr int64_t kMaxTokenCount = 1 << 21;
constexpr std::string_view kMetaspace = "\u2581";

/// The keys of tokenizer_config.json, other than "*_token" and "*_file".
constexpr std::string_view kConfigKeys =
    // Read below.
    "added_tokens_decoder add_prefix_space chat_control_tokens chat_template "
    "do_lower_case remove_space "
    // tokenizer.json holds their effect.
    "additional_special_tokens extra_special_tokens extra_ids "
    "fix_mistral_regex "
    "model_specific_special_tokens added_tokens special_tokens legacy "
    "add_dummy_prefix_space sp_model_kwargs trim_offsets vocab_size "
    // Which implementation loads the files.
    "auto_map backend tokenizer_class processor_class tokenizer_type from_slow "
    "use_fast trust_remote_code is_local local_files_only name_or_path "
    "_name_or_path _from_auto _commit_hash revision device_map unsloth_fixed "
    "fast_tokenizer_files files_loaded transformers_version "
    // Batching, padding and truncation.
    "model_max_length max_length max_len model_input_names pad_to_multiple_of "
    "pad_token_type_id padding padding_side stride truncation truncation_side "
    "truncation_strategy return_attention_mask return_token_type_ids "
    // Defaults of a caller's options, and the post-processing of decoded text.
    "add_special_tokens split_special_tokens use_default_system_prompt errors "
    "clean_up_tokenization_spaces spaces_between_special_tokens "
    "response_schema response_template";

[[noreturn]] void rejectStep(std::string_view role, const Metadata &step) {
  fail({.hint = "use a GGUF of the model"}, "the {} {} is not supported", role,
       step.json().dump().substr(0, 200));
}

/// `knownKeys` is separated by spaces.
bool isKnownKey(std::string_view knownKeys, std::string_view key) {
  return formatText(" {} ", knownKeys).contains(formatText(" {} ", key));
}

void checkKeys(const Metadata &object, std::string_view owner,
               std::string_view knownKeys) {
  for (const std::string &key : object.keys())
    if (object.has(key) && !isKnownKey(knownKeys, key))
      fail("the field '{}' of {} is not supported, and may change the "
           "tokenization",
           key, owner);
}

/// The steps of a stage, with each "Sequence" flattened.
Objects flattenSteps(const std::optional<Metadata> &stage,
                     std::string_view listKey) {
  if (!stage)
    return {};
  if (stage->get<std::string>("type") != "Sequence")
    return {*stage};
  Objects steps;
  for (const Metadata &child : stage->get<Objects>(listKey))
    steps.append_range(flattenSteps(child, listKey));
  return steps;
}

/// Whether the step replaces the string `from` with `to`.
bool isReplacement(const Metadata &step, std::string_view from,
                   std::string_view to) {
  return step.get<std::string>("type") == "Replace" &&
         step.get<Metadata>("pattern").find<std::string>("String") == from &&
         step.get<std::string>("content") == to;
}

/// The template of a tokenizer_config.json or a chat_template.json.
std::optional<std::string> findChatTemplate(const Metadata &file) {
  const char *key = "chat_template";
  if (!file.has(key) || !file.json()[key].is_array())
    return file.find<std::string>(key);
  const auto findNamed = [&](const char *name) -> std::optional<std::string> {
    for (const Metadata &entry : file.get<Objects>(key))
      if (entry.get<std::string>("name") == name)
        return entry.get<std::string>("template");
    return std::nullopt;
  };
  const auto text = findNamed("default");
  return text ? combineChatTemplates(text, findNamed("tool_use")) : text;
}

class TokenizerReader {
public:
  explicit TokenizerReader(const Metadata &file) {
    // transformers applies truncation and padding only on request.
    checkKeys(file, "the file",
              "version model added_tokens normalizer pre_tokenizer "
              "post_processor decoder truncation padding");
    const auto model = file.get<Metadata>("model");
    readModel(model);
    for (const Metadata &token :
         file.find<Objects>("added_tokens").value_or(Objects()))
      readAddedToken(token.get<int64_t>("id"), token);
    vocabulary.unknown = findTokenId(model.find<std::string>("unk_token"));
    for (const Metadata &step :
         flattenSteps(file.find<Metadata>("normalizer"), "normalizers"))
      readNormalizer(step);
    for (const Metadata &step :
         flattenSteps(file.find<Metadata>("pre_tokenizer"), "pretokenizers"))
      readPreTokenizer(step);
    if (isByteLevel() == usesMetaspace)
      fail({.hint = "use a GGUF of the model"},
           "the tokenizer is neither byte-level nor SentencePiece BPE");
    for (const Metadata &step :
         flattenSteps(file.find<Metadata>("post_processor"), "processors"))
      readPostProcessor(step);
    for (const Metadata &step :
         flattenSteps(file.find<Metadata>("decoder"), "decoders"))
      checkDecoder(step);
    vocabulary.preTokenizer.name = "tokenizer.json";
  }

  /// Applies tokenizer_config.json.
  void readConfig(const Metadata &config) {
    for (const std::string &key : config.keys())
      if (config.has(key) && !key.ends_with("_token") &&
          !key.ends_with("_file") && !isKnownKey(kConfigKeys, key))
        fail({.hint = "remove it if it does not change the tokenization"},
             "the key '{}' is not supported", key);
    for (const char *key : {"do_lower_case", "remove_space"})
      if (config.find<bool>(key) == true)
        fail("'{}' is true, which is not supported", key);
    if (const auto addSpace = config.find<bool>("add_prefix_space")) {
      if (*addSpace && isByteLevel())
        fail("'add_prefix_space' is true, which is not supported for "
             "byte-level BPE");
      if (!*addSpace)
        vocabulary.spacePrefix = SpacePrefix::Never;
    }
    const auto addedTokens =
        config.find<Metadata>("added_tokens_decoder").value_or(Metadata());
    for (const std::string &key : addedTokens.keys()) {
      int64_t id = -1;
      std::from_chars(key.data(), key.data() + key.size(), id);
      readAddedToken(id, addedTokens.get<Metadata>(key));
    }
    for (const std::string &text :
         config.find<std::vector<std::string>>("chat_control_tokens")
             .value_or(std::vector<std::string>()))
      if (const auto id = findTokenId(text))
        vocabulary.tokens[*id].isDelimiter = true;
    readSpecialTokens(config);
    vocabulary.addBos =
        config.find<bool>("add_bos_token").value_or(vocabulary.addBos);
    vocabulary.chatTemplate = findChatTemplate(config).value_or("");
  }

  /// Sets BOS and EOS, where no earlier file has.
  void readSpecialTokens(const Metadata &file) {
    for (auto [key, id] : {std::pair("bos_token", &vocabulary.bos),
                           std::pair("eos_token", &vocabulary.eos)})
      if (!*id && file.has(key))
        *id = findTokenId(
            file.json()[key].is_object()
                ? file.get<Metadata>(key).get<std::string>("content")
                : file.get<std::string>(key));
  }

  Vocabulary vocabulary;

private:
  bool isByteLevel() const { return vocabulary.preTokenizer.isByteLevel; }

  void setToken(int64_t id, Token token) {
    if (id < 0 || id >= kMaxTokenCount)
      fail("the token id {} is outside the range 0 to {}", id,
           kMaxTokenCount - 1);
    if (id >= std::ssize(vocabulary.tokens))
      vocabulary.tokens.resize(id + 1, {.type = TokenType::Unused});
    vocabulary.tokens[id] = std::move(token);
  }

  std::optional<int64_t>
  findTokenId(const std::optional<std::string> &text) const {
    if (!text || text->empty())
      return std::nullopt;
    for (int64_t id = std::ssize(vocabulary.tokens); id-- > 0;)
      if (vocabulary.tokens[id].text == *text)
        return id;
    fail({.hint = "download the tokenizer's files again"},
         "the special token '{}' is not in the vocabulary", *text);
  }

  void readModel(const Metadata &model) {
    const auto type = model.find<std::string>("type").value_or("BPE");
    if (type != "BPE")
      fail({.hint = "only BPE is"}, "the tokenizer '{}' is not supported",
           type);
    checkKeys(
        model, "'model'",
        "type vocab merges unk_token fuse_unk byte_fallback ignore_merges "
        "dropout continuing_subword_prefix end_of_word_suffix");
    for (const char *key : {"continuing_subword_prefix", "end_of_word_suffix"})
      if (!model.find<std::string>(key).value_or("").empty())
        fail({.hint = "use a GGUF of the model"}, "'model.{}' is not supported",
             key);
    if (model.find<double>("dropout").value_or(0) != 0)
      fail({.hint = "set it to null"}, "'model.dropout' is not supported");
    vocabulary.preTokenizer.ignoreMerges =
        model.find<bool>("ignore_merges") == true;
    vocabulary.fuseUnknown = model.find<bool>("fuse_unk") == true;
    const bool hasByteFallback = model.find<bool>("byte_fallback") == true;
    const auto ids = model.get<Metadata>("vocab");
    for (const std::string &text : ids.keys())
      setToken(ids.get<int64_t>(text),
               {text, hasByteFallback && parseByteToken(text)
                          ? TokenType::Byte
                          : TokenType::Normal});
    if (!model.has("merges"))
      fail({.hint = "download it again"}, "'model.merges' is missing");
    for (const Json &merge : model.json()["merges"]) {
      if (merge.is_string())
        vocabulary.merges.push_back(parseMerge(merge.get<std::string>()));
      else if (merge.is_array() && merge.size() == 2 && merge[0].is_string() &&
               merge[1].is_string())
        vocabulary.merges.emplace_back(merge[0], merge[1]);
      else
        fail({.hint = "download it again"}, "merge {} is not a pair",
             vocabulary.merges.size());
    }
  }

  void readAddedToken(int64_t id, const Metadata &token) {
    checkKeys(token, "an added token",
              "id content special lstrip rstrip single_word normalized __type");
    if (token.find<bool>("single_word") == true)
      rejectStep("added token", token);
    setToken(id, {.text = token.get<std::string>("content"),
                  .type = token.find<bool>("special") == true
                              ? TokenType::Control
                              : TokenType::UserDefined,
                  .stripsLeft = token.find<bool>("lstrip") == true,
                  .stripsRight = token.find<bool>("rstrip") == true});
  }

  void readNormalizer(const Metadata &step) {
    const auto type = step.get<std::string>("type");
    if (type == "Prepend" && step.get<std::string>("prepend") == kMetaspace)
      vocabulary.spacePrefix = SpacePrefix::Always;
    else if (isReplacement(step, " ", kMetaspace))
      usesMetaspace = true;
    else if (type == "NFC")
      vocabulary.preTokenizer.nfc = true;
    else
      rejectStep("normalizer", step);
    checkKeys(step, "a normalizer", "type prepend pattern content");
  }

  void readSplit(const Metadata &step) {
    const auto pattern = step.get<Metadata>("pattern");
    // Gemma splits at spaces, of which its normalizer has left none.
    if (usesMetaspace && pattern.find<std::string>("String") == " ")
      return;
    const auto regex = pattern.find<std::string>("Regex");
    const auto behavior = step.get<std::string>("behavior");
    if (!regex || (behavior != "Isolated" && behavior != "Removed"))
      rejectStep("pre-tokenizer", step);
    // `invert` swaps matches and gaps, which "Isolated" treats alike.
    vocabulary.preTokenizer.splits.push_back(
        behavior == "Isolated"              ? *regex
        : step.find<bool>("invert") == true ? Splitter::removeGaps(*regex)
                                            : Splitter::removeMatches(*regex));
  }

  void readPreTokenizer(const Metadata &step) {
    const auto type = step.get<std::string>("type");
    std::vector<std::string> &splits = vocabulary.preTokenizer.splits;
    // After ByteLevel, a pattern would see the printable form of each byte.
    if (isByteLevel())
      rejectStep("pre-tokenizer", step);
    if (type == "ByteLevel" && step.find<bool>("add_prefix_space") != true) {
      vocabulary.preTokenizer.isByteLevel = true;
      if (step.find<bool>("use_regex") != false)
        splits.push_back(findPreTokenizer("gpt-2").splits.front());
    } else if (type == "Digits") {
      splits.emplace_back(step.get<bool>("individual_digits") ? R"(\p{N})"
                                                              : R"(\p{N}+)");
    } else if (type == "Split") {
      readSplit(step);
    } else if (type == "Metaspace" &&
               step.get<std::string>("replacement") == kMetaspace) {
      usesMetaspace = true;
      const SpacePrefix prefix = parsePrependScheme(
          step.find<std::string>("prepend_scheme").value_or("always"));
      if (prefix != SpacePrefix::Never &&
          step.find<bool>("add_prefix_space") != false)
        vocabulary.spacePrefix = prefix;
      if (step.find<bool>("split") != false)
        splits.emplace_back(" [^ ]*");
    } else {
      rejectStep("pre-tokenizer", step);
    }
    checkKeys(
        step, "a pre-tokenizer",
        "type add_prefix_space use_regex trim_offsets individual_digits "
        "pattern behavior invert replacement str_rep prepend_scheme split");
  }

  /// A template may put BOS before the text, and nothing else.
  void readPostProcessor(const Metadata &step) {
    const auto type = step.get<std::string>("type");
    // It changes only the offsets of tokens.
    if (type == "ByteLevel")
      return;
    if (type != "TemplateProcessing")
      rejectStep("post-processor", step);
    checkKeys(step, "a post-processor", "type single pair special_tokens");
    const auto parts = step.get<Objects>("single");
    if (parts.empty() || parts.size() > 2 || !parts.back().has("Sequence"))
      rejectStep("post-processor", step);
    vocabulary.addBos = parts.size() == 2;
    if (vocabulary.addBos)
      vocabulary.bos = findTokenId(
          parts[0].get<Metadata>("SpecialToken").get<std::string>("id"));
  }

  /// Accepts the steps that invert the pre-tokenizer. "Strip" removes the
  /// prepended space of a whole text, so it does not apply to a continuation.
  void checkDecoder(const Metadata &step) const {
    if (!isKnownKey(isByteLevel() ? "ByteLevel"
                                  : "Metaspace ByteFallback Fuse Strip",
                    step.get<std::string>("type")) &&
        !(usesMetaspace && isReplacement(step, kMetaspace, " ")))
      rejectStep("decoder", step);
  }

  bool usesMetaspace = false;
};

} // namespace

std::vector<std::byte>
buildHuggingFaceTokenizer(Directory &directory, std::vector<int64_t> stopTokens,
                          std::optional<int64_t> embeddingCount) {
  const char *name = "tokenizer.json", *config = "tokenizer_config.json";
  if (!directory.has(name)) {
    for (const char *other : {"tokenizer.model", "vocab.json", config})
      if (directory.has(other))
        fail({.hint = "download that too"},
             "the directory has a {} but no tokenizer.json", other);
    return {};
  }
  const auto readFile = [&](const char *file, auto read) {
    return withErrorFile(directory.path / file,
                         [&] { return read(directory.readJson(file)); });
  };
  TokenizerReader reader = readFile(
      name, [](const Metadata &file) { return TokenizerReader(file); });
  Vocabulary &vocabulary = reader.vocabulary;
  readFile(config, [&](const Metadata &file) { reader.readConfig(file); });
  if (!vocabulary.bos || !vocabulary.eos)
    readFile("special_tokens_map.json",
             [&](const Metadata &file) { reader.readSpecialTokens(file); });

  const auto readTemplate =
      [&](const char *file) -> std::optional<std::string> {
    if (!directory.has(file))
      return std::nullopt;
    const auto mapping = directory.map(file);
    const std::string text(
        reinterpret_cast<const char *>(mapping->bytes().data()),
        mapping->bytes().size());
    return text.substr(text.starts_with("\ufeff") ? 3 : 0);
  };
  if (const auto text = readTemplate("chat_template.jinja"))
    vocabulary.chatTemplate = combineChatTemplates(
        text, readTemplate("additional_chat_templates/tool_use.jinja"));
  else if (const auto other = readFile("chat_template.json", findChatTemplate))
    vocabulary.chatTemplate = *other;
  // A text-only model may have no embeddings for its family's image tokens.
  while (embeddingCount > 0 && std::ssize(vocabulary.tokens) > embeddingCount &&
         vocabulary.tokens.back().type == TokenType::Control)
    vocabulary.tokens.pop_back();
  vocabulary.stopTokens = std::move(stopTokens);
  return withErrorFile(directory.path / name,
                       [&] { return buildTokenizer(std::move(vocabulary)); });
}

} // namespace rlx
