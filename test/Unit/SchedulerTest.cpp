#include "runtime/Engine/Scheduler.h"

#include <catch2/catch.hpp>
#include <deque>
#include <numeric>
#include <random>

using namespace rlx;
using step::kPageTokens;

namespace {

using Tokens = std::vector<int32_t>;

uint32_t extendHash(uint32_t hash, int32_t token) {
  return (hash ^ hash >> 15) * 0x2c1b3c6dU + token + 1;
}

/// The token that the simulated model samples after a history of this hash.
int32_t getNextToken(uint32_t hash) { return (hash >> 8) % 50; }

Tokens continueTokens(Tokens tokens, size_t length) {
  for (uint32_t hash = std::ranges::fold_left(tokens, 0U, extendHash);
       tokens.size() < length; hash = extendHash(hash, tokens.back()))
    tokens.push_back(getNextToken(hash));
  return tokens;
}

/// Executes plans with no model. Each position of a page and each state holds
/// the hash of a history, and every read is checked.
class SimulatedDevice {
public:
  explicit SimulatedDevice(const SchedulerConfig &config) : config(config) {}

  std::vector<SampledToken> execute(const BatchPlan &plan) {
    for (const auto &[slot, index, page, windowPage] : plan.updates.pageEntries)
      pageTable[{slot, index}] = {page, windowPage};
    std::vector<SampledToken> outputs;
    std::set<int32_t> writtenStates;
    int32_t tokenCount = 0;
    for (const Run &run : plan.runs) {
      REQUIRE((run.tokenCount > 1 || &run - plan.runs.data() == tokenCount));
      tokenCount += run.tokenCount;
      REQUIRE((!config.layers.isRecurrent ||
               writtenStates.insert(getState(run.state.destination)).second));
      executeRun(run, outputs);
    }
    // Runs are concurrent.
    for (const Run &run : plan.runs)
      REQUIRE((getState(run.state.source) == getState(run.state.destination) ||
               !writtenStates.contains(getState(run.state.source))));
    REQUIRE(tokenCount <= config.tokenBudget);
    REQUIRE(std::ssize(outputs) <= config.outputBudget);
    return outputs;
  }

private:
  static int32_t getState(int32_t version) {
    return version / step::kStatePeriod;
  }

  uint32_t &getEntry(PrefixCache::Kind kind, int32_t slot, int32_t position) {
    const int32_t page = pageTable.at({slot, position / kPageTokens})[kind];
    if (page >= config.blockCounts[kind])
      FAIL("page " << page << " is out of range");
    return pages[kind][page][position % kPageTokens];
  }

  void executeRun(const Run &run, std::vector<SampledToken> &outputs) {
    const auto [window, isRecurrent] = config.layers;
    // A step that runs ahead takes its token from the device.
    Tokens tokens = continueTokens(run.sequence->tokens, run.getEnd());
    uint32_t hash = 0;
    bool isIntact = true;
    for (int32_t position = 0; position < run.getEnd(); ++position) {
      if (isRecurrent && position == run.position && position > 0)
        isIntact &= states[getState(run.state.source)] ==
                    std::pair(run.state.source, hash);
      hash = extendHash(hash, tokens[position]);
      for (const auto kind : {PrefixCache::Page, PrefixCache::WindowPage}) {
        if (kind == PrefixCache::WindowPage &&
            (window == 0 || position <= run.position - window))
          continue;
        if (position >= run.position)
          getEntry(kind, run.slot, position) = hash;
        isIntact &= getEntry(kind, run.slot, position) == hash;
      }
      if (position >= run.getOutputPosition(0))
        outputs.push_back({getNextToken(hash)});
    }
    states[getState(run.state.destination)] = {run.state.destination, hash};
    REQUIRE(isIntact);
    REQUIRE((!isRecurrent ||
             (run.state.source != run.state.destination &&
              getState(run.state.destination) < config.blockCounts[2])));
  }

  const SchedulerConfig &config;
  std::map<std::pair<int32_t, int32_t>, std::array<int32_t, 2>> pageTable;
  std::array<std::map<int32_t, std::array<uint32_t, kPageTokens>>, 2> pages;
  /// The current version of each, and its hash.
  std::map<int32_t, std::pair<int32_t, uint32_t>> states;
};

/// Drives a scheduler as the engine does.
struct Simulation {
  explicit Simulation(const SchedulerConfig &config)
      : config(config), scheduler(config), device(this->config) {}

  std::shared_ptr<Request> submit(Tokens prompt, int32_t count,
                                  std::string cacheNamespace = "",
                                  bool reportsPrompt = false) {
    auto request = std::make_shared<Request>();
    request->promptLength = prompt.size();
    request->maxLength = request->promptLength + count;
    request->tokens = std::move(prompt);
    request->cacheNamespace = std::move(cacheNamespace);
    request->reportsPrompt = reportsPrompt;
    scheduler.addRequest(request);
    return request;
  }

  void launch(BatchPlan plan) {
    std::vector<SampledToken> outputs = device.execute(plan);
    inFlight.emplace_back(std::move(plan), std::move(outputs));
  }

  void step() {
    if (inFlight.empty())
      if (BatchPlan plan = scheduler.schedule(); !plan.runs.empty())
        launch(std::move(plan));
    if (inFlight.empty())
      return;
    if (isDecodeStep(inFlight.front().first.runs))
      while (std::optional<BatchPlan> next =
                 inFlight.size() <= runAheadCount
                     ? scheduler.scheduleNext(inFlight.back().first)
                     : std::nullopt)
        launch(std::move(*next));
    const auto &[plan, outputs] = inFlight.front();
    for (const Event &event : scheduler.update(plan, outputs))
      ++eventCounts[event.request->id];
    inFlight.pop_front();
    ++stepCount;
  }

  void drain() {
    for (int limit = 20000; scheduler.hasWork() || !inFlight.empty(); step())
      if (--limit == 0)
        FAIL("a request is starved");
  }

  std::shared_ptr<Request> complete(const Tokens &prompt, int32_t count = 1,
                                    const std::string &cacheNamespace = "") {
    auto request = submit(prompt, count, cacheNamespace);
    drain();
    return request;
  }

  const SchedulerConfig config;
  Scheduler scheduler;
  SimulatedDevice device;
  std::deque<std::pair<BatchPlan, std::vector<SampledToken>>> inFlight;
  size_t runAheadCount = 2;
  std::map<int64_t, int32_t> eventCounts;
  int stepCount = 0;
};

Tokens createTokens(size_t count, unsigned seed, Tokens tokens = {}) {
  for (std::minstd_rand random(seed + 1); count > 0; --count)
    tokens.push_back(random() % 50);
  return tokens;
}

LayerKinds generateLayers() {
  return GENERATE(LayerKinds{}, LayerKinds{100, false}, LayerKinds{0, true},
                  LayerKinds{9, true});
}

SchedulerConfig createLargeConfig(LayerKinds layers) {
  return {.slotCount = 16,
          .tokenBudget = 512,
          .outputBudget = 64,
          .blockCounts = {2000, 500, 100},
          .layers = layers};
}

/// Submits, cancels, pauses and drafts at random.
class RandomClient {
public:
  static constexpr int32_t kMaxLength = 10 * kPageTokens;

  RandomClient(LayerKinds layers, unsigned seed)
      : random(seed), simulation(createConfig(layers)) {
    simulation.runAheadCount = getRandomBelow(3);
  }

  void performRandomAction() {
    const int action = getRandomBelow(20);
    if (requests.empty() || action < 3)
      return submit();
    Request &request =
        *requests[requests.size() - 1 -
                  getRandomBelow(std::min<size_t>(requests.size(), 8))];
    if (action == 3 && !request.hasEnded) {
      cancelledIds.insert(request.id);
      simulation.scheduler.cancel(request);
    } else if (action == 4) {
      simulation.scheduler.setPaused(request, !request.isPaused);
    } else if (action < 10) {
      Tokens guess = continueTokens(request.tokens, request.tokens.size() + 5);
      guess.back() = guess[guess.size() - 1 - getRandomBelow(5)] +=
          getRandomBelow(2);
      request.draftTokens.assign(guess.end() - 5, guess.end());
    }
    for (int count = getRandomBelow(6); count > 0; --count)
      simulation.step();
  }

  void finish() {
    for (const auto &request : requests)
      simulation.scheduler.setPaused(*request, false);
    simulation.drain();
    for (const auto &request : requests) {
      const Tokens prompt(request->tokens.begin(),
                          request->tokens.begin() + request->promptLength);
      REQUIRE(request->tokens ==
              continueTokens(prompt, request->tokens.size()));
      if (cancelledIds.contains(request->id))
        continue;
      REQUIRE((std::ssize(request->tokens) == request->maxLength ||
               request->tokens.back() == kStopToken));
      REQUIRE(simulation.eventCounts[request->id] ==
              std::ssize(request->tokens) -
                  (request->reportsPrompt ? 1 : request->promptLength));
    }
    for (const auto kind :
         {PrefixCache::Page, PrefixCache::WindowPage, PrefixCache::State})
      REQUIRE(simulation.scheduler.getPool(kind).getReferencedCount() == 0);
  }

private:
  static constexpr int32_t kStopToken = 7;

  int32_t getRandomBelow(size_t end) { return random() % end; }

  /// Each pool is often as small as it may be.
  SchedulerConfig createConfig(LayerKinds layers) {
    const int32_t slotCount = 1 + getRandomBelow(6);
    auto getSpareCount = [&] { return getRandomBelow(2) * getRandomBelow(25); };
    return {.slotCount = slotCount,
            .tokenBudget = slotCount + getRandomBelow(200),
            .outputBudget = slotCount + getRandomBelow(30),
            .blockCounts = {kMaxLength / kPageTokens + getSpareCount(),
                            3 + getSpareCount(), slotCount + getSpareCount()},
            .layers = layers,
            .longRopeThreshold = getRandomBelow(2) * 150};
  }

  /// Most prompts start with part of an earlier request.
  void submit() {
    Tokens prompt;
    if (!requests.empty() && getRandomBelow(4) > 0) {
      const Request &earlier = *requests[getRandomBelow(requests.size())];
      prompt = earlier.tokens;
      if (getRandomBelow(2))
        prompt.resize(getRandomBelow(prompt.size()));
    }
    prompt = createTokens(1 + getRandomBelow(150), random(), prompt);
    prompt.resize(std::min<size_t>(prompt.size(), kMaxLength));
    const int32_t count =
        1 +
        getRandomBelow(std::min<size_t>(150, kMaxLength + 1 - prompt.size()));
    requests.push_back(
        simulation.submit(prompt, count, "", getRandomBelow(9) == 0));
    if (getRandomBelow(3) == 0)
      requests.back()->isStopToken = [](int32_t token) {
        return token == kStopToken;
      };
  }

  std::mt19937 random;
  Simulation simulation;
  std::vector<std::shared_ptr<Request>> requests;
  std::set<int64_t> cancelledIds;
};

} // namespace

TEST_CASE("random requests get the tokens of a fresh run, and leak no block") {
  const LayerKinds layers = generateLayers();
  const unsigned seed = GENERATE(range(0, 12));
  CAPTURE(layers.window, layers.isRecurrent, seed);
  RandomClient client(layers, seed);
  for (int action = 0; action < 120; ++action)
    client.performRandomAction();
  client.finish();
}

TEST_CASE("a short request is answered in the first step beside long prompts") {
  Simulation simulation(createLargeConfig(generateLayers()));
  const auto oldest = simulation.submit(createTokens(20000, 0), 1);
  simulation.submit(createTokens(5000, 1), 1);
  simulation.step();
  const auto request = simulation.submit(createTokens(10, 2), 1);
  simulation.step();
  CHECK(request->hasEnded);
  CHECK(oldest->cache->getLength() == simulation.config.tokenBudget);
}

TEST_CASE("a stream of short prompts does not starve a long one") {
  Simulation simulation(createLargeConfig({}));
  const auto request = simulation.submit(createTokens(2560, 0), 1);
  for (unsigned seed = 1; seed <= 10; ++seed) {
    simulation.submit(createTokens(600, seed), 1);
    simulation.step();
  }
  CHECK(request->hasEnded);
}

TEST_CASE("more conversations than slots keep their prefixes") {
  Simulation simulation(createLargeConfig(generateLayers()));
  const Tokens systemPrompt = createTokens(500, 0);
  std::vector<Tokens> histories;
  for (unsigned index = 0; index < 20; ++index) {
    const auto request =
        simulation.complete(createTokens(90, index + 1, systemPrompt), 70);
    // The second finds where they diverge.
    CHECK((index < 2 || request->cachedTokenCount == 448));
    histories.push_back(request->tokens);
  }
  for (Tokens &history : histories) {
    CHECK(simulation.complete(createTokens(9, 99, history))->cachedTokenCount ==
          640);
    // A template may drop the reply's reasoning.
    history.resize(585);
    CHECK(
        simulation.complete(createTokens(99, 98, history))->cachedTokenCount >=
        512);
  }
}

TEST_CASE("simultaneous requests compute their common prefix at most twice") {
  Simulation simulation(createLargeConfig(generateLayers()));
  std::vector<std::shared_ptr<Request>> requests;
  for (unsigned index = 0; index < 12; ++index)
    requests.push_back(simulation.submit(
        createTokens(100, index + 1, createTokens(1280, 0)), 2));
  simulation.drain();
  CHECK(std::ranges::fold_left(requests, 0, [](int sum, const auto &request) {
          return sum + request->cachedTokenCount;
        }) >= 10 * 1280);
}

TEST_CASE("only whole pages of the same namespace are reused") {
  Simulation simulation(createLargeConfig({}));
  const Tokens prompt = createTokens(100, 0);
  simulation.complete(prompt, 1, "first");
  CHECK(simulation.complete(prompt, 1, "second")->cachedTokenCount == 0);
  CHECK(simulation.complete(prompt, 1, "first")->cachedTokenCount == 64);
}

TEST_CASE("eviction takes the least recently used prefix, from its end") {
  SchedulerConfig config = createLargeConfig({});
  config.blockCounts[PrefixCache::Page] = 10;
  Simulation simulation(config);
  const Tokens first = createTokens(257, 0), second = createTokens(257, 1);
  for (const Tokens &prompt : {first, second, first, createTokens(129, 2)})
    simulation.complete(prompt);
  CHECK(simulation.complete(first)->cachedTokenCount == 256);
  CHECK(simulation.complete(second)->cachedTokenCount == 192);
}

TEST_CASE("a running recurrent sequence holds one state") {
  Simulation simulation(createLargeConfig({0, true}));
  for (unsigned index = 0; index < 16; ++index)
    simulation.submit(createTokens(20, index), 40);
  for (int step = 0; step < 30; ++step) {
    simulation.step();
    CHECK(
        simulation.scheduler.getPool(PrefixCache::State).getReferencedCount() ==
        16);
  }
}

TEST_CASE("a step accepts the drafts before the first wrong one") {
  Simulation simulation(createLargeConfig({}));
  simulation.runAheadCount = 0;
  const auto request = simulation.submit(createTokens(10, 0), 20);
  simulation.step();
  const Tokens expected = continueTokens(request->tokens, 15);
  request->draftTokens = {expected[11], expected[12], expected[13],
                          expected[14] + 1, 0};
  simulation.step();
  CHECK(request->tokens == expected);
}
