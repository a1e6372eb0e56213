#include "runtime/Engine/Engine.h"

#include "test/Support/Fakes/RuntimeFixture.h"

#include <catch2/catch.hpp>
#include <future>

using namespace rlx;
using namespace rlx::test;
using Catch::Contains;

namespace {

using Tokens = std::vector<int32_t>;

constexpr step::Sampling kSampling{1, 0, 1, 0, 5};

std::shared_ptr<Generation> createGeneration(Tokens prompt, int32_t count) {
  auto generation = std::make_shared<Generation>();
  generation->maxLength = prompt.size() + count;
  generation->tokens = std::move(prompt);
  generation->processing.sampling = kSampling;
  return generation;
}

std::shared_ptr<Generation> submit(Engine &engine, Tokens prompt,
                                   int32_t count) {
  auto generation = createGeneration(std::move(prompt), count);
  engine.submit({&generation, 1});
  return generation;
}

Tokens readToEnd(Engine &engine,
                 const std::shared_ptr<Generation> &generation) {
  for (Tokens tokens;;) {
    engine.wait(std::array{generation.get()}, /*timeout=*/600);
    for (const GeneratedToken &token : engine.read(generation)) {
      tokens.push_back(token.token);
      if (token.kind == Event::LastToken)
        return tokens;
    }
  }
}

Tokens getExpectedTokens(Tokens history, int32_t count) {
  for (int32_t index = 0; index < count; ++index)
    history.push_back(getExpectedToken(history, kSampling));
  return {history.end() - count, history.end()};
}

} // namespace

TEST_CASE("threads share an engine whose cache is too small for all of them") {
  RuntimeFixture fixture;
  Engine engine(fixture.load(GENERATE("cpu", "cuda")),
                {.length = 256, .slotCount = 4, .cacheTokenCount = 320});
  auto generate = [&](int32_t index) {
    const Tokens prompt(10 + 9 * index, index % 2);
    engine.cancel(submit(engine, prompt, 99));
    return readToEnd(engine, submit(engine, prompt, 140)) ==
           getExpectedTokens(prompt, 140);
  };
  std::vector<std::future<bool>> results(6);
  for (int32_t index = 0; auto &result : results)
    result = std::async(std::launch::async, generate, index++);
  for (auto &result : results)
    CHECK(result.get());
}

TEST_CASE("logits that are not finite fail their request alone") {
  RuntimeFixture fixture;
  Engine engine(fixture.load(GENERATE("cpu", "cuda")),
                {.length = 256, .slotCount = 2});
  const auto healthy = submit(engine, {1, 2}, 20),
             faulty = submit(engine, {1, kNanToken}, 20);
  CHECK_THROWS_WITH(readToEnd(engine, faulty),
                    Contains("not finite by position 1"));
  CHECK(readToEnd(engine, healthy) == getExpectedTokens({1, 2}, 20));
}

TEST_CASE(
    "a failed step fails the running requests, and the waiting ones continue") {
  RuntimeFixture fixture;
  Engine engine(
      fixture.load(GENERATE("cpu", "cuda")),
      {.length = 64, .slotCount = 1, .executor = {.hasGuardBytes = true}});
  const auto faulty = submit(engine, {kOverrunToken}, 5),
             waiting = submit(engine, {3}, 5);
  CHECK_THROWS_WITH(readToEnd(engine, faulty), Contains("wrote past"));
  CHECK(readToEnd(engine, waiting) == getExpectedTokens({3}, 5));
}

TEST_CASE("an unread generation pauses, and yields its slot") {
  RuntimeFixture fixture;
  Engine engine(fixture.load(GENERATE("cpu", "cuda")),
                {.length = 1024, .slotCount = 1});
  const auto unread = submit(engine, {1}, 600);
  CHECK(readToEnd(engine, submit(engine, {2}, 5)) == getExpectedTokens({2}, 5));
  CHECK(unread->getProgress() < 260);
  CHECK(engine.getStatistics().counters.preemptionCount == 1);
  CHECK(readToEnd(engine, unread) == getExpectedTokens({1}, 600));
}

TEST_CASE("a request that ends wastes no step of the others") {
  RuntimeFixture fixture;
  Engine engine(
      fixture.load("cuda"),
      {.length = 256, .slotCount = 4, .speculation = SpeculationMode::Off});
  std::vector generations{createGeneration({1}, 50), createGeneration({2}, 50)};
  generations[1]->isStopToken = [count = 0](int32_t) mutable {
    return ++count == 9;
  };
  engine.submit(generations);
  CHECK(readToEnd(engine, generations[0]) == getExpectedTokens({1}, 50));
  CHECK(engine.read(generations[1]).size() == 9);
  CHECK(fixture.driver.getCallCount("cuGraphLaunch") == 50);
}

TEST_CASE("a filter that allows no token fails its request") {
  RuntimeFixture fixture;
  Engine engine(fixture.load(GENERATE("cpu", "cuda")), {.length = 64});
  auto generation = createGeneration({1}, 9);
  // The last mask has only bits past the vocabulary.
  int32_t allowedToken = 3;
  generation->fillFilterMask = [&](std::span<uint32_t> mask) {
    mask[allowedToken / 32] = 1U << allowedToken % 32;
    return true;
  };
  generation->onToken = [&](int32_t) { allowedToken = kVocabularySize; };
  engine.submit({&generation, 1});
  CHECK_THROWS_WITH(readToEnd(engine, generation),
                    Contains("allows no token at position 2"));
}

TEST_CASE("a batch with an invalid request is rejected whole") {
  RuntimeFixture fixture;
  Engine engine(fixture.load("cpu"), {.length = 64});
  const auto [prompt, message] = GENERATE(
      table<Tokens, const char *>({{Tokens(), "at least one token"},
                                   {Tokens{-1}, "no token -1"},
                                   {Tokens(65), "65 tokens do not fit"}}));
  CHECK_THROWS_WITH(engine.submit(std::vector{createGeneration({1}, 1),
                                              createGeneration(prompt, 1)}),
                    Contains(message));
  CHECK(engine.getStatistics().waitingCount == 0);
}

TEST_CASE("default sizes follow the device's memory") {
  RuntimeFixture fixture;
  const Device &device = fixture.load("cuda");
  const EngineSizes large = computeEngineSizes(device, {});
  CHECK(large.slotCount == 512);
  CHECK(large.blockCounts[PrefixCache::Page] * step::kPageTokens ==
        512 * kTrainedContext);
  CHECK(computeEngineSizes(device, {.maxSlotCount = 9}).slotCount == 9);

  fixture.driver.memoryBytes = 1 << 19;
  const EngineSizes small = computeEngineSizes(device, {});
  CHECK((small.slotCount > 16 && small.slotCount < 128));
  CHECK(small.length == kTrainedContext);
  const int64_t bytes =
      Executor::computeRequiredBytes(device.getPlan(), small.limits, {});
  CHECK((bytes > device.getFreeBytes() * 0.85 &&
         bytes < device.getFreeBytes() * 0.91));
  CHECK_THROWS_WITH(computeEngineSizes(device, {.cacheTokenCount = 1 << 20}),
                    Contains("free"));
}
