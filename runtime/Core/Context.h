#pragma once

#include "runtime/Core/ContextSizes.h"
#include "runtime/Core/StepRunner.h"
#include "runtime/KvCache/PageTable.h"
#include "runtime/KvCache/RecurrentStateCheckpoints.h"

namespace rlx {

/// Which of a feed's tokens need logits.
enum class LogitsMode : uint8_t { None, Last, All };

/// Tokens to append to one sequence.
struct Feed {
  int32_t sequence = 0;
  std::span<const int32_t> tokens;
  LogitsMode logitsMode = LogitsMode::Last;
  /// Receives a row for each token that needs logits. May be null.
  float *logits = nullptr;
};

/// Sequences and their KV cache, under the direct control of a caller. Not
/// thread-safe.
class Context {
public:
  Context(Device &device, const ContextOptions &options);

  int32_t getMaxLength() const { return sizes.length; }
  int64_t getCacheTokenCount() const {
    return sizes.limits[fb::Symbol::Pages] * step::kPageTokens;
  }
  int32_t getMaxStepTokenCount() const {
    return sizes.limits[fb::Symbol::Tokens];
  }
  int32_t getLength(int32_t sequence) const;
  void setSampling(int32_t sequence, const step::Sampling &sampling);
  void setRepetitionPenalty(int32_t sequence, float penalty);
  /// Retains at most the first `length` tokens, and returns how many it
  /// retained.
  int32_t truncate(int32_t sequence, int32_t length);
  /// The same, but `sequence` gets the tokens of `source` instead of its own.
  int32_t share(int32_t sequence, int32_t source, int32_t length);

  /// Appends each feed to its sequence, in one or more steps, and writes to
  /// `sampledTokens` the next token of each feed that needs logits.
  ///
  /// `upcomingStepCount` bounds how many more times the caller expects to feed
  /// back the sampled tokens. The device may launch those steps early, and they
  /// are discarded if the caller does something else.
  ///
  /// A rejected request changes no state. After a step fails, all later ones
  /// do.
  void feed(std::span<const Feed> feeds, std::span<int32_t> sampledTokens,
            int32_t upcomingStepCount = 0);

  GraphStatistics getGraphStatistics() const {
    return runner.getGraphStatistics();
  }

private:
  /// Every token that was fed counts as the prompt.
  struct Sequence : SequenceData {
    /// How many of `tokens` are in the KV cache.
    int32_t length;
    RecurrentStateCheckpoints checkpoints;
  };

  void checkSequence(int32_t sequence) const;
  void checkPrefix(int32_t sequence, int32_t tokens) const;
  void checkFeeds(std::span<const Feed> feeds) const;
  LogitsProcessing &editProcessing(int32_t sequence);
  bool needsRopeSwitch(const Feed &feed) const;
  void switchRopeFactors(int32_t sequence);
  void ensureFreePages(std::span<const Feed> feeds);
  void writePageTable(int32_t sequence, size_t first);
  void growPages(int32_t sequence, int64_t tokens);
  std::vector<std::vector<Run>> splitIntoSteps(std::span<const Feed> feeds);
  void beginRuns(std::span<Run> runs);
  bool isInFlight(std::span<const Run> runs) const;
  bool launchNextStep();
  void runStep(std::vector<Run> runs, int32_t upcomingStepCount);
  void runFeeds(std::span<const Feed> feeds, int32_t upcomingStepCount);

  Device &device;
  const size_t vocabularySize;
  const ContextSizes sizes;
  StepRunner runner;
  const RecurrentStateCheckpoints::Config checkpointConfig;
  /// The distance between the versions of two state buffers.
  const int32_t versionStride;
  PageTable pages;
  std::vector<Sequence> sequences;
  /// By sequence.
  std::vector<int32_t> lastSampledTokens;
  /// The runs of the last step that was launched.
  std::vector<Run> newestRuns;
  std::optional<Error> stepError;
};

/// The artifact's recommended values, else the defaults, with seed 0.
step::Sampling getDefaultSampling(const fb::ModelT &model);
/// The recommended penalty, else 1.
float getDefaultRepetitionPenalty(const fb::ModelT &model);

} // namespace rlx
