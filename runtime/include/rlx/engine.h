/* Generates many requests at once, with continuous batching and a prefix cache.
 *
 * An engine has no thread of its own. It advances when some thread calls
 * rlx_engine_step or rlx_generation_wait, and each step serves the generations
 * of every thread. An engine is thread-safe, and must outlive its generations.
 * A generation belongs to one thread at a time. A forked child must create its
 * own engine.
 *
 * A structure with a `size` field is zero-initialised, and `size` set to its
 * sizeof. Later versions may append fields.
 */
#ifndef RLX_ENGINE_H
#define RLX_ENGINE_H

#include "rlx.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Whether steps also verify tokens that repeat a request's own text. A token is
 * kept only if it equals the sampled one. */
typedef enum rlx_speculation {
  /* Where the measured acceptance and the load make that faster. */
  RLX_SPECULATE_AUTO,
  RLX_SPECULATE_OFF,
  /* At every match. */
  RLX_SPECULATE_NGRAM
} rlx_speculation;

typedef struct rlx_engine_options {
  size_t size;
  /* The maximum sequence length. By default the trained context, as far as
   * memory allows. */
  int32_t length;
  /* How many generations run at once. By default as many as memory allows, up
   * to 512. */
  int32_t sequences;
  /* The KV cache size. By default a full length for each sequence, as far as
   * memory allows. */
  int64_t cache_tokens;
  /* These lower the two defaults. The cache still holds one full length. */
  int64_t max_cache_tokens;
  int32_t max_sequences;
  /* Compute every prompt whole. */
  int32_t no_prefix_cache;
  rlx_speculation speculate;
  /* As in rlx_context_options. */
  int32_t all_logits;
  void (*profile)(void *user, const rlx_dispatch *dispatch);
  void *user;
} rlx_engine_options;

typedef struct rlx_engine_statistics {
  size_t size;
  /* The engine's fixed sizes. A prompt and its continuation, but for the last
   * token, fit in `length`. */
  int32_t length;
  int32_t sequences;
  int64_t cache_tokens;
  /* The part of `cache_tokens` that running generations hold, and the part that
   * only the prefix cache holds. */
  int64_t used_cache_tokens;
  int64_t evictable_cache_tokens;
  int32_t running;
  int32_t waiting;
  /* Totals since the engine was created. */
  int64_t steps;
  int64_t preemptions;
  int64_t draft_tokens;
  int64_t accepted_draft_tokens;
  /* Its `last_error` is valid until this thread's next such call. */
  rlx_graph_gauge graphs;
} rlx_engine_statistics;

typedef struct rlx_engine rlx_engine;
rlx_error *rlx_engine_create(rlx_model *model,
                             const rlx_engine_options *options,
                             rlx_engine **engine);
/* Does not wait for a step. The caller sets `statistics->size`. */
void rlx_engine_get_statistics(rlx_engine *engine,
                               rlx_engine_statistics *statistics);
/* Runs one step. If no generation can advance, or another thread is running a
 * step, it waits up to `timeout` seconds for that to change, and may return
 * without a step. A failed step fails its generations; an error here means that
 * the engine cannot continue. */
rlx_error *rlx_engine_step(rlx_engine *engine, double timeout);
void rlx_engine_free(rlx_engine *engine);

/* A token with its bias or its log-probability. */
typedef struct rlx_token_score {
  int32_t token;
  float score;
} rlx_token_score;

/* Restricts which tokens a generation may sample. A step calls it while the
 * device computes the logits, on any thread, and may call other generations'
 * filters at the same time. It must not call the engine.
 */
typedef struct rlx_token_filter {
  /* `mask` has a zeroed bit for each token of the vocabulary. Sets bit t % 32
   * of word t / 32 if token t may be next, and returns 1. Returns 0 if every
   * token may. A mask with no bit set fails the generation. */
  int32_t (*fill_mask)(void *user, uint32_t *mask);
  /* Receives each generated token, in order, but for the last. */
  void (*accept)(void *user, int32_t token);
  /* Called once, on any thread, even if the request is rejected. May be NULL.
   */
  void (*free)(void *user);
  void *user;
} rlx_token_filter;

enum { RLX_MAX_TOP_LOGPROBS = 20 };

/* rlx_engine_submit copies everything but the filter. */
typedef struct rlx_request {
  size_t size;
  /* The prompt, of at least one token. */
  const int32_t *tokens;
  size_t token_count;
  /* By default, and at most, the rest of the engine's length. */
  int32_t max_tokens;
  /* Continue past the tokens for which rlx_is_stop_token holds. */
  int32_t ignore_stop_tokens;
  /* By default the artifact's. */
  const rlx_sampling *sampling;
  /* These change the logits before sampling, in this order. The repetition
   * penalty covers the prompt too, and is by default the artifact's. The other
   * two count only generated tokens. */
  const rlx_token_score *biases;
  size_t bias_count;
  float repetition_penalty;
  float frequency_penalty;
  float presence_penalty;
  rlx_token_filter filter;
  /* Report the log-probability of each generated token and of the
   * `top_logprobs` most probable ones, from the model's own logits. */
  int32_t logprobs;
  int32_t top_logprobs;
  /* The same for each prompt token but the first. The prompt is then computed
   * whole, whatever the prefix cache holds. */
  int32_t prompt_logprobs;
  /* Requests share cached prefixes only if this is equal. Up to 4,096 bytes
   * of any value. */
  rlx_string cache_namespace;
  /* Report the model's logits in each event, and give prompt tokens events as
   * `prompt_logprobs` does. */
  int32_t logits;
} rlx_request;

typedef struct rlx_generation rlx_generation;
/* Enqueues all `count` requests, or none. Does not wait for a step. */
rlx_error *rlx_engine_submit(rlx_engine *engine, const rlx_request *requests,
                             size_t count, rlx_generation **generations);

typedef enum rlx_event_kind {
  RLX_EVENT_TOKEN,
  /* The last event: `max_tokens` is reached. */
  RLX_EVENT_LAST_TOKEN,
  /* The last event: the token ends generation. */
  RLX_EVENT_STOP_TOKEN,
  /* For `prompt_logprobs`. These come first. */
  RLX_EVENT_PROMPT_TOKEN
} rlx_event_kind;

typedef struct rlx_event {
  rlx_event_kind kind;
  int32_t token;
  float logprob;
  /* Most probable first. */
  const rlx_token_score *top_logprobs;
  size_t top_logprob_count;
  /* Seconds from submission. */
  double time;
  /* If requested, the `vocabulary` logits that predict this token. */
  const float *logits;
} rlx_event;

/* Takes the events that are ready, without waiting for a step. They are valid
 * until the next call. A generation that has failed returns its error after its
 * last event. One with about 256 unread events is paused until they are read,
 * and other generations may take its memory. */
rlx_error *rlx_generation_read(rlx_generation *generation,
                               const rlx_event **events, size_t *count);
/* Runs steps until one of `count` generations of one engine has something to
 * read or has ended, or a step ends after `timeout` seconds. Errors are those
 * of rlx_engine_step. */
rlx_error *rlx_generation_wait(rlx_generation *const *generations, size_t count,
                               double timeout);
/* Prompt tokens that came from the prefix cache, and the seconds from
 * submission to its first step. Both are final once it has an event. */
int32_t rlx_generation_cached_tokens(const rlx_generation *generation);
double rlx_generation_queue_time(const rlx_generation *generation);
/* How many of its tokens are in the KV cache, for progress reports. */
int32_t rlx_generation_progress(const rlx_generation *generation);
/* Cancels it if it has not ended. Does not wait for a step. */
void rlx_generation_free(rlx_generation *generation);

#ifdef __cplusplus
}
#endif

#endif
