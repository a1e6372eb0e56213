// A tokenizer as a model's files describe it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rlx {

/// Numbered as in GGUF.
enum class TokenType : uint8_t {
  Normal = 1,
  Unknown,
  /// Matched in text only on request, and decoded as nothing.
  Control,
  /// Matched in text before BPE.
  UserDefined,
  Unused,
  /// Written <0x41>.
  Byte,
};

struct Token {
  /// As the file stores it, with U+0120 or U+2581 for a space.
  std::string text;
  TokenType type = TokenType::Normal;
  float score = 0;
  /// A match in text also consumes the whitespace on that side.
  bool stripsLeft = false;
  bool stripsRight = false;
  /// A user-defined token that is chat markup, so no message may produce it.
  bool isDelimiter = false;
};

struct PreTokenizer {
  std::string name;
  /// See `Splitter`.
  std::vector<std::string> splits;
  /// BPE starts from bytes. Otherwise it starts from characters, as in
  /// SentencePiece, and encodes those that it lacks as byte tokens.
  bool isByteLevel = true;
  /// A word that is a token skips BPE.
  bool ignoreMerges = false;
  /// The default of `tokenizer.ggml.add_bos_token`.
  bool addBos = false;
  /// The normalizers that run before the split.
  bool nfc = false;
  bool lowercase = false;
  /// Alternating patterns and their replacements.
  std::vector<std::string> replacements;
};

/// By its name in GGUF. Throws an `Error` that lists the known names.
PreTokenizer findPreTokenizer(std::string_view name);

/// When a space is prepended to text at the start or after an added token.
enum class SpacePrefix : uint8_t { Never, Always, IfMissing, IfMissingAtStart };

struct Vocabulary {
  std::vector<Token> tokens;
  /// By rank. If there are none, pairs merge by the resulting token's score.
  std::vector<std::pair<std::string, std::string>> merges;
  PreTokenizer preTokenizer{.isByteLevel = false};
  SpacePrefix spacePrefix = SpacePrefix::Never;
  /// Consecutive unknown characters of a word give one unknown token.
  bool fuseUnknown = false;

  std::optional<int64_t> bos;
  std::optional<int64_t> eos;
  std::optional<int64_t> unknown;
  bool addBos = false;
  /// Those that the files declare, other than `eos`.
  std::vector<int64_t> stopTokens;
  std::string chatTemplate;
};

/// The blob for a `Tokenizer`. Throws `Error` if `vocabulary` is inconsistent.
std::vector<std::byte> buildTokenizer(Vocabulary vocabulary);

/// Splits "left right".
std::pair<std::string, std::string> parseMerge(std::string_view merge);

/// The byte that a text such as "<0x41>" names.
std::optional<uint8_t> parseByteToken(std::string_view text);

/// Parses a Metaspace pre-tokenizer's `prepend_scheme`.
SpacePrefix parsePrependScheme(std::string_view scheme);

} // namespace rlx
