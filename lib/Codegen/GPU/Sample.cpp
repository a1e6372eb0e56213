// Samples each output's token as Step.h defines it, without sorting.
//
// One kernel finds the maximum of each chunk of 128 logits. Then one block does
// the rest, in passes that skip the chunks below a threshold: it bisects for
// the top-k threshold, and takes the token with the best Gumbel score above it.
// If top-p excludes that token, it excludes all smaller ones too, and the block
// samples again. Biases, penalties and the mask apply as each logit is loaded.
//
// Without top-k, few chunks are below the threshold. The first kernel then also
// finds each chunk's best Gumbel score and its sum of probabilities, so the
// block reads only the winner. For log-probabilities it does the same with the
// model's own logits.
#include "lib/Codegen/GPU/Sample.h"

#include "lib/Codegen/Builder/Math.h"
#include "lib/Codegen/GPU/LogitRow.h"
#include "runtime/Format/Step.h"

using namespace mlir;

namespace rlx::codegen::gpu {
namespace {

using step::Processing;

constexpr double kInfinity = LogitRow::kInfinity;
constexpr double kLowest = LogitRow::kLowest;
/// The Gumbel noise lies between -2.9 and 16.7, so no logit further below the
/// maximum can win.
constexpr double kNoiseRange = 20;
/// Bounds the rounding error between a chunk's score and its best token's.
constexpr double kScoreTolerance = 1e-3;
constexpr double kMaxGreedyTemperature = 1e-30;

// The tables of chunks. A score or a sum is relative to the chunk's maximum.
constexpr const char *kMaxima = "maxima", *kScores = "scores", *kSums = "sums",
                     *kModelMaxima = "model_maxima", *kModelSums = "model_sums";

/// What both kernels derive from an output's inputs.
struct SampledRow {
  SampledRow(Kernel &kernel, Value tensor)
      : inputs(kernel), row(kernel, tensor, inputs) {}

  Val isRandom() const {
    return (inputs.temperature > kMaxGreedyTemperature) &
           inputs.lacksFlag(Processing::kIsForced);
  }
  Val lacksTopK() const {
    return (inputs.topK <= 0) | (inputs.topK >= row.size);
  }
  Val hasChunkScores() const {
    return isRandom() & lacksTopK() & (inputs.minP <= 0.0);
  }
  Val hasChunkSums() const {
    return isRandom() & lacksTopK() & (inputs.topP < 1.0);
  }
  Val computeGumbelScore(Val relativeLogit, Val token) const {
    Val bits = step::getRandomBits<Val>(inputs.seeds[0], inputs.seeds[1],
                                        inputs.position, token);
    return relativeLogit / inputs.temperature -
           log(-log((toFloat(bits) + 0.5) * 0x1p-23));
  }

  const SamplingInputs inputs;
  const LogitRow row;
};

class ChunkEmitter : SampledRow {
public:
  ChunkEmitter(Kernel &kernel, Value tensor)
      : SampledRow(kernel, tensor),
        chunk(kernel.getBlockId(0) * (kernel.getThreadCount() / kWarpSize) +
              Thread().warp),
        tokens(LogitRow::getTokens(chunk)) {
    kernel.setGrid(ceilDiv(row.chunkCount, kernel.getThreadCount() / kWarpSize),
                   getRowExtent(tensor));
  }

  void emit() {
    waitForInputs();
    emitIf(inputs.lacksFlag(Processing::kIsSkipped), [&] {
      const Vals modelLogits = row.loadLogits(tokens);
      Vals logits = row.adjustLogits(modelLogits, tokens);
      for (auto [logit, modelLogit] : llvm::zip(logits, modelLogits))
        logit = select(abs(modelLogit) < kInfinity, logit, kInfinity);
      Val maxLogit = storeMaximum(kMaxima, logits);
      emitIf(hasChunkScores(), [&] {
        storeReduction(kScores, logits, max, -kInfinity,
                       [&](Val logit, Val token) {
                         return computeGumbelScore(logit - maxLogit, token);
                       });
      });
      emitIf(hasChunkSums(), [&] { storeSum(kSums, logits, maxLogit); });
      emitIf(inputs.hasFlag(Processing::kHasLogprobs), [&] {
        storeSum(kModelSums, modelLogits,
                 storeMaximum(kModelMaxima, modelLogits));
      });
    });
  }

private:
  Val storeReduction(const char *table, const Vals &logits, Combine combine,
                     double identity,
                     function_ref<Val(Val, Val)> transform) const {
    Val result = identity;
    for (auto [logit, token] : llvm::zip(logits, tokens))
      result = combine(
          result, select(token < row.size, transform(logit, token), identity));
    result = reduceLanes(result, combine);
    emitIf(equal(Thread().lane, 0) & (chunk < row.chunkCount),
           [&] { store(result, row.getChunkAddress(table, chunk)); });
    return result;
  }
  Val storeMaximum(const char *table, const Vals &logits) const {
    return storeReduction(table, logits, max, kLowest,
                          [](Val logit, Val) { return logit; });
  }
  void storeSum(const char *table, const Vals &logits, Val maxLogit) const {
    storeReduction(table, logits, add, 0,
                   [&](Val logit, Val) { return exp(logit - maxLogit); });
  }

  const Val chunk;
  const Vals tokens;
};

class SampleEmitter : SampledRow {
public:
  SampleEmitter(Kernel &kernel, Value tensor)
      : SampledRow(kernel, tensor), kernel(kernel), reducer(kernel) {}

  void emit() {
    waitForInputs();
    emitIf(inputs.lacksFlag(Processing::kIsSkipped), [&] {
      const LogitSearch search(kernel, row, reducer, kMaxima,
                               /*isAdjusted=*/true);
      Val token = select(search.maxLogit < kInfinity, inputs.forcedToken,
                         step::kNonFinite);
      emitIf((token >= 0) & inputs.lacksFlag(Processing::kIsForced), token,
             [&] {
               emitIf(
                   isRandom(), token, [&] { token = sampleToken(search); },
                   [&] { token = findArgmax(search); });
             });
      emitIf(
          inputs.hasFlag(Processing::kHasLogprobs), {},
          [&] { storeLogprobs(token); },
          [&] {
            storeOnce(token,
                      kernel.getStepBuffer(step::kSampled) +
                          4 * (inputs.sequence * step::kSampledRingSize +
                               inputs.position % step::kSampledRingSize));
          });
      emitIf(inputs.lacksFlag(Processing::kIsForced),
             [&] { feedBack(max(token, 0)); });
    });
  }

private:
  void storeOnce(Val value, Val address) const {
    emitIf(equal(thread.id, 0), [&] { store(value, address); });
  }

  void feedBack(Val token) const {
    storeOnce(token, kernel.getStepBuffer(step::kTokens) + 4 * inputs.row);
    storeOnce(inputs.position + 1, inputs.positionAddress);
    emitIf(inputs.hasFlag(Processing::kHasPenalties), [&] {
      // Other warps may still be reading the count.
      emitBlockBarrier();
      emitIf(equal(thread.id, 0), [&] {
        Val address = row.getCountAddress(token);
        store(load(i32(), address) + step::kGeneratedCount, address);
      });
    });
  }

  Val findArgmax(const LogitSearch &search) const {
    Val best = row.size;
    search.forEachLogitAbove(
        search.maxLogit, search.maxima, best, [&](Val logit, Val token) {
          best = min(best, select(logit >= search.maxLogit, token, best));
        });
    reducer.reduce({{&best, min}});
    return best;
  }

  /// The unnormalised probability of the logits for which `isIncluded` holds.
  Val sumProbabilities(const LogitSearch &search, Val threshold,
                       function_ref<Val(Val)> isIncluded) const {
    Val sum = 0.0;
    search.forEachLogitAbove(
        threshold, search.maxima, sum, [&](Val logit, Val) {
          sum += select(isIncluded(logit), exp(logit - search.maxLogit), 0.0);
        });
    reducer.reduce({{&sum, add}});
    return sum;
  }

  /// The chunks' maxima, but minus infinity for those that cannot have the best
  /// score.
  Vals excludeLosingChunks(const LogitSearch &search) const {
    Vals scores = search.loadChunkValues(kScores, -kInfinity), bounds;
    Val maxScore = -kInfinity;
    for (auto [score, chunkMax] : llvm::zip(scores, search.maxima)) {
      score += (chunkMax - search.maxLogit) / inputs.temperature;
      maxScore = max(maxScore, score);
    }
    reducer.reduce({{&maxScore, max}});
    for (auto [score, chunkMax] : llvm::zip(scores, search.maxima))
      bounds.push_back(
          select(score < maxScore - kScoreTolerance, -kInfinity, chunkMax));
    return bounds;
  }

  Val sampleToken(const LogitSearch &search) const {
    const Val &topP = inputs.topP, &minP = inputs.minP,
              &maxLogit = search.maxLogit;
    Val threshold = kLowest, limit = kInfinity;
    emitIf(
        lacksTopK(), {threshold, limit},
        [&] {
          emitIf(hasChunkSums(), limit,
                 [&] { limit = topP * search.combineChunkSums(kSums); });
        },
        [&] {
          threshold = search.findTopKThreshold(inputs.topK);
          emitIf(topP < 1.0, limit, [&] {
            limit = topP * sumProbabilities(search, threshold, [&](Val logit) {
                      return logit >= threshold;
                    });
          });
        });
    threshold = max(threshold, maxLogit - kNoiseRange * inputs.temperature);
    threshold = select(
        minP > 0.0, max(threshold, maxLogit + log(min(minP, 1.0))), threshold);
    threshold = min(threshold, maxLogit);

    Vals bounds = search.maxima;
    emitIf(hasChunkScores(), bounds,
           [&] { llvm::copy(excludeLosingChunks(search), bounds.begin()); });
    Val token = 0, rejected = -kInfinity;
    emitDoWhile({token, rejected, bounds}, [&] {
      token = search
                  .findBest(max(threshold, rejected), bounds,
                            [&](Val logit, Val candidate) {
                              return select(logit > rejected,
                                            computeGumbelScore(logit - maxLogit,
                                                               candidate),
                                            -kInfinity);
                            })
                  .first;
      llvm::copy(search.maxima, bounds.begin());
      Val isRejected = topP < 1.0;
      emitIf(isRejected, {isRejected, rejected}, [&] {
        rejected = row.adjustLogits(row.loadLogits({token}), {token}).front();
        isRejected = rejected < maxLogit;
        emitIf(isRejected, isRejected, [&] {
          isRejected = sumProbabilities(search, rejected, [&](Val logit) {
                         return logit > rejected;
                       }) >= limit;
        });
      });
      return isRejected;
    });
    return token;
  }

  void storeLogprobs(Val sampled) const {
    Val record = kernel.getStepBuffer(step::kLogprobs) +
                 (inputs.output * step::kStatePeriod +
                  inputs.position % step::kStatePeriod) *
                     sizeof(step::Logprobs);
    storeOnce(sampled, record);
    emitIf(sampled >= 0, [&] {
      const LogitSearch search(kernel, row, reducer, kModelMaxima,
                               /*isAdjusted=*/false);
      Val logSum = log(search.combineChunkSums(kModelSums));
      auto storeScore = [&](Val logit, Val entry) {
        storeOnce(logit - search.maxLogit - logSum,
                  entry + offsetof(step::TokenScore, score));
      };
      storeScore(row.loadLogits({sampled}).front(), record);

      // Each pass finds the successor of the previous one's token.
      Val threshold = search.boundTopK(max(inputs.topLogprobCount, 1));
      Val lastLogit = kInfinity, lastToken = 0;
      emitFor(
          0, inputs.topLogprobCount, 1, {lastToken, lastLogit}, [&](Val index) {
            std::tie(lastToken, lastLogit) = search.findBest(
                threshold, search.maxima, [&](Val logit, Val token) {
                  return select((logit < lastLogit) | (equal(logit, lastLogit) &
                                                       (token > lastToken)),
                                logit, -kInfinity);
                });
            Val entry = record + offsetof(step::Logprobs, top) +
                        index * sizeof(step::TokenScore);
            storeOnce(lastToken, entry);
            storeScore(lastLogit, entry);
          });
    });
  }

  Kernel &kernel;
  const BlockReducer reducer;
  const Thread thread;
};

} // namespace

void emitSample(FusionKernelBuilder &kernels, int threadCount) {
  Value logits = kernels.getFirstOp<graph::SampleOp>().getLogits();
  kernels.addKernel("sample_maxima", threadCount, [&](Kernel &kernel) {
    emitKernelPrologue(kernel);
    ChunkEmitter(kernel, logits).emit();
  });
  kernels.addKernel("sample", threadCount, [&](Kernel &kernel) {
    kernel.setGrid(1, getRowExtent(logits));
    emitKernelPrologue(kernel);
    SampleEmitter(kernel, logits).emit();
  });
}

} // namespace rlx::codegen::gpu
