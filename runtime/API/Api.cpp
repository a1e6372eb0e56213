#include "rlx/rlx.h"

#include "rlx/chat.h"
#include "runtime/API/ArtifactTokenizer.h"
#include "runtime/API/Backends.h"
#include "runtime/API/Conversions.h"
#include "runtime/Chat/Conversation.h"
#include "runtime/Core/Runner.h"
#include "runtime/Format/Signature.h"
#include "runtime/ModelFiles/GgufVocabulary.h"
#include "runtime/Sampling/RepetitionPenalty.h"
#include "runtime/Sampling/Sampler.h"
#include "runtime/Support/Host.h"

#include <algorithm>

struct rlx_decoder {
  rlx::StreamDecoder stream;
  std::string text;
};

struct rlx_context {
  rlx::Context context;
  std::vector<rlx::Feed> feeds;
  rlx::GraphStatistics statistics;
  rlx::ProcessOwner owner;
};

struct rlx_runner {
  rlx::Runner runner;
  rlx::GraphStatistics statistics;
  rlx::ProcessOwner owner;
};

namespace {

using namespace rlx;

static_assert(int(LogLevel::Debug) == RLX_LOG_DEBUG &&
              int(LogLevel::Warning) == RLX_LOG_WARNING);

static_assert(kFittedCache == RLX_CACHE_FITTED);

constexpr int32_t kMaxThreadCount = 1024;

using api::fromC;
using api::toC;

rlx_target toC(const fb::TargetT &target) {
  return {toC(target.backend), toC(target.variant)};
}

std::vector<rlx_tensor>
toC(const std::vector<std::unique_ptr<fb::TensorT>> &tensors) {
  std::vector<rlx_tensor> result;
  result.reserve(tensors.size());
  for (const auto &tensor : tensors)
    result.push_back({toC(tensor->name), toC(tensor->type),
                      tensor->shape.data(), tensor->shape.size(),
                      *getTensorByteSize(*tensor)});
  return result;
}

const Tokenizer &getTokenizer(const rlx_artifact &artifact) {
  if (artifact.baked)
    artifact.baked->requireLanguageModel();
  if (!artifact.tokenizer)
    fail({.file = artifact.path, .hint = "give it token ids instead of text"},
         "it has no tokenizer");
  return *artifact.tokenizer;
}

LogitsMode fromC(rlx_want want) {
  switch (want) {
  case RLX_WANT_LAST:
    return LogitsMode::Last;
  case RLX_WANT_NONE:
    return LogitsMode::None;
  case RLX_WANT_ALL:
    return LogitsMode::All;
  }
  fail("a feed's `want` must be one of rlx_want");
}

std::string toPath(rlx_string path) {
  if (fromC(path).contains('\0'))
    fail("a path cannot hold a zero byte");
  return std::string(fromC(path));
}

std::unique_ptr<rlx_artifact> openBaked(const std::string &path) {
  auto result = std::make_unique<rlx_artifact>();
  const Artifact &file = result->baked.emplace(result->path = path);
  result->tokenizer = readTokenizer(file, result->tokenizerTables);
  for (const auto &target : file.getManifest().targets)
    result->targets.push_back(toC(*target));
  result->inputs = toC(file.getModel().inputs);
  result->params = toC(file.getModel().params);
  result->outputs = toC(file.getModel().outputs);
  step::Sampling sampling = getDefaultSampling(file.getModel());
  result->info = {
      toC(file.getModel().name),
      toC(file.getModel().architecture),
      file.getModel().vocabulary,
      file.getModel().trained_context,
      {sampling.temperature, sampling.topK, sampling.topP, sampling.minP, 0},
      result->tokenizer.has_value(),
      toC(result->tokenizer ? result->tokenizer->getChatTemplate() : ""),
      result->targets.data(),
      result->targets.size(),
      result->inputs.data(),
      result->inputs.size(),
      result->params.data(),
      result->params.size(),
      result->outputs.data(),
      result->outputs.size()};
  return result;
}

std::unique_ptr<rlx_artifact> openGguf(const std::string &path,
                                       std::string_view preTokenizer) {
  auto result = std::make_unique<rlx_artifact>();
  result->tokenizerTables =
      readGgufTokenizer(result->path = path, preTokenizer);
  const Tokenizer &tokenizer =
      result->tokenizer.emplace(result->tokenizerTables);
  result->info = {.vocabulary = tokenizer.size(),
                  .has_tokenizer = 1,
                  .chat_template = toC(tokenizer.getChatTemplate())};
  return result;
}

} // namespace

int32_t rlx_api_version() { return RLX_API_VERSION; }

rlx_status rlx_error_status(const rlx_error *error) {
  if (!error)
    return RLX_OK;
  return error->code == ErrorCode::DeviceUnavailable ? RLX_UNAVAILABLE
         : error->code == ErrorCode::ContextFull     ? RLX_CONTEXT_FULL
                                                     : RLX_FAILED;
}
rlx_string rlx_error_message(const rlx_error *error) {
  return toC(error ? error->what() : "");
}
rlx_code rlx_error_code(const rlx_error *error) {
  return static_cast<rlx_code>(error->code);
}
rlx_string rlx_error_file(const rlx_error *error) {
  return toC(error->file.native());
}
rlx_string rlx_error_cause(const rlx_error *error) {
  return toC(error->message);
}
rlx_string rlx_error_hint(const rlx_error *error) { return toC(error->hint); }
void rlx_error_free(rlx_error *error) { delete error; }

rlx_error *rlx_artifact_open(rlx_string path, rlx_artifact **artifact) {
  return catchExceptions(
      [&] { *artifact = openBaked(toPath(path)).release(); });
}
rlx_error *rlx_vocabulary_open(rlx_string path, rlx_string preTokenizer,
                               rlx_artifact **artifact) {
  return catchExceptions([&] {
    const std::string file = toPath(path);
    const bool isBaked = hasArtifactMagic(MappedFile(file));
    if (isBaked && preTokenizer.size > 0)
      fail({.file = file, .hint = "pass --pre-tokenizer to `rlxc bake`"},
           "its pre-tokenizer is baked in");
    *artifact =
        (isBaked ? openBaked(file) : openGguf(file, fromC(preTokenizer)))
            .release();
  });
}
const rlx_artifact_info *rlx_artifact_describe(const rlx_artifact *artifact) {
  return &artifact->info;
}
float rlx_artifact_repetition_penalty(const rlx_artifact *artifact) {
  return artifact->baked
             ? getDefaultRepetitionPenalty(artifact->baked->getModel())
             : 1;
}
void rlx_artifact_recommended_sampling(const rlx_artifact *artifact,
                                       rlx_sampling *sampling) {
  fb::RecommendationT recommended;
  if (artifact->baked && artifact->baked->getModel().sampling)
    recommended = *artifact->baked->getModel().sampling;
  *sampling = {artifact->info.sampling.temperature,
               recommended.top_k.value_or(0), recommended.top_p.value_or(1),
               recommended.min_p.value_or(0), 0};
}
void rlx_artifact_free(rlx_artifact *artifact) { delete artifact; }

rlx_error *rlx_tokenize(const rlx_artifact *artifact, rlx_string text,
                        uint32_t flags, int32_t *tokens, size_t capacity,
                        size_t *count) {
  return catchExceptions([&] {
    std::vector<int32_t> ids = getTokenizer(*artifact).encode(
        fromC(text),
        {.bos = !(flags & RLX_NO_BOS), .special = (flags & RLX_SPECIAL) != 0});
    std::copy_n(ids.begin(), std::min(capacity, ids.size()), tokens);
    *count = ids.size();
  });
}
rlx_error *rlx_tokenize_chat(const rlx_artifact *artifact,
                             rlx_string conversation, int32_t *tokens,
                             size_t capacity, size_t *count) {
  return catchExceptions([&] {
    std::vector<int32_t> ids = withErrorFile(artifact->path, [&] {
      return encodeConversation(getTokenizer(*artifact), fromC(conversation));
    });
    std::copy_n(ids.begin(), std::min(capacity, ids.size()), tokens);
    *count = ids.size();
  });
}
rlx_string rlx_token_bytes(const rlx_artifact *artifact, int32_t token) {
  return toC(artifact->tokenizer && token >= 0
                 ? artifact->tokenizer->getPiece(token)
                 : "");
}
int32_t rlx_is_stop_token(const rlx_artifact *artifact, int32_t token) {
  return artifact->tokenizer && artifact->tokenizer->isStop(token);
}

rlx_error *rlx_decoder_create(const rlx_artifact *artifact, uint32_t flags,
                              rlx_decoder **decoder) {
  return catchExceptions([&] {
    *decoder = new rlx_decoder{
        StreamDecoder(getTokenizer(*artifact), (flags & RLX_SPECIAL) != 0)};
  });
}
rlx_error *rlx_decoder_push(rlx_decoder *decoder, int32_t token,
                            rlx_string *text) {
  return catchExceptions(
      [&] { *text = toC(decoder->text = decoder->stream.push(token)); });
}
rlx_error *rlx_decoder_flush(rlx_decoder *decoder, rlx_string *text) {
  return catchExceptions(
      [&] { *text = toC(decoder->text = decoder->stream.flush()); });
}
void rlx_decoder_free(rlx_decoder *decoder) { delete decoder; }

rlx_error *rlx_model_load(const rlx_artifact *artifact,
                          const rlx_model_options *options, rlx_model **model) {
  return catchExceptions([&] {
    const rlx_model_options values = options ? *options : rlx_model_options{};
    if (values.threads < 0 || values.threads > kMaxThreadCount)
      fail({.hint = formatText("use 1 to {}", kMaxThreadCount)},
           "cannot use {} threads", values.threads);
    LoadOptions load{.variant = std::string(fromC(values.variant)),
                     .threadCount = values.threads ? values.threads
                                                   : getAllowedCoreCount(),
                     .useGraphs = !values.no_graphs};
    if (values.log)
      load.log = [values](LogLevel level, const std::string &message) {
        values.log(values.user, static_cast<rlx_log_level>(level),
                   toC(message));
      };
    auto result = std::make_unique<rlx_model>();
    result->artifact = artifact;
    result->device =
        loadDevice(artifact->file(),
                   values.device.size ? fromC(values.device) : "auto", load);
    result->name = result->device->getName();
    result->info = {toC(result->device->getTarget()), toC(result->name)};
    *model = result.release();
  });
}
const rlx_model_info *rlx_model_describe(const rlx_model *model) {
  return &model->info;
}
void rlx_model_free(rlx_model *model) { freeUnlessInherited(model); }

rlx_error *rlx_context_create(rlx_model *model,
                              const rlx_context_options *options,
                              rlx_context **context) {
  return catchExceptions([&] {
    const rlx_context_options values =
        options ? *options : rlx_context_options{};
    ContextOptions contextOptions{.length = values.length,
                                  .sequenceCount =
                                      values.sequences ? values.sequences : 1,
                                  .cacheTokenCount = values.cache_tokens,
                                  .hasAllLogits = values.all_logits != 0};
    contextOptions.executor = toExecutorOptions(values);
    *context = new rlx_context{Context(*model->device, contextOptions)};
  });
}
int32_t rlx_context_length(const rlx_context *context) {
  return context->context.getMaxLength();
}
int64_t rlx_context_cache_tokens(const rlx_context *context) {
  return context->context.getCacheTokenCount();
}
int32_t rlx_context_step_tokens(const rlx_context *context) {
  return context->context.getMaxStepTokenCount();
}
void rlx_context_free(rlx_context *context) { freeUnlessInherited(context); }

rlx_error *rlx_sequence_set_sampling(rlx_context *context, int32_t sequence,
                                     const rlx_sampling *sampling) {
  return catchExceptions(
      [&] { context->context.setSampling(sequence, toSampling(*sampling)); });
}
rlx_error *rlx_sequence_set_repetition_penalty(rlx_context *context,
                                               int32_t sequence,
                                               float penalty) {
  return catchExceptions(
      [&] { context->context.setRepetitionPenalty(sequence, penalty); });
}
rlx_error *rlx_sequence_length(const rlx_context *context, int32_t sequence,
                               int32_t *length) {
  return catchExceptions(
      [&] { *length = context->context.getLength(sequence); });
}
rlx_error *rlx_sequence_truncate(rlx_context *context, int32_t sequence,
                                 int32_t length, int32_t *retainedLength) {
  return catchExceptions([&] {
    if (!retainedLength && length != 0)
      fail("`kept` may be NULL only to empty a sequence");
    const int32_t newLength = context->context.truncate(sequence, length);
    if (retainedLength)
      *retainedLength = newLength;
  });
}
rlx_error *rlx_sequence_share(rlx_context *context, int32_t sequence,
                              int32_t source, int32_t length,
                              int32_t *retainedLength) {
  return catchExceptions([&] {
    *retainedLength = context->context.share(sequence, source, length);
  });
}

rlx_error *rlx_step(rlx_context *context, const rlx_feed *feeds, size_t count,
                    int32_t upcomingStepCount, int32_t *sampledTokens) {
  return catchExceptions([&] {
    context->feeds.clear();
    for (const rlx_feed &feed : std::span(feeds, count))
      context->feeds.push_back({feed.sequence,
                                {feed.tokens, feed.count},
                                fromC(feed.want),
                                feed.logits});
    context->context.feed(context->feeds, {sampledTokens, count},
                          upcomingStepCount);
  });
}

rlx_error *rlx_sample(const float *logits, size_t count,
                      const rlx_sampling *sampling, int32_t position,
                      int32_t *sampledTokens) {
  return catchExceptions([&] {
    if (count == 0 || count > INT32_MAX)
      fail("cannot sample from {} logits", count);
    const int32_t token =
        sampleToken({logits, count}, toSampling(*sampling), position);
    if (token == step::kNonFinite)
      fail({.hint = "mask a token with -1e30"}, "the logits are not finite");
    *sampledTokens = token;
  });
}

rlx_error *rlx_apply_repetition_penalty(float *logits, size_t count,
                                        const int32_t *tokens,
                                        size_t tokenCount, float penalty) {
  return catchExceptions([&] {
    applyRepetitionPenalty({logits, count}, {tokens, tokenCount}, penalty);
  });
}

rlx_error *rlx_context_graphs(rlx_context *context,
                              rlx_graph_gauge *statistics) {
  return catchExceptions([&] {
    *statistics = toGraphGauge(context->statistics =
                                   context->context.getGraphStatistics());
  });
}

rlx_error *rlx_runner_create(rlx_model *model,
                             const rlx_context_options *options,
                             rlx_runner **runner) {
  return catchExceptions([&] {
    *runner = new rlx_runner{
        Runner(*model->device,
               toExecutorOptions(options ? *options : rlx_context_options{}))};
  });
}
rlx_error *rlx_runner_set(rlx_runner *runner, const rlx_tensor *tensor,
                          const void *data) {
  return catchExceptions([&] {
    runner->runner.set({fromC(tensor->name),
                        fromC(tensor->type),
                        {tensor->shape, tensor->rank},
                        {static_cast<const std::byte *>(data), tensor->bytes}});
  });
}
rlx_error *rlx_runner_run(rlx_runner *runner) {
  return catchExceptions([&] { runner->runner.run(); });
}
rlx_error *rlx_runner_read(rlx_runner *runner, rlx_string name, void *data,
                           size_t bytes) {
  return catchExceptions([&] {
    runner->runner.read(fromC(name), {static_cast<std::byte *>(data), bytes});
  });
}
int64_t rlx_runner_times_prepared(const rlx_runner *runner) {
  return runner->runner.getPrepareCount();
}
rlx_error *rlx_runner_graphs(rlx_runner *runner, rlx_graph_gauge *statistics) {
  return catchExceptions([&] {
    *statistics =
        toGraphGauge(runner->statistics = runner->runner.getGraphStatistics());
  });
}
void rlx_runner_free(rlx_runner *runner) { freeUnlessInherited(runner); }
