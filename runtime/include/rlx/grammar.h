/* Constrained decoding: restricts a generation to JSON, a regular expression,
 * an EBNF grammar or well-formed tool calls.
 *
 * A compiler holds an index of an artifact's vocabulary and a cache of
 * grammars. The artifact must outlive it. A grammar and a filter need only the
 * artifact. Compilers and grammars are thread-safe.
 */
#ifndef RLX_GRAMMAR_H
#define RLX_GRAMMAR_H

#include "engine.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What the text of a reply must match. */
typedef enum rlx_grammar_kind {
  /* Any text, so that only tool calls are constrained. */
  RLX_GRAMMAR_TEXT,
  RLX_GRAMMAR_JSON_OBJECT,
  /* `source` is a JSON Schema. */
  RLX_GRAMMAR_JSON_SCHEMA,
  /* `source` is a regular expression that the whole text matches. */
  RLX_GRAMMAR_REGEX,
  /* `source` is a grammar in llama.cpp's GBNF notation, with a rule "root". */
  RLX_GRAMMAR_EBNF
} rlx_grammar_kind;

typedef enum rlx_tool_choice {
  /* The reply is text of the grammar's kind, or calls. Unconstrained text may
   * also precede the calls. */
  RLX_TOOL_CHOICE_AUTO,
  /* The reply is one or more calls. To force one function, list only it. */
  RLX_TOOL_CHOICE_REQUIRED
} rlx_tool_choice;

/* Zero-initialise it, and set `size` to its sizeof. */
typedef struct rlx_grammar_options {
  size_t size;
  rlx_grammar_kind kind;
  rlx_string source;
  /* Empty, or the functions that may be called, as a JSON list of
   *
   *     {"function": {"name": "f", "parameters": {...}, "strict": true}}
   *
   * Calls have the syntax of the artifact's chat template. The arguments of a
   * strict function match its `parameters`. Those of another do too if that
   * schema can be enforced, and are otherwise any object. */
  rlx_string tools;
  rlx_tool_choice tool_choice;
  /* At most one call. */
  int32_t no_parallel_calls;
  /* The prompt, if it came from rlx_tokenize_chat. The constraint then starts
   * after the reasoning, whether the prompt or the model opens it. Without it
   * the constraint starts at the first token. */
  const int32_t *chat_prompt;
  size_t chat_prompt_count;
} rlx_grammar_options;

/* Returns at once: the first compilation indexes the vocabulary. */
typedef struct rlx_grammar_compiler rlx_grammar_compiler;
rlx_error *rlx_grammar_compiler_create(const rlx_artifact *artifact,
                                       rlx_grammar_compiler **compiler);
void rlx_grammar_compiler_free(rlx_grammar_compiler *compiler);

/* Runs on the calling thread, for up to seconds, and delays no other call. A
 * source that is invalid, too complex or cannot be enforced is
 * RLX_CODE_INVALID_INPUT; for a schema, the message names the keyword. */
typedef struct rlx_grammar rlx_grammar;
rlx_error *rlx_grammar_compile(rlx_grammar_compiler *compiler,
                               const rlx_grammar_options *options,
                               rlx_grammar **grammar);
void rlx_grammar_free(rlx_grammar *grammar);

/* Creates the `filter` of one rlx_request. rlx_engine_submit takes ownership of
 * it; if it is never submitted, call `filter->free(filter->user)`. The filter
 * allows a stop token only where the reply is complete. */
rlx_error *rlx_grammar_create_filter(const rlx_grammar *grammar,
                                     rlx_token_filter *filter);

#ifdef __cplusplus
}
#endif

#endif
