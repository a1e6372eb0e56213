#include "runtime/KvCache/RecurrentStateCheckpoints.h"

#include <catch2/catch.hpp>
#include <random>

using namespace rlx;
using step::kPageTokens;
using step::kStatePeriod;

namespace {

/// Simulates a plan's accesses to a sequence's state and ring buffer, with
/// serial numbers as contents.
class Simulation {
public:
  static constexpr int32_t kWindow = 100, kStep = 92, kRingPages = 4;

  explicit Simulation(bool isRecurrent, bool hasRing)
      : config{isRecurrent, kWindow, hasRing ? kRingPages : 0},
        checkpoints(config) {}

  /// Then runs `discardedStepCount` more steps of one token, which are
  /// discarded.
  void feed(int32_t count, int32_t discardedStepCount) {
    run(count);
    const size_t retainedLength = hashes.size();
    while (discardedStepCount-- > 0)
      run(1);
    hashes.resize(retainedLength);
  }

  int32_t truncate(int32_t requestedLength) {
    const int32_t retainedLength =
        checkpoints.rewind(getLength(), requestedLength);
    REQUIRE(retainedLength <= requestedLength);
    hashes.resize(retainedLength);
    return retainedLength;
  }

  int32_t getLength() const { return static_cast<int32_t>(hashes.size()); }

private:
  int &getRingSlot(int32_t position) {
    return ring[position % (kRingPages * kPageTokens)];
  }

  void run(int32_t count) {
    const int32_t start = getLength();
    const auto [source, destination] =
        checkpoints.beginRun(start, start + count);
    REQUIRE(source != destination);
    if (config.isRecurrent && start > 0)
      REQUIRE(copies.at(source) == hashes.back());
    checkpoints.recordWrite(start + count);
    while (count-- > 0) {
      getRingSlot(getLength()) = ++serial;
      hashes.push_back(serial);
    }
    copies.at(destination) = serial;
    bool isIntact = true;
    for (int32_t position = std::max(start - kWindow + 1, 0);
         position < getLength(); ++position)
      isIntact &= getRingSlot(position) == hashes[position];
    REQUIRE((isIntact || config.ringPageCount == 0));
  }

  RecurrentStateCheckpoints::Config config;
  RecurrentStateCheckpoints checkpoints;
  /// One for each token, and never the same twice.
  std::vector<int> hashes;
  int serial = 0;
  std::array<int, step::kVersionsPerSequence> copies{};
  std::array<int, kRingPages * kPageTokens> ring{};
};

} // namespace

TEST_CASE("state and window stay valid after any truncation") {
  const bool isRecurrent = GENERATE(false, true);
  Simulation sequence(isRecurrent, GENERATE(false, true));
  std::mt19937 random(GENERATE(range(0, 3)));
  auto getRandomBelow = [&](int32_t end) -> int32_t { return random() % end; };
  for (int action = 0; action < 2000; ++action) {
    if (const int operation = getRandomBelow(10); operation == 0)
      sequence.truncate(std::max(
          sequence.getLength() - getRandomBelow(getRandomBelow(2) ? 9 : 300),
          0));
    else if (operation < 4)
      sequence.feed(1 + getRandomBelow(Simulation::kStep), 0);
    else
      sequence.feed(1, getRandomBelow(2) * (kStatePeriod - 1));
  }
}

TEST_CASE("truncation is limited by the window's ring buffer") {
  Simulation sequence(/*isRecurrent=*/false, /*hasRing=*/true);
  for (int step = 0; step < 10; ++step)
    sequence.feed(64, 0);
  CHECK(sequence.truncate(483) == 483);
  CHECK(sequence.truncate(482) == 0);
}
