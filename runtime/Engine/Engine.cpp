#include "runtime/Engine/Engine.h"

#include "runtime/Sampling/RepetitionPenalty.h"
#include "runtime/Support/CurrentException.h"

#include <cmath>

namespace rlx {
namespace {

using fb::Symbol;

constexpr size_t kMaxUnreadCount = 256;
/// Each first page of a prefix stores it.
constexpr size_t kMaxNamespaceBytes = 4096;
/// Keeps a deadline from overflowing.
constexpr double kMaxTimeout = 1e6;

Generation &getGeneration(SequenceData &sequence) {
  return static_cast<Generation &>(sequence);
}

SchedulerConfig getSchedulerConfig(const Device &device,
                                   const EngineOptions &options,
                                   const EngineSizes &sizes) {
  return {sizes.slotCount,
          int32_t(sizes.limits[Symbol::Tokens]),
          int32_t(sizes.limits[Symbol::Outputs]),
          sizes.blockCounts,
          {device.getPlan().window, isRecurrent(device.getPlan())},
          device.getArtifact().getModel().long_rope_threshold,
          options.hasPrefixCache};
}

} // namespace

Engine::Engine(Device &device, EngineOptions engineOptions)
    : device(device), options(std::move(engineOptions)),
      sizes(computeEngineSizes(device, options)),
      vocabularySize(device.getArtifact().getModel().vocabulary),
      stepCosts(options.speculation == SpeculationMode::Auto
                    ? std::optional(estimateStepCost(device, sizes.limits))
                    : std::nullopt),
      runner(std::in_place, device, sizes.limits, options.executor,
             sizes.reservesPadding),
      scheduler(getSchedulerConfig(device, options, sizes)) {}

EngineStatistics Engine::getStatistics() const {
  const Lock lock(mutex);
  EngineStatistics result = statistics;
  result.waitingCount += unscheduledCount;
  return result;
}

void Engine::checkRequest(const Generation &generation) const {
  const LogitsProcessing &processing = generation.processing;
  if (generation.tokens.empty())
    fail("a prompt must have at least one token");
  checkTokens(device.getArtifact(), generation.tokens, 0, sizes.length);
  for (const auto &[token, bias] : processing.biases) {
    checkTokens(device.getArtifact(), {&token, 1}, 0, sizes.length);
    if (!std::isfinite(bias))
      fail("the bias of token {} must be finite, not {}", token, bias);
  }
  checkRepetitionPenalty(processing.repetitionPenalty);
  // Larger ones could overflow to infinity, and the logit become NaN.
  constexpr float kMaxPenalty = 1e20F;
  if (!(std::abs(processing.frequencyPenalty) <= kMaxPenalty &&
        std::abs(processing.presencePenalty) <= kMaxPenalty))
    fail("frequency_penalty={} and presence_penalty={} must be within ±{}",
         processing.frequencyPenalty, processing.presencePenalty, kMaxPenalty);
  if (const int32_t count = processing.topLogprobCount.value_or(0);
      count < 0 || count > step::kMaxTopLogprobCount)
    fail("top_logprobs={} must be from 0 to {}", count,
         step::kMaxTopLogprobCount);
  if (generation.cacheNamespace.size() > kMaxNamespaceBytes)
    fail("cache_namespace has {} bytes, and the maximum is {}",
         generation.cacheNamespace.size(), kMaxNamespaceBytes);
}

bool Engine::canSpeculate(const Generation &generation) const {
  // A filter and a device's token counts advance by one token in each step. The
  // host can apply penalties instead, where that stalls no step that runs
  // ahead.
  constexpr int32_t kStatefulFlags =
      step::Processing::kHasMask | step::Processing::kHasPenalties;
  const int32_t excludedFlags = device.getLimits().maxRunAheadStepCount > 0
                                    ? kStatefulFlags
                                    : step::Processing::kHasMask;
  // Logits and profiles are meant to show the decode path.
  return options.speculation != SpeculationMode::Off &&
         !generation.needsLogits && !options.executor.profile &&
         !(generation.processing.describe().flags & excludedFlags);
}

bool Engine::fillMask(Generation &generation, std::span<uint32_t> mask) const {
  // A step that ran ahead may still have its row.
  if (generation.hasEnded || !generation.fillFilterMask(mask))
    return false;
  mask.back() &= ~0U >> (mask.size() * 32 - vocabularySize);
  generation.hasEmptyMask = std::ranges::none_of(mask, std::identity());
  return !generation.hasEmptyMask;
}

void Engine::submit(std::span<const std::shared_ptr<Generation>> generations) {
  for (const std::shared_ptr<Generation> &generation : generations) {
    checkRequest(*generation);
    generation->promptLength = generation->tokens.size();
    generation->maxLength = std::min(generation->maxLength, sizes.length + 1);
    if (std::optional<int32_t> &count = generation->processing.topLogprobCount)
      count = std::min(*count, vocabularySize);
    if (generation->fillFilterMask)
      generation->processing.fillMask =
          std::bind_front(&Engine::fillMask, this, std::ref(*generation));
    if (canSpeculate(*generation))
      generation->drafter.emplace();
  }
  const Lock lock(mutex);
  changed.append_range(generations);
  unscheduledCount += generations.size();
  stateChanged.notify_all();
}

void Engine::cancel(const std::shared_ptr<Generation> &generation) {
  const Lock lock(mutex);
  generation->unread.clear();
  if (generation->isComplete)
    return;
  generation->isCancelled = true;
  changed.push_back(generation);
  stateChanged.notify_all();
}

std::vector<GeneratedToken>
Engine::read(const std::shared_ptr<Generation> &generation) {
  const Lock lock(mutex);
  if (generation->unread.empty() && generation->error)
    throwError(*generation->error, generation->error->message);
  if (std::exchange(generation->isBufferFull, false)) {
    changed.push_back(generation);
    stateChanged.notify_all();
  }
  return std::exchange(generation->unread, {});
}

void Engine::step(double timeout) { stepUntil(timeout, nullptr); }

void Engine::wait(std::span<Generation *const> generations, double timeout) {
  stepUntil(timeout, [&] {
    return std::ranges::any_of(generations, [](const Generation *generation) {
      return generation->isComplete || !generation->unread.empty();
    });
  });
}

/// Without `isDone`, it returns after one step.
void Engine::stepUntil(double timeout, const std::function<bool()> &isDone) {
  using Clock = std::chrono::steady_clock;
  const auto deadline =
      Clock::now() + std::chrono::duration<double>(
                         timeout > 0 ? std::min(timeout, kMaxTimeout) : 0);
  Lock lock(mutex);
  auto isFinished = [&] { return isDone && isDone(); };
  while (stateChanged.wait_until(lock, deadline, [&] {
    return isFinished() || (!isStepping && (hasWork || !changed.empty()));
  }) && !isFinished()) {
    runStep(lock);
    if (!isDone || Clock::now() >= deadline)
      return;
  }
}

void Engine::applyChanges() {
  for (const std::shared_ptr<Generation> &generation : changed) {
    if (generation->id == 0)
      scheduler.addRequest(generation);
    if (generation->isCancelled)
      scheduler.cancel(*generation);
    scheduler.setPaused(*generation, generation->isBufferFull);
  }
  statistics.waitingCount += std::exchange(unscheduledCount, 0);
}

void Engine::runStep(Lock &lock) {
  applyChanges();
  // Freeing a generation calls its filter, so that waits for the unlock.
  auto applied = std::exchange(changed, {});
  isStepping = true;
  lock.unlock();
  applied.clear();
  std::optional<Error> fatalError;
  try {
    advance();
  } catch (const std::exception &) {
    try {
      recover(describeCurrentException());
    } catch (const std::exception &) {
      fatalError = describeCurrentException();
    }
  }
  lock.lock();
  isStepping = false;
  hasWork = !inFlightSteps.empty() || scheduler.hasWork();
  stateChanged.notify_all();
  if (fatalError)
    throwError(*fatalError, fatalError->message);
}

void Engine::enqueue(BatchPlan plan) {
  InFlightStep &step = inFlightSteps.emplace_back(std::move(plan));
  const CacheUpdates &updates = step.plan.updates;
  for (const int32_t page : updates.clearedPages)
    runner->clearPage(Symbol::Pages, page);
  for (const int32_t page : updates.clearedWindowPages)
    runner->clearPage(Symbol::WindowPages, page);
  for (const auto &[slot, index, page, windowPage] : updates.pageEntries)
    runner->setPage(slot, index, page, windowPage);
  for (const int32_t slot : step.plan.assignedSlots)
    runner->invalidateSampling(slot);

  for (size_t output = 0; Run &run : step.plan.runs) {
    Generation &generation = getGeneration(*run.sequence);
    if (generation.queueTime == 0)
      generation.queueTime = generation.stopwatch.seconds();
    if (generation.needsLogits && run.outputCount > 0) {
      const auto rows = std::make_shared_for_overwrite<float[]>(
          size_t(run.outputCount) * vocabularySize);
      run.logits = rows.get();
      step.logits.resize(output);
      for (int64_t row = 0; row < run.outputCount; ++row)
        step.logits.emplace_back(rows, run.logits + row * vocabularySize);
    }
    output += run.outputCount;
  }
  if (inFlightSteps.size() == 1)
    runner->launch(step.plan.runs);
  else
    runner->launchNext(step.plan.runs);
}

void Engine::advance() {
  // Drafts wait until no step is in flight, so none may be added.
  const bool hasDrafts =
      proposeDrafts(scheduler.getGeneratingRequests(), stepCosts);
  if (inFlightSteps.empty())
    if (BatchPlan plan = scheduler.schedule(); !plan.runs.empty()) {
      device.checkUsable();
      if (!runner)
        runner.emplace(device, sizes.limits, options.executor,
                       sizes.reservesPadding);
      enqueue(std::move(plan));
    }
  if (inFlightSteps.empty())
    return publish({}, {}, {});
  while (!hasDrafts &&
         std::ssize(inFlightSteps) <= runner->getMaxRunAheadCount()) {
    std::optional<BatchPlan> next =
        scheduler.scheduleNext(inFlightSteps.back().plan);
    if (!next)
      break;
    enqueue(std::move(*next));
  }

  const InFlightStep step = std::move(inFlightSteps.front());
  inFlightSteps.pop_front();
  std::vector<SampledToken> outputs = runner->collect(step.plan.runs);
  device.checkUsable();
  for (const Run &run : step.plan.runs) {
    Generation &generation = getGeneration(*run.sequence);
    generation.progress = run.getEnd();
    if (!std::exchange(generation.hasEmptyMask, false))
      continue;
    scheduler.cancel(generation);
    failGeneration(generation,
                   {{},
                    formatText("the token filter allows no token at "
                               "position {}",
                               run.getEnd())});
  }
  const std::vector<Event> events = scheduler.update(step.plan, outputs);
  for (const Event &event : events)
    if (const Generation &generation = getGeneration(*event.request);
        event.kind == Event::Token && generation.onToken)
      generation.onToken(outputs[event.output].token);
  publish(events, outputs, step);
}

void Engine::publish(std::span<const Event> events,
                     std::span<SampledToken> outputs,
                     const InFlightStep &step) {
  const BlockPool &pages = scheduler.getPool(PrefixCache::Page);
  GraphStatistics graphs =
      runner ? runner->getGraphStatistics() : GraphStatistics();
  const Lock lock(mutex);
  statistics = {pages.getReferencedCount(),
                pages.getEvictableCount(),
                scheduler.getRunningCount(),
                scheduler.getWaitingCount(),
                statistics.stepCount + !step.plan.runs.empty(),
                scheduler.getCounters(),
                std::move(graphs)};
  for (const auto &[request, kind, output] : events) {
    Generation &generation = getGeneration(*request);
    generation.reportedCachedCount = generation.cachedTokenCount;
    generation.isComplete = generation.hasEnded;
    if (kind == Event::NonFinite) {
      generation.error = describeNonFiniteLogits(device.getArtifact(),
                                                 generation.progress - 1);
      continue;
    }
    generation.unread.push_back(
        {std::move(outputs[output]), kind, generation.stopwatch.seconds(),
         output < std::ssize(step.logits) ? step.logits[output] : nullptr});
    if (generation.unread.size() >= kMaxUnreadCount && !generation.hasEnded)
      scheduler.setPaused(generation, generation.isBufferFull = true);
  }
}

void Engine::failGeneration(Generation &generation, const Error &error) {
  const Lock lock(mutex);
  if (!std::exchange(generation.isComplete, true))
    generation.error = error;
}

/// Fails the running requests, and replaces the device's memory, whose contents
/// are now unknown. The waiting requests continue.
void Engine::recover(const Error &error) {
  runner.reset();
  inFlightSteps.clear();
  for (const std::shared_ptr<Request> &request : scheduler.abortRunning())
    failGeneration(getGeneration(*request), error);
  publish({}, {}, {});
  device.checkUsable();
  runner.emplace(device, sizes.limits, options.executor, sizes.reservesPadding);
}

} // namespace rlx
