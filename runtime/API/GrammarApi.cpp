#include "rlx/grammar.h"
#include "runtime/API/Conversions.h"
#include "runtime/Grammar/TokenFilter.h"

struct rlx_grammar_compiler {
  const rlx::Tokenizer &tokenizer;
  rlx::grammar::Compiler compiler;
};

struct rlx_grammar {
  std::shared_ptr<const rlx::grammar::CompiledGrammar> compiled;
};

namespace rlx {
namespace {

grammar::Constraint readConstraint(const Tokenizer &tokenizer,
                                   const rlx_grammar_options *given) {
  const rlx_grammar_options options =
      given ? readSizedStruct(given) : rlx_grammar_options{};
  if (uint32_t(options.kind) > RLX_GRAMMAR_EBNF ||
      uint32_t(options.tool_choice) > RLX_TOOL_CHOICE_REQUIRED)
    fail("rlx_grammar_options has an unknown kind or tool_choice");
  grammar::Constraint constraint{
      .kind = grammar::ContentKind(options.kind),
      .source = api::fromC(options.source),
      .tools = api::fromC(options.tools),
      .requiresCall = options.tool_choice == RLX_TOOL_CHOICE_REQUIRED,
      .allowsParallelCalls = !options.no_parallel_calls};
  if (options.chat_prompt) {
    // Enough for any tag, even at one byte a token.
    constexpr size_t kSuffixTokenCount = 64;
    const std::span prompt(options.chat_prompt, options.chat_prompt_count);
    constraint.promptSuffix.emplace();
    for (const int32_t token :
         prompt.last(std::min(prompt.size(), kSuffixTokenCount)))
      if (token >= 0)
        *constraint.promptSuffix += tokenizer.getPiece(token);
  }
  return constraint;
}

grammar::TokenFilter *getTokenFilter(void *user) {
  return static_cast<grammar::TokenFilter *>(user);
}

} // namespace
} // namespace rlx

rlx_error *rlx_grammar_compiler_create(const rlx_artifact *artifact,
                                       rlx_grammar_compiler **compiler) {
  return rlx::catchExceptions([&] {
    if (!artifact->tokenizer)
      rlx::fail({.file = artifact->path},
                "it has no tokenizer, so its output cannot be constrained");
    const rlx::Tokenizer &tokenizer = *artifact->tokenizer;
    *compiler = new rlx_grammar_compiler{
        tokenizer,
        {tokenizer,
         artifact->baked ? artifact->info.vocabulary : tokenizer.size()}};
  });
}

void rlx_grammar_compiler_free(rlx_grammar_compiler *compiler) {
  delete compiler;
}

rlx_error *rlx_grammar_compile(rlx_grammar_compiler *compiler,
                               const rlx_grammar_options *options,
                               rlx_grammar **grammar) {
  return rlx::catchExceptions([&] {
    *grammar = new rlx_grammar{compiler->compiler.compile(
        rlx::readConstraint(compiler->tokenizer, options))};
  });
}

void rlx_grammar_free(rlx_grammar *grammar) { delete grammar; }

rlx_error *rlx_grammar_create_filter(const rlx_grammar *grammar,
                                     rlx_token_filter *filter) {
  return rlx::catchExceptions([&] {
    *filter = {[](void *user, uint32_t *mask) -> int32_t {
                 rlx::getTokenFilter(user)->fillMask(mask);
                 return 1;
               },
               [](void *user, int32_t token) {
                 rlx::getTokenFilter(user)->accept(token);
               },
               [](void *user) { delete rlx::getTokenFilter(user); },
               new rlx::grammar::TokenFilter(grammar->compiled)};
  });
}
