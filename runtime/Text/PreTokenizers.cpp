// The patterns behind each value of `tokenizer.ggml.pre`. They are those of the
// models' tokenizer.json files.
#include "runtime/Support/Error.h"
#include "runtime/Text/Splitter.h"
#include "runtime/Text/Vocabulary.h"

#include <map>

namespace rlx {
namespace {

using Pattern = const std::string;

/// The cased letters that DeepSeek LLM lists.
constexpr const char *kDeepSeekLetters =
    "A-Za-z\u00b5\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u01ba\u01bc-\u01bf"
    "\u01c4-\u0293\u0295-\u02af\u0370-\u0373\u0376\u0377\u037b-\u037d\u037f"
    "\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-\u03f5\u03f7-\u0481"
    "\u048a-\u052f\u0531-\u0556\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd"
    "\u1c90-\u1cba\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77\u1d79-\u1d9a"
    "\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45\u1f48-\u1f4d\u1f50-\u1f57\u1f59"
    "\u1f5b\u1f5d\u1f5f-\u1f7d\u1f80-\u1fb4\u1fb6-\u1fbc\u1fbe\u1fc2-\u1fc4"
    "\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4"
    "\u1ff6-\u1ffc\u2102\u2107\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126"
    "\u2128\u212a-\u212d\u212f-\u2134\u2139\u213c-\u213f\u2145-\u2149\u214e"
    "\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4\u2ceb-\u2cee\u2cf2\u2cf3"
    "\ua640-\ua66d\ua680-\ua69b\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e"
    "\uab70-\uabbf\ufb00-\ufb06\ufb13-\ufb17\uff21-\uff3a\uff41-\uff5a"
    "\U00010400-\U0001044f\U000104b0-\U000104d3\U000104d8-\U000104fb"
    "\U00010c80-\U00010cb2\U00010cc0-\U00010cf2\U000118a0-\U000118df"
    "\U0001e900-\U0001e943";

/// The CJK, Thai, Lao, Khmer, Myanmar and Hangul ranges of AFMoE.
constexpr const char *kAfmoeScripts =
    "\u4e00-\u9fff\u3400-\u4dbf\u8c48-\ufaff\u3040-\u309f\u30a0-\u30ff"
    "\uff65-\uff9f\u2f00-\u2fdf\u0e40-\u0e7f\u0e80-\u0eff\u1780-\u17ff"
    "\u1000-\u109f\uaa60-\uaa7f\ua9e0-\ua9ff\uac00-\ud7af\u1100-\u11ff";

std::map<std::string_view, PreTokenizer> buildPreTokenizerTable() {
  Pattern contraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
  Pattern prefix = R"([^\r\n\p{L}\p{N}]?)";
  Pattern word = prefix + R"(\p{L}+)";
  Pattern punctuation = R"( ?[^\s\p{L}\p{N}]+)";
  Pattern spaces = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
  Pattern gpt4Tail = punctuation + R"([\r\n]*|)" + spaces;
  Pattern gpt4oTail = punctuation + R"([\r\n/]*|)" + spaces;
  Pattern deepSeekTail = R"( ?[\p{P}\p{S}]+[\r\n]*|)" + spaces;
  Pattern digit = R"(\p{N})", number = R"(\p{N}+)";
  Pattern threeDigits = R"(\p{N}{1,3})";
  // Groups digits from the right. Only a number's first group looks ahead.
  Pattern thousands =
      R"((?<=\p{N})\p{N}{3}|)" + threeDigits + R"((?=(?:\p{N}{3})*+(?!\p{N})))";
  Pattern cjk = "\u4e00-\u9fa5\u3040-\u30ff", cjkWord = "[" + cjk + "]+";
  Pattern ideographs = "[\u0800-\u9fa5\uac00-\ud7ff]+";
  Pattern bloom = " ?[^(\\s|.,!?\u2026\u3002\uff0c\u3001\u0964\u06d4\u060c)]+";
  Pattern deepSeekWord = R"([!-/:-@\[-`{-~][A-Za-z]+)"
                         R"(|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)";

  const auto joinAlternatives =
      [](std::initializer_list<std::string> alternatives) {
        std::string pattern;
        for (const std::string &alternative : alternatives)
          pattern.append(pattern.empty() ? "" : "|").append(alternative);
        return pattern;
      };
  // Ends a word where the case changes. Letters without case and marks count as
  // both cases, unless they are in `excluded`.
  const auto casedWord = [&](Pattern &suffix, Pattern &excluded = "") {
    Pattern other = R"([^\p{N}\p{P}\p{S}\p{Z}\p{C})" + excluded;
    Pattern upper = other + R"(\p{Ll}])", lower = other + R"(\p{Lu}\p{Lt}])";
    return joinAlternatives({prefix + upper + "*" + lower + "+" + suffix,
                             prefix + upper + "+" + lower + "*" + suffix});
  };
  Pattern gpt2 =
      joinAlternatives({"'s|'t|'re|'ve|'m|'ll|'d", R"( ?\p{L}+| ?\p{N}+)",
                        punctuation, R"(\s+(?!\S)|\s+)"});
  Pattern llama3 = joinAlternatives({contraction, word, threeDigits, gpt4Tail});
  Pattern qwen2 = joinAlternatives({contraction, word, digit, gpt4Tail});
  Pattern qwen35 =
      joinAlternatives({contraction, prefix + R"([\p{L}\p{M}]+)", digit,
                        R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)", spaces});
  Pattern gpt4oWord = casedWord(contraction + "?");
  Pattern gpt4o = joinAlternatives({gpt4oWord, threeDigits, gpt4oTail});
  Pattern tekken = joinAlternatives({casedWord(""), digit, gpt4oTail});
  Pattern deepSeek3 = joinAlternatives({deepSeekWord, deepSeekTail});
  // Words separated by single spaces.
  const auto phrase = [](Pattern &letter) {
    return letter + "(?: ?" + letter + R"(|\p{M})*+)";
  };

  std::map<std::string_view, PreTokenizer> table;
  const auto add = [&](std::initializer_list<std::string_view> names,
                       const PreTokenizer &preTokenizer) {
    for (const std::string_view name : names)
      (table[name] = preTokenizer).name = name;
  };

  // GPT-2 and its variants.
  add({"gpt-2", "phi-2", "mpt", "olmo", "jais", "exaone4", "gigachat",
       "a.x-4.0", "mellum", "trillion", "granite-docling", "modern-bert",
       "roberta-bpe", "jina-es", "jina-de", "jina-v1-en", "jina-v2-es",
       "jina-v2-de", "jina-v2-code"},
      {.splits = {gpt2}});
  add({"smollm", "starcoder", "refact", "command-r", "codeshell", "exaone",
       "minerva-7b", "mellum2"},
      {.splits = {digit, gpt2}});
  add({"falcon"}, {.splits = {R"([\p{P}$+<=>^~|`]+)", gpt2, "[0-9]{3}"}});
  add({"default"},
      {.splits = {R"([\p{P}$+<=>^~|]+)", gpt2, number, "[0-9]{3}"}});
  add({"chameleon"},
      {.splits = {"<sentinel:[0-9]+>", "IMGIMG[A-I]{1,4}Z", R"([\t\n]|    |  )",
                  digit, R"([\p{P}!-/:-@\[-`{-~])", gpt2},
       .addBos = true});
  add({"bloom", "poro-chat", "gpt3-finnish"}, {.splits = {bloom}});
  add({"viking"}, {.splits = {bloom, digit}});

  // GPT-4 and its variants.
  add({"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "lfm2",
       "midm-2.0", "jina-v5-nano"},
      {.splits = {llama3}, .ignoreMerges = true, .addBos = true});
  add({"dbrx", "smaug-bpe", "chatglm-bpe"}, {.splits = {llama3}});
  add({"glm4", "glm5"}, {.splits = {llama3}, .ignoreMerges = true});
  add({"qwen2", "deepseek-r1-qwen", "stablelm2", "megrez", "hunyuan", "kormo",
       "f2llmv2", "domyn-edge", "solar-open", "grok-2", "bailingmoe",
       "bailingmoe2", "llada-moe"},
      {.splits = {qwen2}});
  add({"laguna"}, {.splits = {R"(\n+)", qwen2}});
  add({"qwen35"}, {.splits = {qwen35}});
  add({"qwen4"}, {.splits = {qwen35}, .ignoreMerges = true});
  add({"bilge"}, {.splits = {joinAlternatives({word, threeDigits, gpt4Tail})}});
  add({"ufakzeka"}, {.splits = {joinAlternatives({word, digit, gpt4Tail})}});
  add({"minicpm5"},
      {.splits = {threeDigits,
                  joinAlternatives({contraction, word, number, gpt4Tail})},
       .ignoreMerges = true});
  add({"seed-coder"}, {.splits = {joinAlternatives(
                           {contraction, word, digit, punctuation, spaces})}});
  add({"k2-horizon"}, {.splits = {joinAlternatives(
                           {contraction, prefix + "[\\p{L}\\p{M}\u200c\u200d]+",
                            threeDigits, gpt4Tail})}});
  Pattern jaisSpaces = R"((?:\s{512}|\s{256}|\s{128}|\s{64}|\s{32}|\s{16})"
                       R"(|\s{8}|\s{4}|\s{1,2})(?!\S)|\s)";
  add({"jais-2"},
      {.splits = {joinAlternatives({contraction, word, threeDigits,
                                    punctuation + R"([\r\n]*)", R"(\s*[\r\n]+)",
                                    jaisSpaces})}});

  // GPT-4o and its variants.
  add({"gpt-4o", "llama4", "kanana2", "talkie", "minimax-m2"},
      {.splits = {gpt4o}});
  add({"inkling2", "granite-embed-multi-97m"},
      {.splits = {gpt4o}, .ignoreMerges = true});
  add({"tiny_aya", "cohere2moe"},
      {.splits = {R"(\d{1,3}(?=(?:\d{3})*+\b))", gpt4o}});
  add({"tekken", "pixtral"},
      {.splits = {tekken}, .ignoreMerges = true, .addBos = true});
  add({"tekken-num3"},
      {.splits = {joinAlternatives({casedWord(""), thousands, gpt4oTail})},
       .ignoreMerges = true,
       .addBos = true});
  // A zero-width non-joiner after '[' or '<' escapes a control token's text.
  add({"nemotron-3.5-embed"}, {.splits = {tekken},
                               .ignoreMerges = true,
                               .addBos = true,
                               .replacements = {"(?<=[[<])\u200c", ""}});
  add({"kimi-k2"},
      {.splits = {joinAlternatives(
           {R"(\p{sc:Han}+)", casedWord(contraction + "?", R"(\p{sc:Han})"),
            threeDigits, gpt4Tail})}});
  add({"youtu"},
      {.splits = {joinAlternatives(
                      {"[\uac00-\ud7a3\u3131-\u318e]+",
                       "[\uff01\u2026\u201c\u201d\u2018\u2019\u2014\uff1a"
                       "\uff1b\uff0c\u3001-\u303f\ufe30-\ufe4f]+",
                       "[\u3105-\u312f]+", cjkWord}),
                  joinAlternatives({gpt4oWord, digit, gpt4oTail})},
       .ignoreMerges = true});

  // DeepSeek and its variants.
  Pattern deepSeekPunctuation =
      "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+";
  add({"deepseek-llm"},
      {.splits = {R"([\r\n])", formatText(R"(\s?[{}]+)", kDeepSeekLetters),
                  deepSeekPunctuation, R"(\s+$)", ideographs, number}});
  add({"deepseek-coder"}, {.splits = {R"([\r\n])", R"(\s?\p{L}+)",
                                      R"(\s?\p{P}+)", ideographs, digit}});
  add({"deepseek-v3", "hunyuan-dense", "hy_v4", "joyai-llm"},
      {.splits = {threeDigits, cjkWord, deepSeek3}});
  add({"spark2_5"},
      {.splits = {threeDigits, cjkWord,
                  joinAlternatives({deepSeekWord,
                                    R"( ?[\p{P}\p{S}]+|[\r\n]|\s+(?!\S)|\s+)"}),
                  digit}});
  add({"flint"}, {.splits = {threeDigits, cjkWord,
                             joinAlternatives({gpt4oWord, deepSeekTail})}});
  add({"afmoe"},
      {.splits = {thousands, formatText("[{}]+", kAfmoeScripts), deepSeek3}});

  // Vocabularies whose tokens span words.
  add({"superbpe"}, {.splits = {number, R"((?=(?:\d{3})++(?!\d)))"}});
  add({"zonos3"},
      {.splits = {joinAlternatives(
           {threeDigits, R"( ?[^\s\p{L}\p{N}]{2,}[\r\n/]*)", R"( +(?!\S))"})}});
  add({"exaone-moe"}, {.splits = {joinAlternatives(
                           {contraction, prefix + phrase(R"(\p{L})"), digit,
                            punctuation + R"([\r\n/]?)", spaces})}});
  add({"raon"}, {.splits = {joinAlternatives(
                     {" ?" + cjkWord, " ?" + phrase(R"([^\P{L})" + cjk + "]"),
                      thousands, gpt4oTail})},
                 .nfc = true});

  // BPE over characters.
  add({"gemma4", "granite-embed-multi-311m", "sarvam-moe", "domyn-small"},
      {.splits = {R"(\n+)"}, .isByteLevel = false});
  add({"mmbert"}, {.splits = {R"(\n+)", " [^ ]*"}, .isByteLevel = false});
  add({"whitespace"},
      {.splits = {Splitter::removeMatches(R"(\s+)")}, .isByteLevel = false});
  add({"soprano"}, {.splits = {digit, R"(\s+|[\p{L}\p{N}_]+)"},
                    .isByteLevel = false,
                    .lowercase = true,
                    .replacements = {R"(\s+)", " "}});
  return table;
}

} // namespace

PreTokenizer findPreTokenizer(std::string_view name) {
  const auto table = buildPreTokenizerTable();
  if (auto found = table.find(name); found != table.end())
    return found->second;
  std::string names;
  for (const auto &entry : table)
    names.append(names.empty() ? "" : ", ").append(entry.first);
  fail({.hint = "the supported ones are " + names},
       "the pre-tokenizer '{}' is not supported", name);
}

} // namespace rlx
