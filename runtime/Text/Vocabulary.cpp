// Builds a tokenizer's tables. Scored and ranked vocabularies both become
// ranked merges of pairs, so one BPE encoder serves them.
#include "runtime/Text/Vocabulary.h"

#include "runtime/Support/Error.h"
#include "runtime/Support/Utf8.h"
#include "runtime/Text/Splitter.h"
#include "runtime/Text/Tables.h"
#include "runtime/Text/TokenRoles.h"
#include "runtime/Text/Unicode.h"

#include <charconv>
#include <cmath>
#include <map>
#include <unordered_map>

namespace rlx {
namespace {

using tables::kNone;

/// Real tokens have a few hundred bytes at most, and `deriveMergesFromScores`
/// is quadratic in this length.
constexpr size_t kMaxTokenBytes = 4096;

/// Byte-level vocabularies store each byte as a printable character: itself if
/// it is one, and otherwise the next unused code point from U+0100.
std::unordered_map<std::string, char> buildByteDecodingTable() {
  std::unordered_map<std::string, char> table;
  int nextCodePoint = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const bool isPrintable =
        (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    table[encodeUtf8(isPrintable ? byte : nextCodePoint++)] =
        static_cast<char>(byte);
  }
  return table;
}

template <typename Visitor>
void forEachCharacter(std::string_view text, Visitor visit) {
  while (!text.empty()) {
    const size_t size = utf8::first(text).size;
    visit(text.substr(0, size));
    text.remove_prefix(size);
  }
}

class TableBuilder {
public:
  explicit TableBuilder(const Vocabulary &vocabulary)
      : vocabulary(vocabulary), tokens(vocabulary.tokens),
        tokenCount(static_cast<int32_t>(tokens.size())),
        isByteLevel(vocabulary.preTokenizer.isByteLevel) {}

  fb::TokenizerTablesT build() {
    addTokens();
    if (!isByteLevel)
      addCharacterSymbols();
    addByteTokens();
    addSymbolTable();
    addMergeTable(vocabulary.merges.empty() ? deriveMergesFromScores()
                                            : convertListedMerges());
    addAddedTokens();
    addSplits();
    const PreTokenizer &preTokenizer = vocabulary.preTokenizer;
    result.description =
        isByteLevel ? "bpe, " + preTokenizer.name : "sentencepiece";
    result.chat_template = vocabulary.chatTemplate;
    result.byte_level = isByteLevel;
    result.ignore_merges = preTokenizer.ignoreMerges;
    result.space_prefix = static_cast<fb::SpacePrefix>(vocabulary.spacePrefix);
    result.bos = vocabulary.bos.value_or(kNone);
    result.eos = vocabulary.eos.value_or(kNone);
    result.add_bos = vocabulary.addBos;
    result.stop_tokens.assign_range(vocabulary.stopTokens);
    result.nfc = preTokenizer.nfc;
    result.lowercase = preTokenizer.lowercase;
    result.replacements = preTokenizer.replacements;
    result.fuse_unknown = vocabulary.fuseUnknown;
    return std::move(result);
  }

private:
  /// The bytes that a normal token's text encodes.
  std::string unescape(std::string_view text) const {
    if (!isByteLevel)
      return utf8::unescapeSpaces(text);
    std::string bytes;
    static const auto table = buildByteDecodingTable();
    forEachCharacter(text, [&](std::string_view character) {
      if (auto found = table.find(std::string(character)); found != table.end())
        bytes += found->second;
      else
        bytes += character;
    });
    return bytes;
  }

  std::string decodePiece(int32_t id) const {
    const std::string &text = tokens[id].text;
    if (text.size() > kMaxTokenBytes)
      fail("token {} has {} bytes, and the maximum is {}", id, text.size(),
           kMaxTokenBytes);
    switch (tokens[id].type) {
    case TokenType::Normal:
      return unescape(text);
    case TokenType::UserDefined:
      return isByteLevel ? text : unescape(text);
    case TokenType::Unused:
      return "";
    case TokenType::Byte:
      if (auto byte = parseByteToken(text))
        return {static_cast<char>(*byte)};
      fail("token {} has the type BYTE, but is not of the form <0x41>", id);
    default:
      return text;
    }
  }

  void addTokens() {
    for (int32_t id = 0; id < tokenCount; ++id) {
      pieces.push_back(decodePiece(id));
      const TokenType type = tokens[id].type;
      result.kinds.push_back(type == TokenType::Control ? fb::PieceKind::Control
                                                        : fb::PieceKind::Text);
      // BPE produces only these, so never a control token or a delimiter.
      if (type == TokenType::Normal)
        symbols[pieces.back()] = id;
      else if (type == TokenType::UserDefined && !tokens[id].isDelimiter)
        symbols.emplace(pieces.back(), id);
    }
  }

  /// Adds the characters that occur only within longer tokens.
  void addCharacterSymbols() {
    for (int32_t id = 0; id < tokenCount; ++id)
      if (tokens[id].type == TokenType::Normal)
        forEachCharacter(std::string(pieces[id]), [&](std::string_view text) {
          if (symbols.try_emplace(std::string(text), pieces.size()).second)
            pieces.emplace_back(text);
        });
  }

  int32_t findSymbol(const std::string &piece) const {
    auto found = symbols.find(piece);
    return found == symbols.end() ? kNone : found->second;
  }

  void addByteTokens() {
    result.byte_tokens.assign(
        256, isByteLevel ? kNone : vocabulary.unknown.value_or(kNone));
    for (int32_t id = 0; id < tokenCount; ++id)
      if (pieces[id].size() == 1 &&
          tokens[id].type ==
              (isByteLevel ? TokenType::Normal : TokenType::Byte))
        result.byte_tokens[static_cast<uint8_t>(pieces[id][0])] = id;
  }

  static uint32_t getSlotCount(size_t entryCount) {
    return entryCount * 3 / 2 + 1;
  }

  void addSymbolTable() {
    std::vector<int32_t> &slots = result.by_piece;
    slots.assign(getSlotCount(symbols.size()), kNone);
    result.offsets.push_back(0);
    for (int32_t id = 0; id < std::ssize(pieces); ++id) {
      result.pieces.append_range(pieces[id]);
      result.offsets.push_back(result.pieces.size());
      if (findSymbol(pieces[id]) == id)
        slots[tables::findSlot(
            tables::hashPiece(pieces[id]), slots.size(),
            [&](uint32_t slot) { return slots[slot] == kNone; })] = id;
    }
  }

  void addMerge(std::vector<fb::Merge> &merges, const std::string &left,
                const std::string &right, int32_t rank) const {
    const fb::Merge merge(findSymbol(left), findSymbol(right), rank,
                          findSymbol(left + right));
    if (std::min({merge.left(), merge.right(), merge.result()}) != kNone)
      merges.push_back(merge);
  }

  std::vector<fb::Merge> convertListedMerges() const {
    std::vector<fb::Merge> merges;
    int32_t rank = 0;
    for (const auto &[left, right] : vocabulary.merges)
      addMerge(merges, unescape(left), unescape(right), rank++);
    return merges;
  }

  /// One merge for each split of a token in two. Equal scores get equal ranks.
  std::vector<fb::Merge> deriveMergesFromScores() const {
    std::vector<float> scores;
    for (const Token &token : tokens) {
      if (std::isnan(token.score))
        fail("the score of token {} is NaN", scores.size());
      scores.push_back(token.score);
    }
    std::ranges::sort(scores, std::greater());
    std::vector<fb::Merge> merges;
    for (int32_t id = 0; id < tokenCount; ++id) {
      const std::string &piece = pieces[id];
      if (findSymbol(piece) != id)
        continue;
      const auto rank =
          std::ranges::lower_bound(scores, tokens[id].score, std::greater()) -
          scores.begin();
      for (size_t offset = 1; offset < piece.size(); ++offset)
        addMerge(merges, piece.substr(0, offset), piece.substr(offset), rank);
    }
    return merges;
  }

  void addMergeTable(const std::vector<fb::Merge> &merges) {
    std::vector<fb::Merge> &slots = result.merges;
    slots.assign(getSlotCount(merges.size()), {kNone, kNone, 0, kNone});
    // Lookups find the first occurrence of a repeated pair.
    for (const fb::Merge &merge : merges)
      slots[tables::findSlot(
          tables::hashPair(merge.left(), merge.right()), slots.size(),
          [&](uint32_t slot) { return slots[slot].left() == kNone; })] = merge;
  }

  void addAddedTokens() {
    std::map<std::string_view, int32_t> sorted;
    for (int32_t id = 0; id < tokenCount; ++id)
      if (const TokenType type = tokens[id].type;
          !pieces[id].empty() &&
          (type == TokenType::Control || type == TokenType::UserDefined))
        sorted.emplace(pieces[id], id);
    for (auto [piece, id] : sorted)
      result.added_tokens.emplace_back(id, tokens[id].stripsLeft,
                                       tokens[id].stripsRight,
                                       tokens[id].isDelimiter);
  }

  void addSplits() {
    result.splits = vocabulary.preTokenizer.splits;
    // SentencePiece merges across a whole text. If no token spans two words,
    // splitting at spaces gives the same result faster.
    auto spansWords = [](const auto &symbol) {
      const std::string &piece = symbol.first;
      return piece.find(' ', piece.find_first_not_of(' ')) != std::string::npos;
    };
    if (!isByteLevel && std::ranges::none_of(symbols, spansWords))
      result.splits.emplace_back(" +[^ ]*");
    // An invalid pattern fails the bake, not the first run.
    [[maybe_unused]] const Splitter compiled(result.splits);
  }

  const Vocabulary &vocabulary;
  const std::vector<Token> &tokens;
  int32_t tokenCount;
  bool isByteLevel;
  std::vector<std::string> pieces;
  /// The symbols that BPE can produce, by piece.
  std::unordered_map<std::string, int32_t> symbols;
  fb::TokenizerTablesT result;
};

} // namespace

std::pair<std::string, std::string> parseMerge(std::string_view merge) {
  const size_t space = merge.find(' ', 1);
  if (space == std::string_view::npos)
    fail("the merge '{}' is not two tokens separated by a space", merge);
  return {std::string(merge.substr(0, space)),
          std::string(merge.substr(space + 1))};
}

std::optional<uint8_t> parseByteToken(std::string_view text) {
  uint8_t byte = 0;
  if (text.size() == 6 && text.starts_with("<0x") && text.ends_with('>') &&
      std::from_chars(&text[3], &text[5], byte, 16).ptr == &text[5])
    return byte;
  return std::nullopt;
}

SpacePrefix parsePrependScheme(std::string_view scheme) {
  if (scheme != "always" && scheme != "first" && scheme != "never")
    fail("prepend_scheme is '{}', but must be always, first or never", scheme);
  return scheme == "always"  ? SpacePrefix::IfMissing
         : scheme == "first" ? SpacePrefix::IfMissingAtStart
                             : SpacePrefix::Never;
}

std::vector<std::byte> buildTokenizer(Vocabulary vocabulary) {
  if (vocabulary.tokens.empty())
    fail("the vocabulary has no tokens");
  if (vocabulary.preTokenizer.isByteLevel && vocabulary.merges.empty())
    fail("the BPE vocabulary has no merges");
  if (vocabulary.addBos && !vocabulary.bos)
    fail("add_bos_token is true, but the vocabulary has no BOS token");
  inferTokenRoles(vocabulary);
  const fb::TokenizerTablesT tables = TableBuilder(vocabulary).build();
  flatbuffers::FlatBufferBuilder builder;
  fb::FinishTokenizerTablesBuffer(builder,
                                  fb::TokenizerTables::Pack(builder, &tables));
  auto *bytes = reinterpret_cast<const std::byte *>(builder.GetBufferPointer());
  return {bytes, bytes + builder.GetSize()};
}

} // namespace rlx
