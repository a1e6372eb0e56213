#include "tools/rlx/Session.h"

#include "rlx/chat.h"
#include "runtime/Support/Error.h"
#include "runtime/Support/Json.h"
#include "tools/rlx/Console.h"

#include <fmt/format.h>
#include <random>

namespace rlx::tool {

Session::Session(SessionOptions sessionOptions,
                 std::vector<std::filesystem::path> inputs,
                 std::vector<std::filesystem::path> outputs)
    : options(std::move(sessionOptions)),
      artifactHandle(openArtifact(options.artifact)) {
  inputs.insert(inputs.end(), {options.artifact, "/dev/stdin"});
  outputs.emplace_back(options.trace);
  checkOutputPaths(outputs, inputs);
  if (options.profile || !options.trace.empty())
    profile = std::make_unique<Profile>(options.trace);
}

std::vector<int32_t> Session::tokenize(std::string_view text,
                                       uint32_t flags) const {
  return collectTokens(rlx_tokenize, artifactHandle.get(), text, flags);
}

std::vector<int32_t>
Session::tokenize(const std::vector<Message> &messages) const {
  Json jsonMessages = Json::array();
  for (const auto &[role, content] : messages)
    jsonMessages.push_back({{"role", role}, {"content", content}});
  std::vector<int32_t> tokens =
      collectTokens(rlx_tokenize_chat, artifactHandle.get(),
                    toCompactJson({{"messages", jsonMessages}}));
  if (tokens.empty())
    fail({.file = path(), .hint = "use run --raw"},
         "its chat template gave no text");
  return tokens;
}

void Session::loadModel(rlx_context_options &requestedOptions) {
  loadModel();
  if (profile || options.checkRoutes) {
    requestedOptions.user = this;
    requestedOptions.profile = [](void *user, const rlx_dispatch *dispatch) {
      auto *session = static_cast<Session *>(user);
      if (session->profile)
        session->profile->record(*dispatch);
      if (session->routeChecker)
        session->routeChecker->record(*dispatch);
    };
  }
}

void Session::loadModel() {
  if (model)
    return;
  const rlx_model_options modelOptions{
      .device = toC(options.device),
      .variant = toC(options.variant),
      .threads = options.threads,
      .no_graphs = options.noGraphs,
      .log =
          [](void *stats, rlx_log_level level, rlx_string message) {
            if (level != RLX_LOG_DEBUG || *static_cast<bool *>(stats))
              (level == RLX_LOG_WARNING ? logWarning : logInfo)(fromC(message));
          },
      .user = &options.stats};
  model = createHandle(rlx_model_load, rlx_model_free, artifactHandle.get(),
                       &modelOptions);
  if (options.checkRoutes)
    routeChecker = std::make_unique<RouteChecker>(
        Json::parse(collectText(rlx_artifact_report, artifactHandle.get(),
                                RLX_RECEIPTS, 0))["receipts"],
        fmt::format("{}:{}", fromC(getModelInfo().target.backend),
                    fromC(getModelInfo().target.variant)));
}

void Session::logDevice() const {
  const int32_t length = context()  ? rlx_context_length(context())
                         : engine() ? getEngineStatistics().length
                                    : 0;
  logInfo(fmt::format(
      "running {}:{} on {}{}", fromC(getModelInfo().target.backend),
      fromC(getModelInfo().target.variant), fromC(getModelInfo().device_name),
      length ? fmt::format(", with a context of {}", length) : ""));
}

rlx_runner *Session::startRunner() {
  rlx_context_options requestedOptions{};
  loadModel(requestedOptions);
  runner = createHandle(rlx_runner_create, rlx_runner_free, model.get(),
                        &requestedOptions);
  return runner.get();
}

void Session::start(rlx_context_options requestedOptions) {
  Stopwatch watch;
  loadModel(requestedOptions);
  const double loadSeconds = watch.seconds();
  contextHandle = createHandle(rlx_context_create, rlx_context_free,
                               model.get(), &requestedOptions);
  logStart(loadSeconds, watch.seconds());
}

void Session::startEngine(rlx_engine_options requestedOptions) {
  Stopwatch watch;
  rlx_context_options profiling{};
  loadModel(profiling);
  const double loadSeconds = watch.seconds();
  requestedOptions.size = sizeof requestedOptions;
  requestedOptions.speculate = options.speculate == "off" ? RLX_SPECULATE_OFF
                               : options.speculate == "ngram"
                                   ? RLX_SPECULATE_NGRAM
                                   : RLX_SPECULATE_AUTO;
  requestedOptions.profile = profiling.profile;
  requestedOptions.user = profiling.user;
  engineHandle = createHandle(rlx_engine_create, rlx_engine_free, model.get(),
                              &requestedOptions);
  logStart(loadSeconds, watch.seconds());
}

rlx_engine_statistics
Session::probeEngine(rlx_engine_options requestedOptions) {
  loadModel();
  requestedOptions.size = sizeof requestedOptions;
  engineHandle = createHandle(rlx_engine_create, rlx_engine_free, model.get(),
                              &requestedOptions);
  const rlx_engine_statistics sizes = getEngineStatistics();
  engineHandle.reset();
  return sizes;
}

rlx_engine_statistics Session::getEngineStatistics() const {
  rlx_engine_statistics statistics{.size = sizeof statistics};
  rlx_engine_get_statistics(engine(), &statistics);
  return statistics;
}

void Session::logStart(double loadSeconds, double totalSeconds) const {
  logDevice();
  if (options.stats)
    logInfo(
        fmt::format("load: {:.3f} s for the model, {:.3f} s for the context",
                    loadSeconds, totalSeconds - loadSeconds));
}

rlx_sampling Session::resolveSampling(const SamplingOptions &overrides) const {
  const rlx_sampling &defaults = getInfo().sampling;
  return {overrides.temperature.value_or(defaults.temperature),
          overrides.topK.value_or(defaults.top_k),
          overrides.topP.value_or(defaults.top_p),
          overrides.minP.value_or(defaults.min_p),
          overrides.seed ? *overrides.seed : std::random_device()()};
}

void Session::setSampling(int32_t sequence,
                          const SamplingOptions &overrides) const {
  const rlx_sampling sampling = resolveSampling(overrides);
  check(rlx_sequence_set_sampling(context(), sequence, &sampling));
  if (overrides.repetitionPenalty)
    check(rlx_sequence_set_repetition_penalty(context(), sequence,
                                              *overrides.repetitionPenalty));
}

int32_t Session::feed(std::span<const int32_t> tokens, rlx_want want,
                      float *logits) const {
  const rlx_feed request{0, tokens.data(), tokens.size(), want, logits};
  int32_t token = 0;
  check(rlx_step(context(), &request, 1, /*upcoming=*/0, &token));
  return token;
}

void Session::finish() const {
  if (routeChecker)
    logInfo(fmt::format("all {} dispatches match their receipts",
                        routeChecker->finish(path())));
  if (profile)
    profile->report();
  rlx_graph_gauge statistics;
  if (engine()) {
    const rlx_engine_statistics totals = getEngineStatistics();
    statistics = totals.graphs;
    if (options.stats && totals.draft_tokens > 0)
      logInfo(fmt::format("speculation: {} of {} drafts accepted, in {} steps",
                          totals.accepted_draft_tokens, totals.draft_tokens,
                          totals.steps));
  } else {
    check(runner ? rlx_runner_graphs(runner.get(), &statistics)
                 : rlx_context_graphs(context(), &statistics));
  }
  if (statistics.total == 0 || (!options.stats && statistics.failed == 0))
    return;
  logInfo(fmt::format("graphs: {} live, {} failed ({} gave up), {} ineligible "
                      "of {}; {} captures, {} failures{}{}",
                      statistics.live, statistics.failed, statistics.gave_up,
                      statistics.ineligible, statistics.total,
                      statistics.captures, statistics.failures,
                      statistics.last_error.size ? "; last: " : "",
                      fromC(statistics.last_error)));
}

} // namespace rlx::tool
