#include "runtime/Grammar/TokenFilter.h"
#include "runtime/Text/Vocabulary.h"
#include "test/Fuzz/Targets.h"

#include <cassert>
#include <random>

namespace rlx::fuzz {
namespace {

using namespace grammar;

/// Token 0 ends generation, and token 1 + b is the byte b.
std::vector<std::byte> buildByteTokenizer() {
  Vocabulary vocabulary{.tokens = {{"<eos>", TokenType::Control}},
                        .eos = 0,
                        .chatTemplate = "<tool_call><parameter="};
  for (int byte = 0; byte < 256; ++byte)
    vocabulary.tokens.push_back(
        {formatText("<0x{:02X}>", byte), TokenType::Byte});
  return buildTokenizer(vocabulary);
}

/// A random reply. Empty if it does not end soon.
std::optional<std::string> sampleReply(const Constraint &constraint) {
  static const std::vector<std::byte> blob = buildByteTokenizer();
  static const Tokenizer tokenizer(blob);
  TokenFilter filter(Compiler(tokenizer, tokenizer.size()).compile(constraint));
  std::minstd_rand random(constraint.source.size());
  std::string text;
  while (text.size() < 200) {
    std::array<uint32_t, 9> mask{};
    filter.fillMask(mask.data());
    if (mask[0] & 1)
      return text;
    std::vector<int32_t> allowed;
    for (int32_t token = 1; token < tokenizer.size(); ++token)
      if (mask[token / 32] >> token % 32 & 1)
        allowed.insert(allowed.end(), token == 1 + '"' ? 32 : 1, token);
    if (allowed.empty())
      break;
    const int32_t token = allowed[random() % allowed.size()];
    filter.accept(token);
    text += tokenizer.getPiece(token);
  }
  return std::nullopt;
}

} // namespace

void compileSchema(std::string_view schema) {
  const auto reply = sampleReply({ContentKind::JsonSchema, schema});
  assert(!reply || Json::accept(*reply));
  sampleReply(
      {.tools = formatText(
           R"([{{"function": {{"name": "f", "parameters": {}}}}}])", schema),
       .requiresCall = true});
}

void compileRegex(std::string_view source) {
  sampleReply({ContentKind::Regex, source});
}

void compileEbnf(std::string_view source) {
  sampleReply({ContentKind::Ebnf, source});
}

} // namespace rlx::fuzz
