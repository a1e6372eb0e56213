#include "runtime/Text/Tokenizer.h"

#include "runtime/ModelFiles/GgufVocabulary.h"
#include "runtime/Support/Error.h"
#include "runtime/Support/Utf8.h"
#include "runtime/Text/Vocabulary.h"

#include <catch2/catch.hpp>

#include <fstream>
#include <iterator>
#include <random>

namespace rlx {
namespace {

namespace fs = std::filesystem;
using Ids = std::vector<int32_t>;

// clang-format off
enum : int32_t { kUnk, kBos, kEos, kEnd, kTool, kSpace, kA, kB, kAa, kAb, kSpaceA, kXa, kLess, kS, kMore, kLessS, kBytes };
// clang-format on

Vocabulary makeSmallVocabulary() {
  Vocabulary vocabulary{.tokens = {{"<unk>", TokenType::Unknown},
                                   {"<s>", TokenType::Control},
                                   {"</s>", TokenType::Control},
                                   {"<|im_end|>", TokenType::Control},
                                   {"<s>tool", TokenType::UserDefined},
                                   {"▁"},
                                   {"a"},
                                   {"b"},
                                   {"aa", TokenType::Normal, -2},
                                   {"ab", TokenType::Normal, -1},
                                   {"▁a", TokenType::Normal, -3},
                                   {"xa", TokenType::Normal, -4},
                                   {"<"},
                                   {"s"},
                                   {">"},
                                   {"<s", TokenType::Normal, -5}},
                        .bos = kBos,
                        .eos = kEos,
                        .unknown = kUnk};
  const std::string hex = "0123456789ABCDEF";
  for (int byte = 0; byte < 256; ++byte)
    vocabulary.tokens.push_back(
        {std::string("<0x") + hex[byte / 16] + hex[byte % 16] + ">",
         TokenType::Byte});
  return vocabulary;
}

std::string decodeTokens(const Tokenizer &tokenizer, const Ids &ids) {
  StreamDecoder decoder(tokenizer);
  std::string text;
  for (int32_t id : ids)
    text += decoder.push(id);
  return text + decoder.flush();
}

TEST_CASE("the highest score merges first, and the leftmost on a tie") {
  auto blob = buildTokenizer(makeSmallVocabulary());
  Tokenizer tokenizer(blob);
  CHECK(tokenizer.encode("aab") == Ids{kA, kAb});
  CHECK(tokenizer.encode("aaa") == Ids{kAa, kA});
  CHECK(tokenizer.encode("b a") == Ids{kB, kSpaceA});
  // "x" is no token, yet it merges.
  CHECK(tokenizer.encode("xxa") == Ids{kBytes + 'x', kXa});
}

TEST_CASE("text becomes a control token only on request") {
  auto blob = buildTokenizer(makeSmallVocabulary());
  Tokenizer tokenizer(blob);
  CHECK(tokenizer.encode("<s>") == Ids{kLessS, kMore});
  CHECK(tokenizer.encode("a<s>b", {.special = true}) == Ids{kA, kBos, kB});
  CHECK(tokenizer.encode("<s>tool") == Ids{kTool});
  CHECK(tokenizer.encode("<s>tool", {.special = true}) == Ids{kTool});
}

TEST_CASE("untrusted text forms no delimiter, even by merges") {
  Vocabulary vocabulary = makeSmallVocabulary();
  // "<s" and ">" would merge into it.
  vocabulary.tokens[kBos].text = "<bos>";
  vocabulary.tokens[kTool].text = "<s>";
  vocabulary.chatTemplate = "<s>";
  auto blob = buildTokenizer(vocabulary);
  CHECK(Tokenizer(blob).encode("<s><s>",
                               {.untrustedMask = {"\0\0\0\0\1\0", 6}}) ==
        Ids{kTool, kLessS, kMore});
}

TEST_CASE("there is exactly one BOS if the file or the text has one") {
  Vocabulary vocabulary = makeSmallVocabulary();
  vocabulary.addBos = GENERATE(false, true);
  auto blob = buildTokenizer(vocabulary);
  Tokenizer tokenizer(blob);
  CHECK(tokenizer.encode("<s>a", {.special = true}) == Ids{kBos, kA});
  CHECK(tokenizer.encode("a") == (vocabulary.addBos ? Ids{kBos, kA} : Ids{kA}));
  CHECK(tokenizer.encode("a", {.bos = false}) == Ids{kA});
}

TEST_CASE("the stop set holds the listed ids and the well-known texts") {
  Vocabulary vocabulary = makeSmallVocabulary();
  vocabulary.stopTokens = {kB};
  auto blob = buildTokenizer(vocabulary);
  Tokenizer tokenizer(blob);
  auto stops = tokenizer.getStopTokens();
  CHECK(Ids(stops.begin(), stops.end()) == Ids{kEos, kEnd, kB});
  CHECK(tokenizer.encode("b") == Ids{kB});
  CHECK(decodeTokens(tokenizer, {kBos, kA, kEnd, kB, 100000}) == "ab");
}

TEST_CASE("a character that spans tokens is buffered") {
  auto blob = buildTokenizer(makeSmallVocabulary());
  Tokenizer tokenizer(blob);
  StreamDecoder decoder(tokenizer);
  CHECK(decoder.push(kBytes + 0xe2).empty());
  CHECK(decoder.push(kBytes + 0x82).empty());
  CHECK(decoder.push(kBytes + 0xac) == "€");
  CHECK(decoder.push(kBytes + 0xe2).empty());
  CHECK(decoder.push(kA) == "\ufffda");
  CHECK(decoder.push(kBytes + 0xf0).empty());
  CHECK(decoder.flush() == "\ufffd");
  CHECK(decoder.flush().empty());
}

TEST_CASE("any bytes round-trip through encoding, and decode to valid UTF-8") {
  auto blob = buildTokenizer(makeSmallVocabulary());
  Tokenizer tokenizer(blob);
  std::mt19937 random(1);
  const std::string alphabet = "aab x<s>\n\xc3\xa9\xed\xa0\xf0\x9f\xff";
  for (int iteration = 0; iteration < 2000; ++iteration) {
    std::string text(random() % 24, 0), pieces;
    for (char &byte : text)
      byte = alphabet[random() % alphabet.size()];
    Ids ids = tokenizer.encode(text);
    for (int32_t id : ids)
      pieces += tokenizer.getPiece(id);
    REQUIRE(pieces == text);
    std::string decoded = decodeTokens(tokenizer, ids);
    REQUIRE(utf8::getValidPrefixLength(decoded) == decoded.size());
  }
}

TEST_CASE("a token past the vocabulary has no bytes, which C may still copy") {
  auto blob = buildTokenizer(makeSmallVocabulary());
  Tokenizer tokenizer(blob);
  const std::string_view piece = tokenizer.getPiece(tokenizer.size());
  CHECK(piece.empty());
  CHECK(piece.data() != nullptr);
}

TEST_CASE("a word of a million bytes encodes") {
  auto blob = buildTokenizer(makeSmallVocabulary());
  CHECK((Tokenizer(blob).encode(std::string(1'000'000, 'a')) ==
         Ids(500'000, kAa)));
}

TEST_CASE("NFC sorts a million marks, and keeps bytes that are not UTF-8") {
  Vocabulary vocabulary = makeSmallVocabulary();
  vocabulary.preTokenizer.nfc = true;
  auto blob = buildTokenizer(vocabulary);
  Tokenizer tokenizer(blob);
  CHECK(tokenizer.encode("a\u0301\xff\u0301a\xcc") ==
        Ids{kBytes + 0xc3, kBytes + 0xa1, kBytes + 0xff, kBytes + 0xcc,
            kBytes + 0x81, kA, kBytes + 0xcc});
  std::string mixed, below, above;
  for (int count = 0; count < 500'000; ++count) {
    mixed += "\u0301\u0323";
    below += "\u0323";
    above += "\u0301";
  }
  CHECK((decodeTokens(tokenizer, tokenizer.encode(mixed)) == below + above));
}

TEST_CASE("corrupt tables are rejected or give ids in range") {
  const auto blob = buildTokenizer(makeSmallVocabulary());
  CHECK_THROWS_AS(Tokenizer(std::span(blob).first(blob.size() / 2)), Error);
  std::mt19937 random(2);
  int rejectedCount = 0;
  for (int iteration = 0; iteration < 3000; ++iteration) {
    auto corrupt = blob;
    for (int flipCount = 0; flipCount < 8; ++flipCount)
      corrupt[random() % corrupt.size()] = static_cast<std::byte>(random());
    try {
      Tokenizer tokenizer(corrupt);
      for (int32_t id : tokenizer.encode("<s>aab xa é", {.special = true}))
        REQUIRE((id >= 0 && id < tokenizer.size()));
    } catch (const Error &) {
      ++rejectedCount;
    }
  }
  CHECK(rejectedCount > 0);
}

TEST_CASE("an inconsistent vocabulary is rejected") {
  Vocabulary vocabulary = makeSmallVocabulary();
  vocabulary.eos = 5000;
  CHECK_THROWS_WITH(buildTokenizer(vocabulary), Catch::Contains("id is 5000"));
  CHECK_THROWS_WITH(findPreTokenizer("new"), Catch::Contains("llama-bpe"));
}

TEST_CASE("real vocabularies give their published ids") {
  std::string name =
      GENERATE("command-r", "deepseek-coder", "deepseek-llm", "falcon",
               "gemma-4", "gpt-2", "llama-bpe", "llama-spm", "mpt", "phi-3",
               "qwen2", "qwen35", "refact", "starcoder");
  const char *checkout = std::getenv("RLX_TEST_LLAMA_CPP_SOURCE");
  const fs::path gguf = (checkout ? fs::path(checkout) / "models"
                                  : RLX_SOURCE_DIR "/../shared/data/vocab") /
                        ("ggml-vocab-" + name + ".gguf");
  if (!fs::exists(gguf)) {
    WARN("skipped: there is no " << gguf.filename());
    return;
  }
  auto blob = readGgufTokenizer(gguf);
  Tokenizer tokenizer(blob);
  std::ifstream inputs(gguf.string() + ".inp"), outputs(gguf.string() + ".out");
  std::string texts(std::istreambuf_iterator<char>(inputs), {});
  const std::string separator = "\n__ggml_vocab_test__\n";
  size_t begin = 0;
  for (std::string line; std::getline(outputs, line);) {
    size_t end = texts.find(separator, begin);
    std::string text = texts.substr(begin, end - begin);
    begin = end == std::string::npos ? texts.size() : end + separator.size();
    std::istringstream numbers(line);
    CAPTURE(name, text);
    CHECK(tokenizer.encode(text, {.bos = false}) ==
          Ids(std::istream_iterator<int32_t>(numbers), {}));
  }
  CHECK((begin > 0 && begin == texts.size()));
}

} // namespace
} // namespace rlx
