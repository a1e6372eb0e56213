// One output's logits, as the sampling kernels read them: in chunks of 128,
// each of which a warp loads at once.
#pragma once

#include "lib/Codegen/GPU/Warp.h"

namespace rlx::codegen::gpu {

/// The inputs of this block's output, none of which the step's kernels compute.
struct SamplingInputs {
  explicit SamplingInputs(Kernel &kernel);

  /// Whether any of `mask`, of `step::Processing`'s flags, is set.
  Val hasFlag(int32_t mask) const { return (flags & mask) > 0; }
  Val lacksFlag(int32_t mask) const { return equal(flags & mask, 0); }

  Val output, row, sequence, positionAddress, position;
  /// `step::Sampling`
  Val temperature, topK, topP, minP, seeds;
  /// `step::Processing`
  Val flags, repetitionPenalty, frequencyPenalty, presencePenalty,
      topLogprobCount, forcedToken;
};

class LogitRow {
public:
  static constexpr int kChunkSize = 128;
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();
  static constexpr double kLowest = std::numeric_limits<float>::lowest();

  LogitRow(Kernel &kernel, mlir::Value tensor, const SamplingInputs &inputs);

  /// This lane's tokens in a chunk. They may be past the vocabulary.
  static Vals getTokens(Val chunk);
  /// The model's logits. Those of tokens past the vocabulary are arbitrary.
  Vals loadLogits(const Vals &tokens) const;
  /// Applies `step::Processing` to the logits of `tokens`.
  Vals adjustLogits(Vals logits, const Vals &tokens) const;
  Val getCountAddress(Val token) const;
  /// The address of a chunk's float in a scratch table that the kernels share.
  Val getChunkAddress(const char *table, Val chunk) const;

  const int64_t size, chunkCount;

private:
  void applyAdjustments(Vals &logits, const Vals &tokens) const;
  Val getSequenceEntry(std::string_view table, Val token) const;

  Kernel &kernel;
  const SamplingInputs &inputs;
  Extent rowCount;
  Val address;
};

/// A block's passes over a row, which skip the chunks below a threshold.
class LogitSearch {
public:
  using Body = llvm::function_ref<void(Val logit, Val token)>;

  /// `maximaTable` has each chunk's maximum.
  LogitSearch(Kernel &kernel, const LogitRow &row, const BlockReducer &reducer,
              const char *maximaTable, bool isAdjusted);

  /// This thread's entries of a table, with `padding` past the last chunk.
  Vals loadChunkValues(const char *table, double padding) const;
  /// Calls `body` for every logit that is at least `threshold`, and for some
  /// others. It skips each chunk whose entry in `bounds` is lower.
  void forEachLogitAbove(Val threshold, const Vals &bounds,
                         const IterArgs &iterArgs, Body body) const;
  /// The lowest token with the best score, among those for which `getScore` is
  /// above minus infinity. Returns the token and its score.
  std::pair<Val, Val>
  findBest(Val threshold, const Vals &bounds,
           llvm::function_ref<Val(Val logit, Val token)> getScore) const;
  /// A lower bound on the `k`-th largest logit, from the chunks' maxima alone.
  Val boundTopK(Val k) const;
  Val findTopKThreshold(Val k) const;
  /// The sum of exp(logit - maxLogit), from a table of each chunk's own sum.
  Val combineChunkSums(const char *table) const;

  /// Infinity if a logit is not finite.
  Val maxLogit;
  Vals maxima;

private:
  Val getChunkIndex(Val first, Val lane) const;
  Val bisectTopK(
      Val low, Val k, Val slack,
      llvm::function_ref<void(Val, const IterArgs &, Body)> source) const;

  const int threadCount;
  const LogitRow &row;
  const BlockReducer &reducer;
  const bool isAdjusted;
  const Thread thread;
};

} // namespace rlx::codegen::gpu
