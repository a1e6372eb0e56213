#include "runtime/Text/TokenRoles.h"

#include "runtime/Support/Error.h"

#include <algorithm>
#include <set>

namespace rlx {
namespace {

/// Files often declare one stop token where the model uses several.
bool hasKnownStopText(const Token &token) {
  static const std::set<std::string_view> texts = {
      // The end of a document or of a turn.
      "</s>", "<eos>", "[EOS]", "<|endoftext|>", "<|end_of_text|>",
      "<｜end▁of▁sentence｜>", "<|im_end|>", "<|ifm|im_end|>", "<|end|>",
      "<|eot|>", "<|eot_id|>", "<EOT>", "▁<EOT>", "[EOT]", "<end_of_turn>",
      "<turn|>", "<end_of_utterance>", "[e~[", "<|return|>", "<|flush|>",
      // The end of a tool call.
      "<|eom_id|>", "<|call|>", "<|calls|>", "<|tool_response>",
      // The end of a fill-in-the-middle completion.
      "<|fim_pad|>", "<fim_pad>", "<fim-pad>", "<PAD>", "[PAD]", "<|fim_repo|>",
      "<fim-repo>", "<|repo_name|>", "<reponame>", "<REPO>", "<|file_sep|>",
      "<file_sep>", "<|plamo:file_separator|>"};
  return texts.contains(token.text);
}

bool isTag(std::string_view text) {
  return text.size() > 2 && ((text.starts_with('<') && text.ends_with('>')) ||
                             (text.starts_with('[') && text.ends_with(']')));
}

/// Whether the token is chat markup. Gemma's user-defined HTML tags are not.
bool isMarkup(const Token &token, std::string_view chatTemplate) {
  const std::string_view text = token.text;
  if (!isTag(text))
    return false;
  // Templates assemble these from parts: '<|' + role + '|>'.
  if (token.type == TokenType::UserDefined &&
      (text.contains('|') || text.contains("｜")))
    return true;
  // The output parser reads both tags of a pair if the template has either.
  const std::string name(text.substr(text[1] == '/' ? 2 : 1));
  return chatTemplate.contains(text[0] + name) ||
         chatTemplate.contains(text[0] + ("/" + name));
}

} // namespace

void inferTokenRoles(Vocabulary &vocabulary) {
  std::vector<Token> &tokens = vocabulary.tokens;
  const auto checkId = [&](std::optional<int64_t> id, std::string_view role) {
    if (id && (*id < 0 || *id >= std::ssize(tokens)))
      fail("the {} token's id is {}, but the vocabulary has {} tokens", role,
           *id, tokens.size());
  };
  checkId(vocabulary.bos, "BOS");
  checkId(vocabulary.eos, "EOS");
  checkId(vocabulary.unknown, "unknown");
  for (const int64_t id : vocabulary.stopTokens)
    checkId(id, "stop");

  std::set<int64_t> stopTokens(std::from_range, vocabulary.stopTokens);
  if (vocabulary.eos)
    stopTokens.insert(*vocabulary.eos);
  // In the Harmony format, <|end|> separates the messages of one turn.
  const bool isHarmony = std::ranges::any_of(tokens, [](const Token &token) {
    return token.text == "<|return|>" || token.text == "<|flush|>";
  });
  for (int64_t id = 0; id < std::ssize(tokens); ++id) {
    Token &token = tokens[id];
    if (hasKnownStopText(token) && !(isHarmony && token.text == "<|end|>") &&
        (token.type == TokenType::Control ||
         (isMarkup(token, vocabulary.chatTemplate) &&
          // Most templates that have "<s>" use it as BOS only.
          (token.text != "</s>" || vocabulary.chatTemplate.contains("</s>")))))
      stopTokens.insert(id);
    // Some converters left BOS and the stop tokens as normal ones.
    if (token.type == TokenType::Unknown ||
        (isTag(token.text) &&
         (id == vocabulary.bos || stopTokens.contains(id))))
      token.type = TokenType::Control;
    if (token.type == TokenType::UserDefined)
      token.isDelimiter |= isMarkup(token, vocabulary.chatTemplate);
  }
  vocabulary.stopTokens.assign_range(stopTokens);
}

} // namespace rlx
