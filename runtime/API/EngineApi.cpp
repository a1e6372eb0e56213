#include "rlx/engine.h"

#include "runtime/API/Conversions.h"
#include "runtime/Engine/Engine.h"

#include <cstring>

struct rlx_engine {
  const rlx_artifact &artifact;
  rlx::Engine engine;
  rlx::ProcessOwner owner;
};

struct rlx_generation {
  rlx_engine &engine;
  std::shared_ptr<rlx::Generation> generation;
  /// What the last read returned.
  std::vector<rlx::GeneratedToken> tokens;
  std::vector<rlx_event> events;
};

namespace rlx {
namespace {

static_assert(int(Event::Token) == RLX_EVENT_TOKEN &&
              int(Event::LastToken) == RLX_EVENT_LAST_TOKEN &&
              int(Event::StopToken) == RLX_EVENT_STOP_TOKEN &&
              int(Event::PromptToken) == RLX_EVENT_PROMPT_TOKEN);
static_assert(step::kMaxTopLogprobCount == RLX_MAX_TOP_LOGPROBS &&
              sizeof(TokenScore) == sizeof(rlx_token_score));

Engine &getEngine(rlx_engine &handle) {
  // Another thread of the parent may have been in a step.
  if (handle.owner.isInherited())
    fail({.code = ErrorCode::SystemFailure,
          .hint = "create another after the fork"},
         "an engine cannot be used in a forked child");
  return handle.engine;
}

SpeculationMode toSpeculationMode(rlx_speculation mode) {
  static_assert(int(SpeculationMode::Off) == RLX_SPECULATE_OFF &&
                int(SpeculationMode::Ngram) == RLX_SPECULATE_NGRAM);
  if (unsigned(mode) > RLX_SPECULATE_NGRAM)
    fail("speculate={} must be one of rlx_speculation", int(mode));
  return static_cast<SpeculationMode>(mode);
}

/// Never null.
std::shared_ptr<const rlx_token_filter> adoptFilter(rlx_token_filter filter) {
  return {new rlx_token_filter(filter), [](const rlx_token_filter *owned) {
            if (owned->free)
              owned->free(owned->user);
            delete owned;
          }};
}

std::shared_ptr<Generation>
createGeneration(const rlx_artifact &artifact, const rlx_request &request,
                 const std::shared_ptr<const rlx_token_filter> &filter) {
  if (request.max_tokens < 0)
    fail("max_tokens={} must not be negative", request.max_tokens);
  auto generation = std::make_shared<Generation>();
  generation->tokens.assign_range(
      std::span(request.tokens, request.token_count));
  generation->maxLength = std::min<size_t>(
      INT32_MAX, request.token_count +
                     (request.max_tokens ? request.max_tokens : INT32_MAX));
  if (artifact.tokenizer && !request.ignore_stop_tokens)
    generation->isStopToken =
        std::bind_front(&Tokenizer::isStop, &*artifact.tokenizer);
  generation->reportsPrompt = request.prompt_logprobs || request.logits;
  generation->needsLogits = request.logits;
  generation->cacheNamespace = api::fromC(request.cache_namespace);

  LogitsProcessing &processing = generation->processing;
  processing.sampling =
      toSampling(request.sampling ? *request.sampling : artifact.info.sampling);
  for (const auto &[token, bias] :
       std::span(request.biases, request.bias_count))
    processing.biases.push_back({token, bias});
  processing.repetitionPenalty =
      request.repetition_penalty != 0
          ? request.repetition_penalty
          : rlx_artifact_repetition_penalty(&artifact);
  processing.frequencyPenalty = request.frequency_penalty;
  processing.presencePenalty = request.presence_penalty;
  if (request.logprobs || request.prompt_logprobs)
    processing.topLogprobCount = request.top_logprobs;

  if (filter->fill_mask)
    generation->fillFilterMask = [filter](std::span<uint32_t> mask) {
      return filter->fill_mask(filter->user, mask.data()) != 0;
    };
  if (filter->accept)
    generation->onToken = [filter](int32_t token) {
      filter->accept(filter->user, token);
    };
  return generation;
}

} // namespace
} // namespace rlx

rlx_error *rlx_engine_create(rlx_model *model,
                             const rlx_engine_options *options,
                             rlx_engine **engine) {
  return rlx::catchExceptions([&] {
    const rlx_engine_options values =
        options ? rlx::readSizedStruct(options) : rlx_engine_options{};
    *engine = new rlx_engine{
        *model->artifact,
        {*model->device,
         {.length = values.length,
          .slotCount = values.sequences,
          .cacheTokenCount = values.cache_tokens,
          .maxCacheTokenCount = values.max_cache_tokens,
          .maxSlotCount = values.max_sequences,
          .hasPrefixCache = !values.no_prefix_cache,
          .hasAllLogits = values.all_logits != 0,
          .speculation = rlx::toSpeculationMode(values.speculate),
          .executor = rlx::toExecutorOptions(
              {.profile = values.profile, .user = values.user})}}};
  });
}

void rlx_engine_get_statistics(rlx_engine *engine,
                               rlx_engine_statistics *statistics) {
  constexpr int64_t kPageTokens = rlx::step::kPageTokens;
  const rlx::EngineSizes &sizes = engine->engine.getSizes();
  const rlx::EngineStatistics current = engine->owner.isInherited()
                                            ? rlx::EngineStatistics()
                                            : engine->engine.getStatistics();
  rlx_engine_statistics result{statistics->size,
                               sizes.length,
                               sizes.slotCount,
                               sizes.blockCounts[rlx::PrefixCache::Page] *
                                   kPageTokens,
                               current.usedPageCount * kPageTokens,
                               current.evictablePageCount * kPageTokens,
                               current.runningCount,
                               current.waitingCount,
                               current.stepCount,
                               current.counters.preemptionCount,
                               current.counters.draftCount,
                               current.counters.acceptedDraftCount,
                               rlx::toGraphGauge(current.graphs)};
  thread_local std::string lastGraphError;
  result.graphs.last_error =
      rlx::api::toC(lastGraphError = current.graphs.lastError);
  std::memcpy(statistics, &result, std::min(result.size, sizeof result));
}

rlx_error *rlx_engine_step(rlx_engine *engine, double timeout) {
  return rlx::catchExceptions([&] { rlx::getEngine(*engine).step(timeout); });
}
void rlx_engine_free(rlx_engine *engine) { rlx::freeUnlessInherited(engine); }

rlx_error *rlx_engine_submit(rlx_engine *engine, const rlx_request *requests,
                             size_t count, rlx_generation **generations) {
  return rlx::catchExceptions([&] {
    // Every filter is adopted before any request can be rejected.
    std::vector<std::pair<rlx_request, std::shared_ptr<const rlx_token_filter>>>
        adopted;
    for (size_t index = 0; index < count; ++index) {
      const rlx_request request =
          rlx::readSizedStruct(reinterpret_cast<const rlx_request *>(
              reinterpret_cast<const char *>(requests) +
              index * requests->size));
      adopted.emplace_back(request, rlx::adoptFilter(request.filter));
    }
    std::vector<std::shared_ptr<rlx::Generation>> created;
    std::vector<std::unique_ptr<rlx_generation>> handles;
    for (const auto &[request, filter] : adopted) {
      created.push_back(
          rlx::createGeneration(engine->artifact, request, filter));
      handles.push_back(
          std::make_unique<rlx_generation>(*engine, created.back()));
    }
    rlx::getEngine(*engine).submit(created);
    for (std::unique_ptr<rlx_generation> &handle : handles)
      *generations++ = handle.release();
  });
}

rlx_error *rlx_generation_read(rlx_generation *generation,
                               const rlx_event **events, size_t *count) {
  *count = 0;
  return rlx::catchExceptions([&] {
    generation->tokens =
        rlx::getEngine(generation->engine).read(generation->generation);
    generation->events.clear();
    for (const rlx::GeneratedToken &token : generation->tokens)
      generation->events.push_back(
          {static_cast<rlx_event_kind>(token.kind), token.token, token.logprob,
           reinterpret_cast<const rlx_token_score *>(token.topLogprobs.data()),
           token.topLogprobs.size(), token.time, token.logits.get()});
    *events = generation->events.data();
    *count = generation->events.size();
  });
}

rlx_error *rlx_generation_wait(rlx_generation *const *generations, size_t count,
                               double timeout) {
  return rlx::catchExceptions([&] {
    std::vector<rlx::Generation *> awaited;
    for (const rlx_generation *handle : std::span(generations, count)) {
      if (&handle->engine != &generations[0]->engine)
        rlx::fail("the generations of one wait must belong to one engine");
      awaited.push_back(handle->generation.get());
    }
    if (count > 0)
      rlx::getEngine(generations[0]->engine).wait(awaited, timeout);
  });
}

int32_t rlx_generation_cached_tokens(const rlx_generation *generation) {
  return generation->generation->getCachedTokenCount();
}
double rlx_generation_queue_time(const rlx_generation *generation) {
  return generation->generation->getQueueTime();
}
int32_t rlx_generation_progress(const rlx_generation *generation) {
  return generation->generation->getProgress();
}

void rlx_generation_free(rlx_generation *generation) {
  if (!generation || generation->engine.owner.isInherited())
    return;
  generation->engine.engine.cancel(generation->generation);
  delete generation;
}
