#include "runtime/Grammar/Compiler.h"

#include "runtime/Grammar/WorkLimit.h"

namespace rlx::grammar {
namespace {

constexpr int64_t kMaxCompileBytes = 512 << 20;
constexpr double kMaxCompileSeconds = 10;
constexpr int64_t kMaxCacheBytes = 256 << 20;
/// XGrammar's cache counts neither its keys nor its failures, so it is replaced
/// after this much source.
constexpr size_t kMaxCachedSourceBytes = 128 << 20;
constexpr size_t kCacheEntryBytes = 512;

/// All the markup that the template's model may write.
std::string collectMarkup(std::string_view chatTemplate) {
  std::string markup;
  if (const auto *format = server::findReasoningFormat(chatTemplate))
    markup.append(format->startTag).append(format->endTag);
  if (const auto *format = server::findToolCallFormat(chatTemplate)) {
    const server::ParameterTags &tags = format->parameter;
    for (const std::string_view text :
         {format->sectionStart, format->callStart, format->nameEnd,
          format->callEnd, format->sectionEnd, tags.nameStart, tags.nameEnd,
          tags.valueEnd, server::kGemmaQuote})
      markup += text;
  }
  return markup;
}

} // namespace

void Compiler::indexVocabulary() {
  const std::string markup = collectMarkup(tokenizer.getChatTemplate());
  // XGrammar never allows a token whose text is empty.
  std::vector<std::string> pieces(vocabularySize);
  std::vector<int32_t> stopTokens;
  markupTokens.clear();
  for (int32_t token = 0; token < std::min(vocabularySize, tokenizer.size());
       ++token) {
    const std::string_view piece = tokenizer.getPiece(token);
    if (tokenizer.isStop(token)) {
      stopTokens.push_back(token);
    } else if (!tokenizer.isControl(token)) {
      pieces[token] = piece;
    } else if (piece.size() > 1 && markup.contains(piece)) {
      pieces[token] = piece;
      markupTokens.push_back(token);
    }
  }
  if (stopTokens.empty())
    fail("the model has no token that ends generation");
  vocabulary.emplace(pieces, xgrammar::VocabType::RAW, vocabularySize,
                     stopTokens);
}

std::shared_ptr<const CompiledGrammar>
Compiler::compile(const Constraint &constraint) {
  ReplyGrammar reply =
      buildReplyGrammar(constraint, tokenizer.getChatTemplate());
  std::unique_lock lock(mutex);
  if (!vocabulary)
    indexVocabulary();
  cachedSourceBytes += reply.ebnf.size() + kCacheEntryBytes;
  if (!cache || cachedSourceBytes > kMaxCachedSourceBytes) {
    cache.emplace(*vocabulary, /*max_threads=*/1, /*cache_enabled=*/true,
                  kMaxCacheBytes);
    cachedSourceBytes = reply.ebnf.size();
  }
  // A copy shares the cache.
  xgrammar::GrammarCompiler compiler = *cache;
  lock.unlock();

  const WorkLimit limit(kMaxCompileSeconds, kMaxCompileBytes);
  return std::make_shared<CompiledGrammar>(
      tokenizer, compiler.CompileGrammar(reply.ebnf, reply.rootRule),
      std::move(reply.parserConfig), markupTokens);
}

} // namespace rlx::grammar
