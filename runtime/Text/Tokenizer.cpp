#include "runtime/Text/Tokenizer.h"

#include "runtime/Support/Error.h"
#include "runtime/Support/Utf8.h"
#include "runtime/Text/Splitter.h"
#include "runtime/Text/Unicode.h"
#include "runtime/Text/WordEncoder.h"

#include <array>
#include <utility>

namespace rlx {
namespace {

/// Offsets within a word are 32 bits.
constexpr size_t kMaxTextBytes = size_t{1} << 30;
constexpr std::string_view kWhitespace = " \t\n\v\f\r";
constexpr std::string_view kReplacementCharacter = "\ufffd";

const fb::TokenizerTables *verifyTables(std::span<const std::byte> blob) {
  if (blob.size() >= FLATBUFFERS_MAX_BUFFER_SIZE)
    return nullptr;
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t *>(blob.data()),
                                 blob.size());
  if (!fb::VerifyTokenizerTablesBuffer(verifier))
    return nullptr;
  const fb::TokenizerTables *tables = fb::GetTokenizerTables(blob.data());
  // The large tables' entries are checked as they are used.
  auto isToken = [&](int32_t id) {
    return static_cast<uint32_t>(id) < tables->kinds()->size();
  };
  bool isValid = tables->byte_tokens()->size() == 256 &&
                 (!tables->add_bos() || isToken(tables->bos())) &&
                 std::all_of(tables->added_tokens()->begin(),
                             tables->added_tokens()->end(),
                             [&](const fb::AddedToken *addedToken) {
                               return isToken(addedToken->token());
                             });
  return isValid ? tables : nullptr;
}

/// The longest added token at `start` in `text`. They are sorted, so each
/// further byte narrows the range, as in a trie.
const fb::AddedToken *matchAddedToken(
    const Tokenizer &tokenizer, std::span<const fb::AddedToken> addedTokens,
    std::string_view text, size_t start, const EncodeOptions &options) {
  const fb::AddedToken *longest = nullptr;
  bool isTrusted = true;
  text.remove_prefix(start);
  for (size_t depth = 0; depth < text.size(); ++depth) {
    if (!options.untrustedMask.empty() &&
        options.untrustedMask[start + depth] != 0)
      isTrusted = false;
    auto getByte = [&](const fb::AddedToken &addedToken) {
      std::string_view piece = tokenizer.getPiece(addedToken.token());
      return depth < piece.size() ? static_cast<uint8_t>(piece[depth]) : -1;
    };
    addedTokens = std::ranges::equal_range(
        addedTokens, static_cast<uint8_t>(text[depth]), std::less(), getByte);
    if (addedTokens.empty())
      break;
    const fb::AddedToken &candidate = addedTokens.front();
    if (tokenizer.getPiece(candidate.token()).size() == depth + 1 &&
        (tokenizer.isControl(candidate.token())
             ? isTrusted && options.special
             : isTrusted || !candidate.is_delimiter()))
      longest = &candidate;
  }
  return longest;
}

bool needsSpacePrefix(fb::SpacePrefix rule, std::string_view text,
                      bool atStart) {
  if (text.starts_with(' '))
    return rule == fb::SpacePrefix::Always;
  return rule == fb::SpacePrefix::IfMissingAtStart
             ? atStart
             : rule != fb::SpacePrefix::Never;
}

std::optional<int32_t> toOptionalId(int32_t id) {
  return id < 0 ? std::nullopt : std::optional(id);
}

} // namespace

Tokenizer::Tokenizer(std::span<const std::byte> blob)
    : tables(verifyTables(blob)) {
  if (!tables)
    fail({.hint = "bake the model again"},
         "the tokenizer's tables are corrupt");
  std::vector<std::string> patterns;
  for (const flatbuffers::String *pattern : *tables->splits())
    patterns.push_back(pattern->str());
  splitter = std::make_shared<Splitter>(patterns);
  if (const auto *pairs = tables->replacements())
    for (uint32_t index = 0; index + 1 < pairs->size(); index += 2)
      replacements.emplace_back(
          std::make_shared<Regex>(pairs->Get(index)->string_view()),
          pairs->Get(index + 1)->string_view());
}

std::string Tokenizer::normalize(std::string_view text) const {
  std::string result = tables->nfc() ? normalizeNfc(text) : std::string(text);
  if (tables->lowercase())
    result = convertToLowercase(result);
  for (const auto &[regex, replacement] : replacements)
    result = regex->replace(result, replacement);
  return tables->byte_level() ? result : utf8::unescapeSpaces(result);
}

std::vector<int32_t> Tokenizer::encode(std::string_view text,
                                       EncodeOptions options) const {
  if (text.size() > kMaxTextBytes)
    fail("the text has {} bytes, and the maximum is {}", text.size(),
         kMaxTextBytes);
  std::vector<int32_t> tokens;
  WordEncoder encoder(*tables, tokens);
  auto encodeText = [&](std::string_view plain) {
    if (plain.empty())
      return;
    std::string normalized = normalize(plain);
    if (needsSpacePrefix(tables->space_prefix(), normalized, tokens.empty()))
      normalized.insert(0, " ");
    splitter->split(normalized,
                    [&](std::string_view word) { encoder.encode(word); });
  };

  std::span addedTokens(
      reinterpret_cast<const fb::AddedToken *>(tables->added_tokens()->Data()),
      tables->added_tokens()->size());
  std::array<bool, 256> isFirstByte{};
  for (const fb::AddedToken &addedToken : addedTokens)
    if (std::string_view text = getPiece(addedToken.token()); !text.empty())
      isFirstByte[static_cast<uint8_t>(text[0])] = true;

  size_t segmentStart = 0;
  for (size_t offset = 0; offset < text.size();) {
    const fb::AddedToken *addedToken =
        isFirstByte[static_cast<uint8_t>(text[offset])]
            ? matchAddedToken(*this, addedTokens, text, offset, options)
            : nullptr;
    if (!addedToken) {
      ++offset;
      continue;
    }
    std::string_view plain = text.substr(segmentStart, offset - segmentStart);
    if (addedToken->strips_left())
      plain = plain.substr(0, plain.find_last_not_of(kWhitespace) + 1);
    encodeText(plain);
    tokens.push_back(addedToken->token());
    offset += getPiece(addedToken->token()).size();
    if (addedToken->strips_right())
      offset =
          std::min(text.find_first_not_of(kWhitespace, offset), text.size());
    segmentStart = offset;
  }
  encodeText(text.substr(segmentStart));

  // A chat template may have put BOS there already.
  if (options.bos && shouldAddBos() &&
      (tokens.empty() || tokens[0] != getBos()))
    tokens.insert(tokens.begin(), tables->bos());
  return tokens;
}

int32_t Tokenizer::size() const { return tables->kinds()->size(); }

std::string_view Tokenizer::getPiece(int32_t token) const {
  return token < size() ? tables::getPiece(*tables, token) : "";
}

bool Tokenizer::isControl(int32_t token) const {
  return token >= 0 && token < size() &&
         tables->kinds()->Get(token) == fb::PieceKind::Control;
}

std::optional<int32_t> Tokenizer::getBos() const {
  return toOptionalId(tables->bos());
}

std::optional<int32_t> Tokenizer::getEos() const {
  return toOptionalId(tables->eos());
}

bool Tokenizer::shouldAddBos() const { return tables->add_bos(); }

std::span<const int32_t> Tokenizer::getStopTokens() const {
  return {tables->stop_tokens()->data(), tables->stop_tokens()->size()};
}

bool Tokenizer::isStop(int32_t token) const {
  return std::ranges::binary_search(getStopTokens(), token);
}

std::string_view Tokenizer::getChatTemplate() const {
  return tables->chat_template()->string_view();
}

std::string_view Tokenizer::getDescription() const {
  return tables->description()->string_view();
}

std::string StreamDecoder::push(int32_t token) {
  if (special || !tokenizer->isControl(token))
    pending += tokenizer->getPiece(token);
  std::string text;
  std::string_view rest = pending;
  while (!rest.empty()) {
    auto [size, status] = utf8::first(rest);
    if (status == utf8::Status::Unfinished)
      break;
    text += status == utf8::Status::Valid ? rest.substr(0, size)
                                          : kReplacementCharacter;
    rest.remove_prefix(size);
  }
  pending.erase(0, pending.size() - rest.size());
  return text;
}

std::string StreamDecoder::flush() {
  return std::string(
      std::exchange(pending, "").empty() ? "" : kReplacementCharacter);
}

} // namespace rlx
