// The grammar of a whole reply: reasoning, then content or tool calls.
#pragma once

#include "runtime/Chat/OutputParsers/Message.h"

namespace rlx::grammar {

/// Numbered as `rlx_grammar_kind`.
enum class ContentKind : uint8_t { Text, JsonObject, JsonSchema, Regex, Ebnf };

/// The fields are those of `rlx_grammar_options`.
struct Constraint {
  ContentKind kind = ContentKind::Text;
  std::string_view source;
  std::string_view tools;
  bool requiresCall = false;
  bool allowsParallelCalls = true;
  /// The text at the end of a chat prompt. Absent for a raw prompt.
  std::optional<std::string> promptSuffix;
};

struct ReplyGrammar {
  std::string ebnf;
  std::string rootRule;
  /// The markup that the grammar allows.
  server::OutputParserConfig parserConfig;
};

/// Throws `Error` if the constraint is invalid or cannot be enforced.
ReplyGrammar buildReplyGrammar(const Constraint &constraint,
                               std::string_view chatTemplate);

} // namespace rlx::grammar
