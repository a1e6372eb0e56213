// The real executor, on a driver that fails on demand. Every token is checked.
#include "runtime/CUDA/GraphTracker.h"
#include "test/Support/Fakes/RuntimeFixture.h"

#include <catch2/catch.hpp>

using namespace rlx;
using namespace rlx::test;
using Catch::Contains;

namespace {

constexpr const char *kInstantiate = "cuGraphInstantiateWithFlags";

struct GraphFixture : RuntimeFixture {
  explicit GraphFixture(const LoadOptions &options = {})
      : generator(load("cuda", options)) {}

  GraphStatistics decodeAndGetStatistics(int steps,
                                         bool shouldRunAhead = false) {
    generator.decode(steps, shouldRunAhead);
    return generator.context.getGraphStatistics();
  }

  Generator generator;
};

/// `expectation` must hold with retries and fail without them. Otherwise it
/// does not test recovery.
void checkRecovery(const std::function<bool(GraphFixture &)> &expectation) {
  for (bool hasNoRetry : {false, true}) {
    LoadOptions options;
    if (hasNoRetry)
      options.maxGraphAttemptCount = 1;
    GraphFixture fixture(options);
    CAPTURE(hasNoRetry);
    CHECK(expectation(fixture) == !hasNoRetry);
  }
}

} // namespace

TEST_CASE("a graph recovers from a failure at any stage") {
  const char *stage =
      GENERATE(as<const char *>(), "cuStreamBeginCapture", "cuLaunchKernelEx",
               "cuStreamEndCapture", kInstantiate, "cuGraphLaunch");
  const bool shouldRunAhead = GENERATE(false, true);
  CAPTURE(stage, shouldRunAhead);
  checkRecovery([&](GraphFixture &fixture) {
    fixture.driver.failNext(stage);
    GraphStatistics statistics =
        fixture.decodeAndGetStatistics(20, shouldRunAhead);
    return statistics.liveCount == 1 && statistics.failedCount == 0 &&
           statistics.failureCount == 1 &&
           Contains("live again").match(fixture.log);
  });
}

TEST_CASE("retries wait 8, 32, 128 and 512 steps, and then stop") {
  checkRecovery([](GraphFixture &fixture) {
    fixture.driver.failNext(kInstantiate, 1000);
    std::vector<int> attemptSteps;
    for (int step = 0; step < 3000; ++step)
      if (fixture.decodeAndGetStatistics(1).failureCount >
          std::ssize(attemptSteps))
        attemptSteps.push_back(step);
    return attemptSteps == std::vector{0, 9, 42, 171, 684} &&
           fixture.decodeAndGetStatistics(0).abandonedCount == 1;
  });
}

TEST_CASE("the fifth attempt may still succeed") {
  checkRecovery([](GraphFixture &fixture) {
    fixture.driver.failNext(kInstantiate, 4);
    return fixture.decodeAndGetStatistics(700).liveCount == 1;
  });
}

TEST_CASE("a success resets the failure count") {
  checkRecovery([](GraphFixture &fixture) {
    for (int round = 0; round < 10; ++round) {
      fixture.driver.failNext("cuGraphLaunch");
      if (fixture.decodeAndGetStatistics(10).liveCount != 1)
        return false;
    }
    return fixture.decodeAndGetStatistics(0).captureCount == 10;
  });
}

TEST_CASE("a graph in backoff is failed but not abandoned") {
  checkRecovery([](GraphFixture &fixture) {
    fixture.driver.failNext(kInstantiate);
    GraphStatistics statistics = fixture.decodeAndGetStatistics(2);
    return statistics.failedCount == 1 && statistics.abandonedCount == 0 &&
           statistics.totalCount == 1;
  });
}

TEST_CASE("the statistics and the log keep the driver's error") {
  GraphFixture fixture;
  CHECK(fixture.decodeAndGetStatistics(0).totalCount == 0);
  fixture.driver.failNext(kInstantiate);
  CHECK(fixture.decodeAndGetStatistics(20).lastError ==
        "cuGraphInstantiateWithFlags: INJECTED");
  CHECK_THAT(fixture.log, Contains("INJECTED") && Contains("launch directly"));
}

TEST_CASE("disabled graphs are ineligible, not failed") {
  GraphFixture fixture({.useGraphs = false});
  GraphStatistics statistics = fixture.decodeAndGetStatistics(5, true);
  CHECK(statistics.ineligibleCount == 1);
  CHECK(statistics.failureCount == 0);
  CHECK(fixture.driver.getCallCount("cuStreamBeginCapture") == 0);
}

TEST_CASE("ineligible steps neither advance nor cancel the backoff") {
  cuda::GraphTracker tracker(5);
  REQUIRE(tracker.onEligibleStep());
  tracker.onFailure();
  for (int step = 0; step < 8; ++step) {
    tracker.onIneligibleStep("profiling");
    CHECK(tracker.getIneligibleReason() == "profiling");
    CHECK_FALSE(tracker.onEligibleStep());
  }
  CHECK(tracker.onEligibleStep());
}

TEST_CASE("many prompt shapes evict no decode graph") {
  GraphFixture fixture;
  fixture.decodeAndGetStatistics(1);
  for (size_t count = 2; count < 300; ++count) {
    const std::vector prompt(count, 1);
    const Feed feed{0, prompt, LogitsMode::None};
    int32_t sampledTokens = 0;
    fixture.generator.context.feed({&feed, 1}, {&sampledTokens, 1});
    fixture.generator.context.truncate(0, 1);
  }
  GraphStatistics statistics = fixture.decodeAndGetStatistics(1);
  CHECK(statistics.captureCount == 1);
  CHECK(statistics.liveCount == 1);
}
