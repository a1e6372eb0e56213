#include "runtime/Engine/Speculation.h"

#include <catch2/catch.hpp>
#include <numeric>
#include <random>

using namespace rlx;

namespace {

using Tokens = std::vector<int32_t>;

constexpr StepCostModel kCosts{.multiRowCost = 0.3F, .rowCost = 0.05F};

Request createRequest(Tokens prompt) {
  Request request;
  request.promptLength = prompt.size();
  request.tokens = std::move(prompt);
  request.drafter.emplace();
  return request;
}

Tokens getDrafts(Request &request, std::optional<StepCostModel> costs) {
  proposeDrafts(std::array{&request}, costs);
  return request.draftTokens;
}

/// A prompt that ends with its own first 30 tokens.
Request createCopyingRequest() {
  Tokens prompt(130);
  std::iota(prompt.begin(), prompt.begin() + 100, 0);
  std::iota(prompt.begin() + 100, prompt.end(), 0);
  return createRequest(prompt);
}

} // namespace

TEST_CASE("drafts continue the longest match") {
  Request request =
      createRequest({1, 2, 3, 4, 50, 51, 52, 9, 3, 4, 60, 1, 2, 3, 4});
  CHECK(getDrafts(request, {}) == Tokens{50, 51, 52, 9, 3, 4, 60});
  request = createRequest({9, 1, 2, 3, 1, 2});
  CHECK(getDrafts(request, {}) == Tokens{3, 1, 2, 3, 1, 2, 3});
  request = createRequest({1, 2, 3, 2});
  CHECK(getDrafts(request, {}).empty());
}

TEST_CASE("a match survives the growth of the table") {
  Request request = createCopyingRequest();
  for (int32_t token = 30; token < 3000; ++token) {
    REQUIRE(getDrafts(request, kCosts).at(0) == token % 100);
    request.tokens.push_back(token % 100);
  }
  CHECK(request.draftTokens.size() == kMaxDraftCount);
}

TEST_CASE("drafts that are mostly wrong stop") {
  Request request = createRequest({0});
  std::minstd_rand random(1);
  int draftingStepCount = 0;
  for (int step = 0; step < 2000; ++step) {
    draftingStepCount += !getDrafts(request, kCosts).empty();
    request.tokens.push_back(random() % 8);
  }
  CHECK(draftingStepCount < 60);
}

TEST_CASE("drafts get shorter as the load grows") {
  auto getDraftCount = [](size_t requestCount) {
    std::vector<Request> requests(requestCount);
    std::vector<Request *> pointers;
    for (Request &request : requests)
      pointers.push_back(&(request = createCopyingRequest()));
    proposeDrafts(pointers, kCosts);
    return requests.front().draftTokens.size();
  };
  CHECK(getDraftCount(1) > getDraftCount(16));
  CHECK(getDraftCount(16) > 0);
  CHECK(getDraftCount(256) == 0);
}
