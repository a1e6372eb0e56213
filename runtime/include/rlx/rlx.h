/* Runs the artifacts that `rlxc bake` makes.
 *
 * An artifact is an open file; a model is an artifact loaded on a device; a
 * context holds sequences of a model. Each must outlive the objects created
 * from it. Artifacts and models are thread-safe. A context belongs to one
 * thread at a time. The library never prints or exits. Its only global state is
 * a SIGBUS handler, which turns the truncation of an open artifact into an
 * error and passes other faults to the previous handler.
 *
 * After `fork`, the child may free any inherited object. Other calls on
 * inherited models, contexts and runners work or return an error.
 *
 * A function that can fail returns an error for the caller to free, or NULL.
 * engine.h generates whole requests, batched; a context is the level below.
 * Options that are zero, or a NULL pointer to them, mean the defaults.
 */
#ifndef RLX_RLX_H
#define RLX_RLX_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Changes whenever a structure or a signature does. */
#define RLX_API_VERSION 1
int32_t rlx_api_version(void);

/* Bytes that need not be null-terminated. */
typedef struct rlx_string {
  const char *data;
  size_t size;
} rlx_string;

/* Errors */

typedef enum rlx_status {
  RLX_OK,
  /* Bad input or a failed run. */
  RLX_FAILED,
  /* This machine has no such device, or none that runs the artifact. */
  RLX_UNAVAILABLE,
  /* The tokens exceed their sequence or the KV cache. No state has changed. */
  RLX_CONTEXT_FULL
} rlx_status;

/* A finer classification than rlx_status. Later versions may add codes. */
typedef enum rlx_code {
  /* A file, an argument or a request is invalid or unsupported. */
  RLX_CODE_INVALID_INPUT,
  /* A system call or a device failed, whatever the input was. */
  RLX_CODE_SYSTEM_FAILURE,
  /* The job exceeds the available memory or another resource. */
  RLX_CODE_RESOURCE_EXHAUSTED,
  RLX_CODE_DEVICE_UNAVAILABLE,
  RLX_CODE_CONTEXT_FULL
} rlx_code;

typedef struct rlx_error rlx_error;
rlx_status rlx_error_status(const rlx_error *error);
/* "file: cause; hint", without the parts that are empty. */
rlx_string rlx_error_message(const rlx_error *error);
/* The fields of `error`, which must not be NULL. Valid as long as the error. */
rlx_code rlx_error_code(const rlx_error *error);
rlx_string rlx_error_file(const rlx_error *error);
rlx_string rlx_error_cause(const rlx_error *error);
rlx_string rlx_error_hint(const rlx_error *error);
void rlx_error_free(rlx_error *error);

/* Artifacts. Opening one executes none of its code. */

typedef struct rlx_sampling {
  /* 0 is greedy. */
  float temperature;
  /* A top_k of 0, a top_p of 1 and a min_p of 0 each keep every token. */
  int32_t top_k;
  float top_p;
  float min_p;
  uint64_t seed;
} rlx_sampling;

typedef struct rlx_target {
  rlx_string backend;
  rlx_string variant;
} rlx_target;

/* An input, a param or an output of a general graph, dense and row-major. */
typedef struct rlx_tensor {
  rlx_string name;
  /* "f32", "f16", "bf16", "i8" to "i64", "u8" to "u32", or "bool". */
  rlx_string type;
  const int64_t *shape;
  size_t rank;
  size_t bytes;
} rlx_tensor;

typedef struct rlx_artifact_info {
  rlx_string name;
  rlx_string architecture;
  int32_t vocabulary;
  int32_t trained_context;
  /* The publisher's recommended values, else the defaults, with seed 0. */
  rlx_sampling sampling;
  int32_t has_tokenizer;
  /* Jinja source. Empty if the model has none. */
  rlx_string chat_template;
  const rlx_target *targets;
  size_t target_count;
  /* Of a general graph, whose vocabulary is 0. */
  const rlx_tensor *inputs;
  size_t input_count;
  const rlx_tensor *params;
  size_t param_count;
  const rlx_tensor *outputs;
  size_t output_count;
} rlx_artifact_info;

typedef struct rlx_artifact rlx_artifact;
rlx_error *rlx_artifact_open(rlx_string path, rlx_artifact **artifact);
/* Also opens a GGUF, which need hold only a vocabulary and then serves only for
 * text. A `pre_tokenizer` that is not empty overrides that of a GGUF. */
rlx_error *rlx_vocabulary_open(rlx_string path, rlx_string pre_tokenizer,
                               rlx_artifact **artifact);
/* Valid as long as the artifact. */
const rlx_artifact_info *rlx_artifact_describe(const rlx_artifact *artifact);
/* The publisher's recommended repetition penalty, else 1. */
float rlx_artifact_repetition_penalty(const rlx_artifact *artifact);
/* The `sampling` of rlx_artifact_info, except that each filter that the
 * publisher does not name keeps every token. */
void rlx_artifact_recommended_sampling(const rlx_artifact *artifact,
                                       rlx_sampling *sampling);
void rlx_artifact_free(rlx_artifact *artifact);

/* Text */

enum {
  /* Add no BOS, even if the vocabulary asks for one. */
  RLX_NO_BOS = 1,
  /* Turn the text of control tokens into those tokens, and back. */
  RLX_SPECIAL = 2
};

/* Sets `count` to the number of tokens, and writes the first `capacity`. */
rlx_error *rlx_tokenize(const rlx_artifact *artifact, rlx_string text,
                        uint32_t flags, int32_t *tokens, size_t capacity,
                        size_t *count);
/* The bytes of `token`, which may be part of a character. Empty if there is no
 * such token. Valid as long as the artifact. */
rlx_string rlx_token_bytes(const rlx_artifact *artifact, int32_t token);
/* Whether `token` ends generation. */
int32_t rlx_is_stop_token(const rlx_artifact *artifact, int32_t token);

/* Turns a stream of tokens into valid UTF-8. It belongs to one thread at a
 * time, and `text` is valid until its next call. */
typedef struct rlx_decoder rlx_decoder;
rlx_error *rlx_decoder_create(const rlx_artifact *artifact, uint32_t flags,
                              rlx_decoder **decoder);
/* Buffers an incomplete UTF-8 character. */
rlx_error *rlx_decoder_push(rlx_decoder *decoder, int32_t token,
                            rlx_string *text);
/* Ends the stream. */
rlx_error *rlx_decoder_flush(rlx_decoder *decoder, rlx_string *text);
void rlx_decoder_free(rlx_decoder *decoder);

/* Models. Loading one runs the artifact's machine code. */

typedef enum rlx_log_level {
  RLX_LOG_DEBUG,
  RLX_LOG_INFO,
  RLX_LOG_WARNING
} rlx_log_level;

typedef struct rlx_model_options {
  /* "cpu", "cuda", "metal", or by default "auto": the fastest available. */
  rlx_string device;
  /* By default the best that the device runs. */
  rlx_string variant;
  /* By default the cores that the process may use. */
  int32_t threads;
  /* Launch kernels without CUDA graphs, and on Metal serially. */
  int32_t no_graphs;
  /* Called on the threads that use the model and its contexts. */
  void (*log)(void *user, rlx_log_level level, rlx_string message);
  void *user;
} rlx_model_options;

typedef struct rlx_model_info {
  rlx_target target;
  /* For display: "NVIDIA H100 80GB HBM3". */
  rlx_string device_name;
} rlx_model_info;

typedef struct rlx_model rlx_model;
rlx_error *rlx_model_load(const rlx_artifact *artifact,
                          const rlx_model_options *options, rlx_model **model);
/* Valid as long as the model. */
const rlx_model_info *rlx_model_describe(const rlx_model *model);
void rlx_model_free(rlx_model *model);

/* Contexts */

/* One kernel launch of a profiled step. */
typedef struct rlx_dispatch {
  rlx_string program;
  rlx_string kernel;
  rlx_string label;
  /* The index in its program. A step skips dispatches that have no blocks. */
  int32_t index;
  /* In seconds. `start` is relative to the start of the step. */
  double start;
  double duration;
  /* The total size of the weights among its arguments. */
  int64_t weight_bytes;
  /* The block count along x, y and z, and the threads per block. */
  int32_t grid[3];
  int32_t threads;
  int32_t shared_bytes;
  /* An upper bound on the part of `weight_bytes` that this step reads. */
  int64_t used_bytes;
  /* The same for KV caches, recurrent states, params and lookup tables. */
  int64_t state_bytes;
} rlx_dispatch;

enum { RLX_CACHE_FITTED = -1 };

typedef struct rlx_context_options {
  /* The maximum sequence length. By default the trained context, as far as
   * memory allows. */
  int32_t length;
  /* The sequence count, by default 1. Sequences are numbered from 0. */
  int32_t sequences;
  /* The shared KV cache size. By default all fit at full length.
   * RLX_CACHE_FITTED takes as much of that as memory allows, and the default
   * length then only has to fit once. */
  int64_t cache_tokens;
  /* Allocates memory for the logits of a whole step. Without it, RLX_WANT_ALL
   * takes shorter steps. */
  int32_t all_logits;
  /* If set, kernels run one at a time and each is reported. */
  void (*profile)(void *user, const rlx_dispatch *dispatch);
  void *user;
} rlx_context_options;

typedef struct rlx_context rlx_context;
rlx_error *rlx_context_create(rlx_model *model,
                              const rlx_context_options *options,
                              rlx_context **context);
/* The maximum sequence length. */
int32_t rlx_context_length(const rlx_context *context);
/* The KV cache size. Each sequence occupies whole pages of 64 tokens. */
int64_t rlx_context_cache_tokens(const rlx_context *context);
/* The maximum token count of a step. A longer feed is split into steps. */
int32_t rlx_context_step_tokens(const rlx_context *context);
void rlx_context_free(rlx_context *context);

/* A sequence starts with the artifact's sampling. */
rlx_error *rlx_sequence_set_sampling(rlx_context *context, int32_t sequence,
                                     const rlx_sampling *sampling);
/* A sequence starts with rlx_artifact_repetition_penalty; 1 disables it. The
 * penalty covers every token of the sequence, the prompt included. It changes
 * the sampled token and not the logits that a feed returns. */
rlx_error *rlx_sequence_set_repetition_penalty(rlx_context *context,
                                               int32_t sequence, float penalty);
rlx_error *rlx_sequence_length(const rlx_context *context, int32_t sequence,
                               int32_t *length);
/* Keeps at most the first `length` tokens; 0 frees the sequence for another
 * use. Not every sequence can be truncated at every position, so `kept` says
 * how many remain, and the caller feeds the others again. It may be NULL for
 * length 0.
 */
rlx_error *rlx_sequence_truncate(rlx_context *context, int32_t sequence,
                                 int32_t length, int32_t *kept);
/* Empties `sequence` and starts it with at most the first `length` tokens of
 * another, with no computation. `kept` says how many it got, which may be 0.
 * Neither sees what happens to the other afterwards. */
rlx_error *rlx_sequence_share(rlx_context *context, int32_t sequence,
                              int32_t source, int32_t length, int32_t *kept);

/* Which of a feed's tokens want logits. */
typedef enum rlx_want { RLX_WANT_LAST, RLX_WANT_NONE, RLX_WANT_ALL } rlx_want;

typedef struct rlx_feed {
  int32_t sequence;
  const int32_t *tokens;
  size_t count;
  rlx_want want;
  /* NULL, or space for `vocabulary` floats for each token that wants logits. */
  float *logits;
} rlx_feed;

/* Appends tokens to sequences, any number to each: this is prefill and decode
 * alike. For each feed that wants logits, `drawn` gets the sampled token.
 *
 * `upcoming` is how many more times, at most, the caller expects to feed back
 * just the sampled tokens. A GPU then runs ahead instead of waiting for each
 * call. It never changes a result; a wrong guess wastes two steps.
 *
 * A rejected request changes nothing. Once a step has failed on the
 * device or given logits that are not finite, every later one fails too. */
rlx_error *rlx_step(rlx_context *context, const rlx_feed *feeds, size_t count,
                    int32_t upcoming, int32_t *drawn);

/* Samples as a step does, for a caller that changes the logits first. They
 * must be finite. `position` is that of the token that gave them, from 0. */
rlx_error *rlx_sample(const float *logits, size_t count,
                      const rlx_sampling *sampling, int32_t position,
                      int32_t *drawn);

/* Applies transformers' `repetition_penalty` to `count` logits, in place: the
 * logit of each distinct id in `tokens` is divided by `penalty` if positive and
 * multiplied by it otherwise. rlx_sample applies no penalty itself. */
rlx_error *rlx_apply_repetition_penalty(float *logits, size_t count,
                                        const int32_t *tokens,
                                        size_t token_count, float penalty);

/* How many of a context's repeated step shapes replay as CUDA graphs. */
typedef struct rlx_graph_gauge {
  int32_t live;
  int32_t failed;
  /* The subset of `failed` that is never retried. */
  int32_t gave_up;
  int32_t ineligible;
  int32_t total;
  int64_t captures;
  int64_t failures;
  /* Valid until the gauge is next read. */
  rlx_string last_error;
} rlx_graph_gauge;

rlx_error *rlx_context_graphs(rlx_context *context, rlx_graph_gauge *gauge);

/* Runners. One is to a general graph what a context is to a language model. */

typedef struct rlx_runner rlx_runner;
/* Of the options, only `profile` and `user` count. */
rlx_error *rlx_runner_create(rlx_model *model,
                             const rlx_context_options *options,
                             rlx_runner **runner);
/* Copies an input or a param, which must have the graph's type and shape. It
 * keeps that value until it is set again. */
rlx_error *rlx_runner_set(rlx_runner *runner, const rlx_tensor *tensor,
                          const void *data);
/* Starts a forward pass. Values that depend only on params are computed before
 * the first pass, and again after a param that they read has been set. */
rlx_error *rlx_runner_run(rlx_runner *runner);
/* Waits for the last forward pass, and copies one of its outputs. */
rlx_error *rlx_runner_read(rlx_runner *runner, rlx_string name, void *data,
                           size_t bytes);
/* How many times the values that depend only on params were computed. */
int64_t rlx_runner_times_prepared(const rlx_runner *runner);
rlx_error *rlx_runner_graphs(rlx_runner *runner, rlx_graph_gauge *gauge);
void rlx_runner_free(rlx_runner *runner);

#ifdef __cplusplus
}
#endif

#endif
