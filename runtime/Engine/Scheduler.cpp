#include "runtime/Engine/Scheduler.h"

#include <algorithm>
#include <cassert>
#include <ranges>

namespace rlx {
namespace {

using step::kPageTokens;

/// How many tokens at a prompt's end a chat template may change in the next
/// turn.
constexpr int32_t kMaxRewrittenTokenCount = 16;

Request &getRequest(const Run &run) {
  return static_cast<Request &>(*run.sequence);
}

int32_t getPendingCount(const Request &request) {
  return std::ssize(request.tokens) - request.cache->getLength();
}

/// The tokens whose outputs are not needed.
std::span<const int32_t> getSkippableTokens(const Request &request) {
  return std::span(request.tokens).first(request.outputPosition);
}

/// The pages of each pool that `request` needs for its tokens and one more
/// page.
std::array<int32_t, 2> getReservation(const Request &request) {
  return request.cache->getMissingCounts(std::min<int32_t>(
      request.tokens.size() + kPageTokens, request.maxLength - 1));
}

} // namespace

Scheduler::Scheduler(const SchedulerConfig &config)
    : config(config), cache(std::make_unique<PrefixCache>(config.blockCounts)),
      freeSlots(std::from_range,
                std::views::iota(0, config.slotCount) | std::views::reverse) {
  assert(config.slotCount <= std::min(config.tokenBudget, config.outputBudget));
}

Scheduler::~Scheduler() {
  for (const auto &[_, request] : running)
    request->cache.reset();
}

void Scheduler::addRequest(std::shared_ptr<Request> request) {
  assert(request->maxLength > request->promptLength);
  request->id = ++lastId;
  request->outputPosition =
      request->reportsPrompt ? 0 : request->promptLength - 1;
  waiting.emplace(lastId, std::move(request));
  // With no free slot, the batch stays as it is until a request ends or pauses.
  isBatchStale |= !freeSlots.empty() || findPausedRequest();
}

void Scheduler::cancel(Request &request) {
  if (std::exchange(request.hasEnded, true))
    return;
  isBatchStale = true;
  waiting.erase(request.id);
}

void Scheduler::setPaused(Request &request, bool isPaused) {
  isBatchStale |= std::exchange(request.isPaused, isPaused) != isPaused;
}

bool Scheduler::needsLongRope(int32_t length) const {
  return config.longRopeThreshold > 0 && length > config.longRopeThreshold;
}

/// Moves `request` to `waiting`, unless it has ended.
void Scheduler::stopRunning(Request &request) {
  freeSlots.push_back(request.cache->getSlot());
  request.cache.reset();
  request.needsRestart = false;
  auto entry = running.extract(request.id);
  if (!request.hasEnded)
    waiting.insert(std::move(entry));
}

void Scheduler::preempt(Request &request) {
  ++counters.preemptionCount;
  request.wasPreempted = true;
  stopRunning(request);
}

void Scheduler::releaseRequests() {
  for (auto entry = running.begin(); entry != running.end();)
    if (Request &request = *entry++->second;
        request.hasEnded || request.needsRestart)
      stopRunning(request);
}

Request *Scheduler::findPausedRequest() const {
  for (const auto &[_, request] : running | std::views::reverse)
    if (request->isPaused)
      return request.get();
  return nullptr;
}

void Scheduler::skipCachedPrefix(Request &request) {
  const int32_t previousLength = request.cache->getLength();
  request.cache->skipCachedPrefix(getSkippableTokens(request));
  if (!request.wasPreempted &&
      std::ssize(request.tokens) == request.promptLength)
    request.cachedTokenCount += request.cache->getLength() - previousLength;
}

/// Leaves `request` in `waiting`. `reservedCounts` are the pages of each pool
/// that the running requests still need.
bool Scheduler::tryAdmit(const std::shared_ptr<Request> &request,
                         std::array<int32_t, 2> &reservedCounts) {
  request->usesLongRope = needsLongRope(request->tokens.size());
  SequenceCache::Options options{
      .slot = freeSlots.back(),
      .promptCheckpoint =
          std::max(request->promptLength - kMaxRewrittenTokenCount, 0) /
          kPageTokens * kPageTokens,
      .clearsPages = request->hadNonFiniteLogits};
  if (config.hasPrefixCache && !request->hadNonFiniteLogits)
    options.cacheNamespace =
        char(request->usesLongRope) + request->cacheNamespace;
  std::vector<CacheUpdates::PageEntry> &entries = nextPlan.updates.pageEntries;
  const size_t entryCount = entries.size();
  const int32_t cachedTokenCount = request->cachedTokenCount;
  request->cache = std::make_unique<SequenceCache>(
      *cache, config.layers, nextPlan.updates, std::move(options));
  skipCachedPrefix(*request);

  const std::array<int32_t, 2> counts = getReservation(*request);
  for (const auto kind : {PrefixCache::Page, PrefixCache::WindowPage})
    if (reservedCounts[kind] + counts[kind] >
            getPool(kind).getAvailableCount() &&
        !running.empty()) {
      request->cache.reset();
      request->cachedTokenCount = cachedTokenCount;
      entries.resize(entryCount);
      return false;
    }
  std::ranges::transform(reservedCounts, counts, reservedCounts.begin(),
                         std::plus());
  nextPlan.assignedSlots.push_back(freeSlots.back());
  freeSlots.pop_back();
  running.emplace(request->id, request);
  return true;
}

void Scheduler::admitRequests() {
  auto sumReservations = [&] {
    std::array<int32_t, 2> sums{};
    for (const auto &[_, request] : running)
      std::ranges::transform(sums, getReservation(*request), sums.begin(),
                             std::plus());
    return sums;
  };
  if (waiting.empty())
    return;
  std::array<int32_t, 2> reservedCounts = sumReservations();
  for (auto entry = waiting.begin(); entry != waiting.end();) {
    if (entry->second->isPaused) {
      ++entry;
    } else if (!freeSlots.empty() && tryAdmit(entry->second, reservedCounts)) {
      entry = waiting.erase(entry);
    } else if (Request *paused = findPausedRequest()) {
      preempt(*paused);
      reservedCounts = sumReservations();
    } else {
      break;
    }
  }
}

/// Returns how many of `tokenCount` tokens have blocks. If none has, it first
/// preempts requests that are paused, or newer and not yet in this step.
int32_t Scheduler::makeRunFit(Request &request, int32_t tokenCount) {
  // A state is unavailable only while other runs of this step hold two.
  if (!request.cache->hasState())
    return 0;
  while (request.cache->getMaxRunLength() == 0) {
    Request *victim = findPausedRequest();
    for (auto entry = running.rbegin(); !victim && entry->first > request.id;
         ++entry)
      if (!scheduledIds.contains(entry->first))
        victim = entry->second.get();
    if (!victim)
      return 0;
    preempt(*victim);
  }
  return std::min(tokenCount, request.cache->getMaxRunLength());
}

void Scheduler::appendRun(Request &request, int32_t tokenCount,
                          Budget &budget) {
  const int32_t position = request.cache->getLength();
  const int32_t outputCount =
      std::max(position + tokenCount - request.outputPosition, 0);
  nextPlan.runs.push_back(
      {&request, request.cache->getSlot(), position, tokenCount, outputCount,
       request.cache->beginRun(tokenCount, request.unverifiedCount > 0)});
  scheduledIds.insert(request.id);
  budget.tokenCount -= tokenCount;
  budget.outputCount -= outputCount;
}

void Scheduler::scheduleDecodes(Budget &budget) {
  // Drafts leave a token for each request, and half of the rest for prompts.
  int32_t draftBudget =
      (std::min(budget.tokenCount, budget.outputCount) - getRunningCount()) / 2;
  // A copy, since preemption changes `running`.
  for (const auto &entry :
       std::vector(std::from_range, running | std::views::values)) {
    Request &request = *entry;
    const std::vector<int32_t> drafts = std::exchange(request.draftTokens, {});
    if (!request.cache || request.isPaused || getPendingCount(request) != 1)
      continue;
    const int32_t length = request.tokens.size();
    int32_t draftCount =
        std::min({int32_t(drafts.size()), kMaxDraftCount, draftBudget,
                  request.maxLength - length - 1});
    if (!request.cache->hasState(/*isTentative=*/true) ||
        needsLongRope(length + draftCount) != request.usesLongRope)
      draftCount = 0;
    const int32_t tokenCount = makeRunFit(request, 1 + draftCount);
    if (tokenCount == 0)
      continue;
    request.unverifiedCount = tokenCount - 1;
    request.tokens.append_range(std::span(drafts).first(tokenCount - 1));
    draftBudget -= request.unverifiedCount;
    appendRun(request, tokenCount, budget);
  }
}

void Scheduler::schedulePrefills(Budget &budget) {
  std::vector<Request *> prompts;
  for (const auto &[id, request] : running)
    if (!request->isPaused && !scheduledIds.contains(id) &&
        getPendingCount(*request) > 1)
      prompts.push_back(request.get());
  if (prompts.empty())
    return;
  const Request *oldest = prompts.front();
  const int32_t oldestOutputCount =
      std::ssize(oldest->tokens) - oldest->outputPosition;
  Budget reserved{
      std::min(getPendingCount(*oldest), (budget.tokenCount + 1) / 2),
      std::min(oldestOutputCount, (budget.outputCount + 1) / 2)};
  std::ranges::stable_sort(prompts, {}, [](const Request *request) {
    return getPendingCount(*request);
  });

  // The next page of each prompt in this step.
  std::set<std::string> computedKeys;
  for (Request *request : prompts) {
    if (request == oldest)
      reserved = {};
    const int32_t tokenBudget = budget.tokenCount - reserved.tokenCount;
    if (!request->cache || tokenBudget == 0)
      continue;
    skipCachedPrefix(*request);
    // Rather than compute a page twice, wait until it is cached.
    const std::optional<std::string> key =
        request->cache->getNextKey(getSkippableTokens(*request));
    if (key && computedKeys.contains(*key))
      continue;
    const int32_t outputLimit = request->outputPosition -
                                request->cache->getLength() +
                                budget.outputCount - reserved.outputCount;
    int32_t tokenCount =
        std::min({getPendingCount(*request), tokenBudget, outputLimit});
    if (tokenCount > 0)
      tokenCount = makeRunFit(*request, tokenCount);
    if (tokenCount == 0)
      continue;
    appendRun(*request, tokenCount, budget);
    if (key)
      computedKeys.insert(*key);
  }
}

std::vector<Request *> Scheduler::getGeneratingRequests() const {
  std::vector<Request *> requests;
  for (const auto &[_, request] : running)
    if (!request->isPaused && !request->hasEnded &&
        std::ssize(request->tokens) > request->promptLength)
      requests.push_back(request.get());
  return requests;
}

BatchPlan Scheduler::takePlan() {
  ++inFlightCount;
  return std::exchange(nextPlan, {});
}

BatchPlan Scheduler::schedule() {
  assert(inFlightCount == 0);
  releaseRequests();
  admitRequests();
  Budget budget{config.tokenBudget, config.outputBudget};
  scheduledIds.clear();
  scheduleDecodes(budget);
  schedulePrefills(budget);
  isBatchStale = std::ranges::any_of(running, [&](const auto &entry) {
    return !entry.second->isPaused && !scheduledIds.contains(entry.first);
  });
  wasIdle = nextPlan.runs.empty();
  assert(!wasIdle || !isBatchStale);
  if (wasIdle)
    return {};
  std::ranges::stable_partition(
      nextPlan.runs, [](const Run &run) { return run.tokenCount == 1; });
  return takePlan();
}

std::optional<BatchPlan> Scheduler::scheduleNext(const BatchPlan &newest) {
  int32_t newPageCount = 0;
  for (const Run &run : newest.runs) {
    const Request &request = getRequest(run);
    // The successor feeds the token at `end`, and samples the one after it.
    const int32_t end = run.getEnd();
    if (isBatchStale || end + 2 > request.maxLength ||
        needsLongRope(end + 1) != request.usesLongRope ||
        !request.cache->hasState())
      return std::nullopt;
    newPageCount += end % kPageTokens == 0;
  }
  // Each run that starts a page may also start a state.
  for (const auto &[kind, isUsed] :
       {std::pair(PrefixCache::Page, true),
        std::pair(PrefixCache::WindowPage, config.layers.window > 0),
        std::pair(PrefixCache::State, config.layers.isRecurrent)})
    if (isUsed && newPageCount > getPool(kind).getAvailableCount())
      return std::nullopt;
  for (Run run : newest.runs) {
    ++run.position;
    run.state = getRequest(run).cache->beginRun(1);
    nextPlan.runs.push_back(run);
  }
  return takePlan();
}

Event::Kind Scheduler::acceptToken(Request &request, int32_t token) {
  if (++request.outputPosition < request.promptLength)
    return Event::PromptToken;
  request.tokens.push_back(token);
  request.needsRestart =
      needsLongRope(request.tokens.size()) != request.usesLongRope;
  const bool isStop = request.isStopToken && request.isStopToken(token);
  request.hasEnded = isStop || std::ssize(request.tokens) == request.maxLength;
  return isStop             ? Event::StopToken
         : request.hasEnded ? Event::LastToken
                            : Event::Token;
}

void Scheduler::updateRun(const Run &run, std::span<const SampledToken> outputs,
                          int32_t firstOutput, std::vector<Event> &events) {
  Request &request = getRequest(run);
  const std::shared_ptr<Request> &owner = running.at(request.id);
  const int32_t draftCount = std::exchange(request.unverifiedCount, 0);
  const std::vector drafts(request.tokens.end() - draftCount,
                           request.tokens.end());
  request.tokens.resize(request.tokens.size() - draftCount);

  int32_t acceptedCount = 0;
  for (int32_t index = 0;
       index < run.outputCount && !request.hasEnded && !request.needsRestart;
       ++index) {
    const int32_t token = outputs[firstOutput + index].token;
    if (token == step::kNonFinite) {
      request.cache->markCorrupt();
      request.needsRestart = request.wasPreempted = true;
      request.hasEnded = std::exchange(request.hadNonFiniteLogits, true);
      if (request.hasEnded)
        events.push_back({owner, Event::NonFinite, firstOutput + index});
      break;
    }
    events.push_back({owner, acceptToken(request, token), firstOutput + index});
    if (index < draftCount && token != drafts[index])
      break;
    acceptedCount += index < draftCount;
  }
  isBatchStale |= request.hasEnded || request.needsRestart;
  counters.draftCount += draftCount;
  counters.acceptedDraftCount += acceptedCount;
  if (acceptedCount < draftCount)
    request.cache->endPartialRun(run.state, 1 + acceptedCount, request.tokens);
  else
    request.cache->endRun(run.state, run.tokenCount, request.tokens);
}

std::vector<Event> Scheduler::update(const BatchPlan &plan,
                                     std::span<const SampledToken> outputs) {
  std::vector<Event> events;
  int32_t firstOutput = 0;
  for (const Run &run : plan.runs) {
    updateRun(run, outputs, firstOutput, events);
    firstOutput += run.outputCount;
  }
  if (--inFlightCount == 0 && isBatchStale)
    releaseRequests();
  return events;
}

std::vector<std::shared_ptr<Request>> Scheduler::abortRunning() {
  std::vector requests(std::from_range, running | std::views::values);
  for (const std::shared_ptr<Request> &request : requests)
    request->hasEnded = true;
  inFlightCount = 0;
  releaseRequests();
  cache = std::make_unique<PrefixCache>(config.blockCounts);
  nextPlan = {};
  isBatchStale = true;
  return requests;
}

} // namespace rlx
