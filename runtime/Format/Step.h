// The contract between a language model's plan and the runtime.
//
// A step is a ragged batch of tokens. Its sizes are the plan's symbols:
//   Tokens         tokens in the step
//   Outputs        tokens whose logits are requested
//   Runs           sequences in the step; the tokens of each are consecutive
//   Spans          the runs, split so that none exceeds kSpanTokens
//   DecodeRows     runs of one token; they come first in the step
//   Tiles          the other runs, split so that none exceeds Plan.tile_tokens
//   Sequences      sequence slots in the context
//   Pages          KV cache pages in the context
//   SequencePages  pages of the longest sequence that the context allows
//   WindowPages    pages of a sliding-window KV cache
//   States         recurrent states in the context
// The last five are fixed when a context is created.
#pragma once

#include <cstdint>
#include <string_view>

namespace rlx::step {

constexpr int kPageTokens = 64;
constexpr int kSpanTokens = 16;

// Inputs, all i32. A plan names only those that it reads.
constexpr std::string_view kTokens = "tokens";          // [Tokens]
constexpr std::string_view kPositions = "positions";    // [Tokens]
constexpr std::string_view kSequences = "sequences";    // [Tokens], slots
constexpr std::string_view kOutputRows = "output_rows"; // [Outputs], ascending
constexpr std::string_view kSpans = "spans"; // [Spans, 2]: first token, count
constexpr std::string_view kSpanRuns = "span_runs"; // [Spans], each one's run
/// [Tiles, 2]: first token, count. Later positions, which attend to more keys,
/// come first.
constexpr std::string_view kTiles = "tiles";
/// [Sequences, SequencePages]. Every entry is a valid page, unused ones too.
constexpr std::string_view kPageTable = "page_table";
/// The same for caches with a window, where a sequence's pages may repeat.
constexpr std::string_view kWindowTable = "window_table";
/// [Runs, 3]: first token, count, first span.
constexpr std::string_view kRuns = "runs";
/// [Sequences, kStatePeriod, 2]. For a run that starts at position p, entry
/// [sequence, p % kStatePeriod] has the version of a recurrent state to read,
/// unless p is 0, and another to write. Version v belongs to state
/// v / kStatePeriod. Writing it destroys that state's other versions, though
/// the run may read one of them.
constexpr std::string_view kStateVersions = "state_versions";
constexpr int kStatePeriod = 3;
/// The same in plans without the symbol States, which have
/// kVersionsPerSequence versions for each sequence. Its entries are relative to
/// the sequence's first.
constexpr std::string_view kStateTable = "state_table";
constexpr int kVersionsPerSequence = 4;
/// [Tokens]: 1 if the token's sequence uses LongRoPE's long factors, else 0. A
/// sequence of more than `Model.long_rope_threshold` tokens uses them at every
/// position, so the runtime recomputes one whose length crosses that threshold.
constexpr std::string_view kLongRope = "long_rope";
constexpr std::string_view kSampling = "sampling"; // [Outputs] of Sampling
/// [Outputs] of Processing.
constexpr std::string_view kProcessing = "processing";

// State that the runtime writes for a plan that reads `processing`.
/// i32 [Sequences, vocabulary]: kGeneratedCount for each time that the token
/// was generated, plus 1 if it is in the prompt. With kHasPenalties, the plan
/// counts the token that it samples.
constexpr std::string_view kTokenCounts = "token_counts";
constexpr int32_t kGeneratedCount = 2;
/// f32 [Sequences, vocabulary]
constexpr std::string_view kLogitBiases = "logit_biases";
/// i32 [Outputs, ceil(vocabulary / 32)]: a set bit allows its token. It may be
/// written while the dispatches before its first reader run.
constexpr std::string_view kTokenMasks = "token_masks";

// Outputs.
constexpr std::string_view kLogits = "logits"; // f32 [Outputs, vocabulary]
/// i32 [Sequences, kSampledRingSize], in memory that the host can poll. Only a
/// plan that samples has it; otherwise the runtime samples from the logits.
///
/// For each output such a plan writes the sampled token, or kNonFinite, at
/// [sequence, position % kSampledRingSize]. It also puts the token (0 for
/// kNonFinite) into that row of `tokens` and adds one to its `positions`, so a
/// decode step can be run again with no upload.
constexpr std::string_view kSampled = "sampled";
constexpr int kSampledRingSize = 8;
constexpr int32_t kNonFinite = -1;
/// [Outputs, kStatePeriod] of Logprobs, in memory that the host can poll. An
/// output with kHasLogprobs writes at [output, position % kStatePeriod].
constexpr std::string_view kLogprobs = "logprobs";
constexpr int kMaxTopLogprobCount = 20;

struct TokenScore {
  int32_t token;
  float score;
};

/// Log-probabilities under the model's own logits. If the first token is
/// kNonFinite, nothing else is written.
struct Logprobs {
  TokenScore sampled;
  /// The first `topLogprobCount`: most probable first, then lowest token.
  TokenScore top[kMaxTopLogprobCount];
};

/// How one output's logits change before `Sampling`, in this order:
///   1. kHasBiases adds `logit_biases`.
///   2. kHasPenalties divides the logit of each counted token by
///      `repetitionPenalty` if it is positive, and otherwise multiplies it.
///      From that of a generated token it subtracts `presencePenalty` and
///      `frequencyPenalty` times its count.
///   3. The logit is clamped to the finite floats.
///   4. kHasMask gives the lowest float to each token that `token_masks` omits.
/// The `logits` buffer does not change.
struct Processing {
  static constexpr int32_t kHasBiases = 1, kHasPenalties = 2, kHasMask = 4,
                           kHasLogprobs = 8;
  /// The token is `forcedToken`, and only `logprobs` is written.
  static constexpr int32_t kIsForced = 16;
  /// Nothing is sampled or written.
  static constexpr int32_t kIsSkipped = 32;

  int32_t flags;
  float repetitionPenalty;
  float frequencyPenalty;
  float presencePenalty;
  int32_t topLogprobCount;
  int32_t forcedToken;
};

/// How one output's token is sampled. Each filter keeps ties.
///   1. `topK` > 0 keeps the logits that are at least the topK-th largest.
///   2. `topP` < 1 keeps a logit if the larger ones hold less than topP of the
///      softmax over what step 1 kept. The largest always stays.
///   3. `minP` > 0 keeps the logits within -log(minP) of the largest.
///   4. The token is the kept one with the largest
///      logit / temperature - log(-log(uniform(seed, position, token))).
/// Temperature 0 takes the largest logit. The lowest token wins a tie.
/// Gumbel-max sampling needs no sort and no state, so every device agrees.
struct Sampling {
  float temperature;
  int32_t topK;
  float topP;
  float minP;
  uint32_t seedLow;
  uint32_t seedHigh;
};

/// The 23 random bits behind `uniform`, which is (bits + 0.5) / 2^23. `Word` is
/// uint32_t here and a value of the kernel IR in the compiler.
template <typename Word>
Word getRandomBits(Word seedLow, Word seedHigh, Word position, Word token) {
  auto mix = [](Word h) {
    h = (h ^ (h >> 16)) * 0x85ebca6bU;
    h = (h ^ (h >> 13)) * 0xc2b2ae35U;
    return h ^ (h >> 16);
  };
  Word stream = mix(mix(seedLow ^ mix(seedHigh + 0x9e3779b9U)) + position);
  return mix(stream ^ mix(token + 0x7f4a7c15U)) >> 9;
}

} // namespace rlx::step
