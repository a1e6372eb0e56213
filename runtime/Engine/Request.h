#pragma once

#include "runtime/Core/Batch.h"
#include "runtime/Engine/NgramDrafter.h"
#include "runtime/KvCache/SequenceCache.h"

#include <memory>

namespace rlx {

/// Each output of a run needs its own entry in the ring of sampled tokens.
constexpr int32_t kMaxDraftCount = step::kSampledRingSize - 1;

/// One continuation to generate. `tokens` holds the prompt, and then each token
/// that is generated.
struct Request : SequenceData {
  /// It ends once `tokens` has this many.
  int32_t maxLength = 0;
  /// Whether a token ends it. May be null.
  std::function<bool(int32_t token)> isStopToken;
  /// Whether each prompt token but the first is reported, as generated ones
  /// are.
  bool reportsPrompt = false;
  std::string cacheNamespace;
  /// A guess at the tokens after `tokens`. The next step verifies as many as
  /// its budget allows, and clears this.
  std::vector<int32_t> draftTokens;
  /// Empty if it does not speculate.
  std::optional<NgramDrafter> drafter;

  // The scheduler writes the rest.

  /// Orders requests by arrival.
  int64_t id = 0;
  /// The first position whose output has not been reported.
  int32_t outputPosition = 0;
  /// How many of `tokens` are drafts, while a step verifies them.
  int32_t unverifiedCount = 0;
  /// How much of the prompt came from the prefix cache.
  int32_t cachedTokenCount = 0;
  /// Null unless it is running.
  std::unique_ptr<SequenceCache> cache;
  bool isPaused = false;
  bool hasEnded = false;
  /// Whether it must release its blocks and wait to be computed again.
  bool needsRestart = false;
  bool wasPreempted = false;
  /// Whether its logits were once not finite. That may come from another
  /// request's leftovers in a page, so it is computed again in zeroed pages.
  bool hadNonFiniteLogits = false;
};

/// A request's next token, or its failure.
struct Event {
  enum Kind : uint8_t { Token, LastToken, StopToken, PromptToken, NonFinite };

  std::shared_ptr<Request> request;
  Kind kind;
  /// The index among its step's outputs.
  int32_t output;
};

} // namespace rlx
