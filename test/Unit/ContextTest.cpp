#include "runtime/Sampling/RepetitionPenalty.h"
#include "test/Support/ErrorMatchers.h"
#include "test/Support/Fakes/RuntimeFixture.h"

#include <catch2/catch.hpp>
#include <random>

using namespace rlx;
using namespace rlx::test;
using Catch::Contains;

namespace {

int32_t feedSequence(Context &context, int32_t sequence,
                     const std::vector<int32_t> &tokens) {
  const Feed feed{sequence, tokens};
  int32_t sampledTokens = 0;
  context.feed({&feed, 1}, {&sampledTokens, 1});
  return sampledTokens;
}

/// Applies random valid operations to a context, and checks each result.
class RandomCaller {
public:
  RandomCaller(Device &device, unsigned seed)
      : random(seed),
        context(device, {.length = kLength,
                         .sequenceCount = kSequences,
                         .hasAllLogits = seed % 2 == 0,
                         .executor = {.hasGuardBytes = seed % 3 == 0}}) {
    for (int32_t sequence = 0; sequence < kSequences; ++sequence)
      changeSampling(sequence);
  }

  void performRandomAction() {
    const int32_t sequence = getRandomBelow(kSequences);
    if (int action = getRandomBelow(10); action == 0) {
      forkPrefix(sequence, sequence);
    } else if (action == 9) {
      forkPrefix(sequence, getRandomBelow(kSequences));
    } else if (action == 1) {
      changeSampling(sequence);
    } else if (action < 5) {
      feedRagged();
    } else {
      decode();
    }
  }

private:
  static constexpr int32_t kLength = 3000;
  static constexpr int32_t kSequences = 3;

  int32_t getRandomBelow(size_t end) { return random() % end; }
  int32_t getRemainingLength(int32_t sequence) const {
    return kLength - histories[sequence].size();
  }

  void forkPrefix(int32_t sequence, int32_t source) {
    const int32_t requestedLength =
        getRandomBelow(histories[source].size() + 1);
    const int32_t retainedLength =
        context.share(sequence, source, requestedLength);
    REQUIRE((retainedLength <= requestedLength &&
             retainedLength > requestedLength - step::kPageTokens));
    histories[sequence] = histories[source];
    histories[sequence].resize(retainedLength);
  }

  void changeSampling(int32_t sequence) {
    samplings[sequence] = {0.5F * getRandomBelow(3), getRandomBelow(20), 0.9F,
                           0, uint32_t(getRandomBelow(99))};
    context.setSampling(sequence, samplings[sequence]);
    penalties[sequence] = getRandomBelow(3) == 0 ? 1.5F : 1;
    context.setRepetitionPenalty(sequence, penalties[sequence]);
  }

  std::vector<int32_t> feedAndCheck(const std::vector<Feed> &feeds,
                                    int32_t upcomingStepCount) {
    std::vector<int32_t> sampledTokens(feeds.size());
    context.feed(feeds, sampledTokens, upcomingStepCount);
    for (size_t index = 0; const Feed &feed : feeds) {
      std::vector<int32_t> &history = histories[feed.sequence];
      std::vector<float> logits;
      for (const int32_t &token : feed.tokens) {
        history.push_back(token);
        if (feed.logits && (feed.logitsMode == LogitsMode::All ||
                            (feed.logitsMode == LogitsMode::Last &&
                             &token == &feed.tokens.back())))
          std::ranges::copy(getExpectedLogits(history),
                            std::back_inserter(logits));
      }
      REQUIRE(std::equal(logits.begin(), logits.end(), feed.logits));
      REQUIRE(context.getLength(feed.sequence) == std::ssize(history));
      if (feed.logitsMode != LogitsMode::None) {
        std::vector<float> penalized = getExpectedLogits(history);
        applyRepetitionPenalty(penalized, history, penalties[feed.sequence]);
        REQUIRE(sampledTokens[index] == sampleToken(penalized,
                                                    samplings[feed.sequence],
                                                    history.size() - 1));
      }
      ++index;
    }
    return sampledTokens;
  }

  void feedRagged() {
    std::array<std::vector<int32_t>, kSequences> tokens;
    std::array<std::vector<float>, kSequences> logits;
    std::vector<Feed> feeds;
    for (int32_t sequence = 0; sequence < kSequences; ++sequence) {
      const auto logitsMode = static_cast<LogitsMode>(getRandomBelow(3));
      const int32_t maxCount = std::array{
          2, 40, logitsMode == LogitsMode::All ? 150 : 2500}[getRandomBelow(3)];
      tokens[sequence].resize(
          std::min(getRemainingLength(sequence), getRandomBelow(maxCount)));
      for (int32_t &token : tokens[sequence])
        token = getRandomBelow(kOverrunToken);
      logits[sequence].resize(tokens[sequence].size() * kVocabularySize);
      if (!tokens[sequence].empty())
        feeds.push_back(
            {sequence, tokens[sequence], logitsMode,
             getRandomBelow(2) ? logits[sequence].data() : nullptr});
    }
    std::ranges::shuffle(feeds, random);
    feedAndCheck(feeds, getRandomBelow(4));
  }

  /// Overestimates the upcoming steps, and sometimes feeds back another token.
  void decode() {
    std::vector<int32_t> tokens(1 + getRandomBelow(kSequences));
    const int32_t first = getRandomBelow(kSequences);
    for (int32_t steps = getRandomBelow(20); steps > 0; --steps) {
      std::vector<Feed> feeds;
      for (size_t index = 0; index < tokens.size(); ++index) {
        const int32_t sequence = (first + index) % kSequences;
        if (getRemainingLength(sequence) == 0)
          return;
        if (getRandomBelow(20) == 0)
          tokens[index] = getRandomBelow(kOverrunToken);
        feeds.push_back({sequence, {&tokens[index], 1}});
      }
      tokens = feedAndCheck(feeds, steps - 1 + getRandomBelow(3));
    }
  }

  std::mt19937 random;
  Context context;
  std::array<std::vector<int32_t>, kSequences> histories;
  std::array<step::Sampling, kSequences> samplings;
  std::array<float, kSequences> penalties;
};

} // namespace

TEST_CASE("random feeds, truncations and run-ahead give the expected tokens") {
  const char *backend = GENERATE("cpu", "cuda");
  const unsigned seed = GENERATE(range(0, 6));
  CAPTURE(backend, seed);
  RuntimeFixture fixture;
  RandomCaller caller(fixture.load(backend), seed);
  for (int action = 0; action < 60; ++action)
    caller.performRandomAction();
}

TEST_CASE("running ahead stops at the end of the context") {
  RuntimeFixture fixture;
  Generator generator(fixture.load("cuda"),
                      {.length = 128, .executor = {.hasGuardBytes = true}});
  int32_t token = 1;
  for (int step = 0; step < 128; ++step) {
    const Feed feed{0, std::span(generator.history).last(1)};
    generator.context.feed({&feed, 1}, {&token, 1}, 1000);
    REQUIRE(token == getExpectedToken(generator.history, generator.sampling));
    generator.history.push_back(token);
  }
  CHECK(fixture.driver.getCallCount("cuGraphLaunch") == 128);
  CHECK_ERROR_CODE(generator.decode(1), ContextFull);
}

TEST_CASE("a rejected request changes no state") {
  RuntimeFixture fixture;
  Generator generator(fixture.load(GENERATE("cpu", "cuda")), {.length = 10});
  Context &context = generator.context;
  generator.decode(3);
  CHECK_THROWS_WITH(feedSequence(context, 0, {1, kVocabularySize}),
                    Contains("there is no token 97"));
  CHECK_THROWS_WITH(feedSequence(context, 0, {-1}), Contains("no token -1"));
  CHECK_THROWS_WITH(feedSequence(context, 0, {}),
                    Contains("at least one token"));
  CHECK_THROWS_WITH(feedSequence(context, 1, {1}), Contains("no sequence 1"));
  CHECK_THROWS_WITH(feedSequence(context, 0, std::vector(8, 1)),
                    Contains("11 tokens do not fit a context of 10"));
  CHECK_THROWS_WITH(context.truncate(0, 4), Contains("cannot keep 4"));
  generator.decode(7);
}

TEST_CASE("sequences share a cache smaller than their lengths") {
  RuntimeFixture fixture;
  Generator generator(
      fixture.load(GENERATE("cpu", "cuda")),
      {.length = 256, .sequenceCount = 2, .cacheTokenCount = 256});
  Context &context = generator.context;
  // This reserves every page ahead, which the other sequence must get back.
  const Feed feed{0, generator.history};
  int32_t sampledTokens = 0;
  context.feed({&feed, 1}, {&sampledTokens, 1}, 0);
  generator.history.push_back(sampledTokens);
  generator.decode(62);
  const Feed speculativeFeed{0, std::span(generator.history).last(1)};
  context.feed({&speculativeFeed, 1}, {&sampledTokens, 1}, 1000);
  generator.history.push_back(sampledTokens);

  const std::vector other(192, 5);
  CHECK(feedSequence(context, 1, other) ==
        getExpectedToken(other, generator.sampling));
  CHECK_ERROR_CODE(generator.decode(1), ContextFull);
  context.truncate(1, 0);
  generator.decode(100, true);
}

TEST_CASE("a shared prefix allocates its pages once, and outlives its source") {
  RuntimeFixture fixture;
  Context context(fixture.load(GENERATE("cpu", "cuda")),
                  {.length = 256, .sequenceCount = 2, .cacheTokenCount = 256});
  const step::Sampling sampling =
      getDefaultSampling(fixture.artifact.getModel());
  std::vector history(150, 5);
  feedSequence(context, 0, history);
  REQUIRE(context.share(1, 0, 140) == 128);
  history.resize(129);
  CHECK(feedSequence(context, 1, {5}) == getExpectedToken(history, sampling));
  CHECK(context.truncate(0, 130) == 130);
  CHECK(context.truncate(0, 100) == 64);
  feedSequence(context, 0, std::vector(64, 6));
  history.push_back(7);
  CHECK(feedSequence(context, 1, {7}) == getExpectedToken(history, sampling));
  CHECK(context.truncate(1, 100) == 100);
}

TEST_CASE("the default length is the trained one, as far as memory allows") {
  FakeModel model;
  model.metadata.trained_context = 1 << 20;
  RuntimeFixture fixture(model);
  Device &device = fixture.load("cuda");
  CHECK(Context(device, {}).getMaxLength() == 1 << 20);
  fixture.driver.memoryBytes = 1 << 20;
  const int32_t capacity = Context(device, {}).getMaxLength();
  CHECK((capacity > 1 << 17 && capacity < 1 << 18));
  const Context fitted(device,
                       {.sequenceCount = 4, .cacheTokenCount = kFittedCache});
  CHECK(fitted.getMaxLength() > capacity / 2);
  CHECK(fitted.getCacheTokenCount() >= fitted.getMaxLength());
  CHECK(Context(
            device,
            {.length = 64, .sequenceCount = 4, .cacheTokenCount = kFittedCache})
            .getCacheTokenCount() == 256);
  CHECK_THROWS_WITH(Context(device, {.length = 1 << 19}),
                    Contains("has 1.0 MiB free; use a smaller context"));
  CHECK_THROWS_WITH(Context(device, {.sequenceCount = 5000}),
                    Contains("1 to 4096 sequences"));
}

TEST_CASE("steps are split to the bounds of the plan's programs") {
  FakeModel model;
  model.compiled.targets[0].plan.programs[0]->bounds = {
      {fb::Symbol::Tokens, 24}};
  RuntimeFixture fixture(model);
  Generator generator(fixture.load("cpu"),
                      {.executor = {.hasGuardBytes = true}});
  CHECK(generator.context.getMaxStepTokenCount() == 24);
  const std::vector prompt(100, 7);
  CHECK(feedSequence(generator.context, 0, prompt) ==
        getExpectedToken(prompt, generator.sampling));
}

TEST_CASE("logits that are not finite fail this step and every later one") {
  RuntimeFixture fixture;
  Context context(fixture.load(GENERATE("cpu", "cuda")), {});
  CHECK_THROWS_WITH(feedSequence(context, 0, {1, kNanToken}),
                    Contains("not finite by position 1"));
  context.truncate(0, 0);
  CHECK_THROWS_WITH(feedSequence(context, 0, {1}), Contains("not finite"));
}

TEST_CASE("guard bytes catch a write past a buffer") {
  RuntimeFixture fixture;
  Context context(fixture.load(GENERATE("cpu", "cuda")),
                  {.executor = {.hasGuardBytes = true}});
  CHECK_THROWS_WITH(feedSequence(context, 0, {kOverrunToken}),
                    Contains("wrote past") && Contains("hashes"));
}

TEST_CASE("a profile reports each dispatch and changes no token") {
  RuntimeFixture fixture;
  std::vector<std::string> labels;
  auto record = [&](const DispatchProfile &time) {
    CHECK(time.interval.end >= time.interval.start);
    CHECK(time.weightBytes == kVocabularySize * 4);
    labels.push_back(time.dispatch.label);
  };
  Generator(fixture.load("cpu"), {.executor = {.profile = record}}).decode(1);
  CHECK(labels == std::vector<std::string>{"store", "fold", "head"});
  Generator(fixture.load("cuda"), {.executor = {.profile = record}})
      .decode(5, true);
  CHECK(labels.size() == 3 + 5 * 4);
}
