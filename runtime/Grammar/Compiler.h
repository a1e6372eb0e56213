// Compiles a constraint to token masks, with XGrammar.
#pragma once

#include "runtime/Grammar/Reply.h"
#include "runtime/Text/Tokenizer.h"

#include <xgrammar/compiler.h>

#include <mutex>

namespace rlx::grammar {

/// Immutable, so any number of generations may share it.
struct CompiledGrammar {
  const Tokenizer &tokenizer;
  xgrammar::CompiledGrammar masks;
  server::OutputParserConfig parserConfig;
  /// The control tokens that are part of the model's markup.
  std::vector<int32_t> markupTokens;
};

/// Thread-safe.
class Compiler {
public:
  /// `vocabularySize` is that of the logits, which may be padded.
  Compiler(const Tokenizer &tokenizer, int32_t vocabularySize)
      : tokenizer(tokenizer), vocabularySize(vocabularySize) {}

  /// Throws `Error`.
  std::shared_ptr<const CompiledGrammar> compile(const Constraint &constraint);

private:
  void indexVocabulary();

  const Tokenizer &tokenizer;
  int32_t vocabularySize;
  std::mutex mutex;
  std::optional<xgrammar::TokenizerInfo> vocabulary;
  std::vector<int32_t> markupTokens;
  std::optional<xgrammar::GrammarCompiler> cache;
  size_t cachedSourceBytes = 0;
};

} // namespace rlx::grammar
