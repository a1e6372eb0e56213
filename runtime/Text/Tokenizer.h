// Text to token ids and back, from a blob that `buildTokenizer` made.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rlx {

namespace fb {
struct TokenizerTables;
}
class Regex;
class Splitter;

struct EncodeOptions {
  /// Start with exactly one BOS, if the vocabulary has `add_bos_token`.
  bool bos = true;
  /// Turn the text of a control token into that token.
  bool special = false;
  /// Empty, or one flag per byte of the text. A byte whose flag is 1 is never
  /// part of a control token or a chat delimiter.
  std::string_view untrustedMask = {};
};

/// Any number of threads may share one.
class Tokenizer {
public:
  /// Reads `blob` in place: it must be aligned to 8 bytes and outlive this.
  /// Throws `Error` if it is corrupt.
  explicit Tokenizer(std::span<const std::byte> blob);

  /// `text` need not be valid UTF-8.
  std::vector<int32_t> encode(std::string_view text,
                              EncodeOptions options = {}) const;

  int32_t size() const;
  /// The bytes of `token`, which may be part of a character.
  /// Empty past `size()`, since models pad their vocabularies.
  std::string_view getPiece(int32_t token) const;
  bool isControl(int32_t token) const;

  std::optional<int32_t> getBos() const;
  std::optional<int32_t> getEos() const;
  bool shouldAddBos() const;
  /// The tokens that end generation, ascending.
  std::span<const int32_t> getStopTokens() const;
  bool isStop(int32_t token) const;
  /// Jinja source. Empty if the model has none.
  std::string_view getChatTemplate() const;
  /// For `inspect`: "sentencepiece", or "bpe" and the pre-tokenizer's name.
  std::string_view getDescription() const;

private:
  std::string normalize(std::string_view text) const;

  const fb::TokenizerTables *tables;
  std::shared_ptr<const Splitter> splitter;
  std::vector<std::pair<std::shared_ptr<const Regex>, std::string_view>>
      replacements;
};

/// Turns a stream of tokens into valid UTF-8. Invalid sequences become U+FFFD.
class StreamDecoder {
public:
  /// Control tokens decode as nothing unless `special`.
  explicit StreamDecoder(const Tokenizer &tokenizer, bool special = false)
      : tokenizer(&tokenizer), special(special) {}

  /// The text that `token` completes. An incomplete character is buffered.
  std::string push(int32_t token);
  /// Ends the stream. A buffered incomplete character becomes U+FFFD.
  std::string flush();

private:
  const Tokenizer *tokenizer;
  bool special;
  std::string pending;
};

} // namespace rlx
