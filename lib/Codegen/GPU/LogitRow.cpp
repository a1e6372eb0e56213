#include "lib/Codegen/GPU/LogitRow.h"

#include "lib/Codegen/Builder/Math.h"
#include "runtime/Format/Step.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace rlx::codegen::gpu {

using step::Processing;

SamplingInputs::SamplingInputs(Kernel &kernel) : output(kernel.getBlockId(1)) {
  row = load(i32(), kernel.getStepBuffer(step::kOutputRows) + 4 * output);
  sequence = load(i32(), kernel.getStepBuffer(step::kSequences) + 4 * row);
  positionAddress = kernel.getStepBuffer(step::kPositions) + 4 * row;
  position = load(i32(), positionAddress);

  Val base =
      kernel.getStepBuffer(step::kSampling) + output * sizeof(step::Sampling);
  temperature = load(f32(), base + offsetof(step::Sampling, temperature));
  topK = load(i32(), base + offsetof(step::Sampling, topK));
  topP = load(f32(), base + offsetof(step::Sampling, topP));
  minP = load(f32(), base + offsetof(step::Sampling, minP));
  seeds = load(i32(2), base + offsetof(step::Sampling, seedLow));

  base = kernel.getStepBuffer(step::kProcessing) + output * sizeof(Processing);
  flags = load(i32(), base + offsetof(Processing, flags));
  repetitionPenalty =
      load(f32(), base + offsetof(Processing, repetitionPenalty));
  frequencyPenalty = load(f32(), base + offsetof(Processing, frequencyPenalty));
  presencePenalty = load(f32(), base + offsetof(Processing, presencePenalty));
  topLogprobCount = load(i32(), base + offsetof(Processing, topLogprobCount));
  forcedToken = load(i32(), base + offsetof(Processing, forcedToken));
}

LogitRow::LogitRow(Kernel &kernel, Value tensor, const SamplingInputs &inputs)
    : size(getRowSize(tensor)), chunkCount(ceilDiv(size, kChunkSize)),
      kernel(kernel), inputs(inputs), rowCount(getRowExtent(tensor)),
      address(kernel.getOperand(tensor) +
              extendToI64(inputs.output) * (4 * size)) {}

Vals LogitRow::getTokens(Val chunk) {
  Vals tokens;
  for (int first = 0; first < kChunkSize; first += kWarpSize)
    tokens.push_back(chunk * kChunkSize + first + Thread().lane);
  return tokens;
}

Vals LogitRow::loadLogits(const Vals &tokens) const {
  Vals logits;
  for (Val token : tokens)
    logits.push_back(load(f32(), address + 4 * min(token, size - 1)));
  return logits;
}

Val LogitRow::getSequenceEntry(std::string_view table, Val token) const {
  return kernel.getState(std::string(table),
                         Extent(Symbol::Sequences) * (4 * size)) +
         extendToI64(inputs.sequence) * (4 * size) + 4 * min(token, size - 1);
}

Val LogitRow::getCountAddress(Val token) const {
  return getSequenceEntry(step::kTokenCounts, token);
}

Val LogitRow::getChunkAddress(const char *table, Val chunk) const {
  return kernel.getScratch(table, rowCount * (4 * chunkCount)) +
         4 * (inputs.output * chunkCount + chunk);
}

Vals LogitRow::adjustLogits(Vals logits, const Vals &tokens) const {
  // Most outputs take one branch past all of it, and fetch none of its code.
  emitIf(inputs.hasFlag(Processing::kHasBiases | Processing::kHasPenalties |
                        Processing::kHasMask),
         logits, [&] { applyAdjustments(logits, tokens); });
  return logits;
}

void LogitRow::applyAdjustments(Vals &logits, const Vals &tokens) const {
  auto adjustIf = [&](int32_t flag, function_ref<Val(Val, Val)> adjust) {
    emitIf(inputs.hasFlag(flag), logits, [&] {
      for (auto [logit, token] : llvm::zip(logits, tokens))
        logit = adjust(logit, token);
    });
  };
  auto clampToFinite = [](Val logit) {
    return min(max(logit, kLowest), -kLowest);
  };
  adjustIf(Processing::kHasBiases, [&](Val logit, Val token) {
    return clampToFinite(
        logit + load(f32(), getSequenceEntry(step::kLogitBiases, token)));
  });
  adjustIf(Processing::kHasPenalties, [&](Val logit, Val token) {
    Val count = load(i32(), getCountAddress(token));
    Val generatedCount = count / step::kGeneratedCount;
    Val factor = select(count > 0, inputs.repetitionPenalty, 1.0);
    return clampToFinite(
        select(logit > 0.0, logit / factor, logit * factor) -
        select(generatedCount > 0,
               inputs.presencePenalty +
                   inputs.frequencyPenalty * toFloat(generatedCount),
               0.0));
  });
  adjustIf(Processing::kHasMask, [&](Val logit, Val token) {
    const int64_t wordCount = ceilDiv(size, 32);
    Val mask = kernel.getState(std::string(step::kTokenMasks),
                               Extent(Symbol::Outputs) * (4 * wordCount));
    Val word = load(i32(), mask + 4 * (inputs.output * wordCount +
                                       min(token, size - 1) / 32));
    return select(equal((word >> (token % 32)) & 1, 1), logit, kLowest);
  });
}

LogitSearch::LogitSearch(Kernel &kernel, const LogitRow &row,
                         const BlockReducer &reducer, const char *maximaTable,
                         bool isAdjusted)
    : maxLogit(LogitRow::kLowest), threadCount(kernel.getThreadCount()),
      row(row), reducer(reducer), isAdjusted(isAdjusted) {
  maxima = loadChunkValues(maximaTable, -LogitRow::kInfinity);
  for (Val value : maxima)
    maxLogit = max(maxLogit, value);
  reducer.reduce({{&maxLogit, max}});
}

/// Probable tokens have nearby ids, so adjacent chunks go to different warps.
Val LogitSearch::getChunkIndex(Val first, Val lane) const {
  return first + lane * (threadCount / kWarpSize) + thread.warp;
}

Vals LogitSearch::loadChunkValues(const char *table, double padding) const {
  Vals values;
  for (int first = 0; first < row.chunkCount; first += threadCount) {
    Val chunk = getChunkIndex(first, thread.lane);
    Val value =
        load(f32(), row.getChunkAddress(table, min(chunk, row.chunkCount - 1)));
    values.push_back(select(chunk < row.chunkCount, value, padding));
  }
  return values;
}

void LogitSearch::forEachLogitAbove(Val threshold, const Vals &bounds,
                                    const IterArgs &iterArgs, Body body) const {
  Vals chunkMasks;
  for (Val value : bounds)
    chunkMasks.push_back(ballot(value >= threshold));
  emitFor(0, bounds.size(), 1, iterArgs, [&](Val index) {
    Val mask = chunkMasks.front();
    for (size_t other = 1; other < chunkMasks.size(); ++other)
      mask = select(equal(index, other), chunkMasks[other], mask);
    IterArgs innerArgs = iterArgs;
    innerArgs.add(mask);
    emitFor(0, make<math::CtPopOp>(mask).getResult(), 1, innerArgs, [&](Val) {
      Val lane = make<math::CountTrailingZerosOp>(mask).getResult();
      const Vals tokens =
          LogitRow::getTokens(getChunkIndex(index * threadCount, lane));
      Vals logits = row.loadLogits(tokens);
      if (isAdjusted)
        logits = row.adjustLogits(logits, tokens);
      for (auto [logit, token] : llvm::zip(logits, tokens))
        body(select(token < row.size, logit, -LogitRow::kInfinity), token);
      mask = mask & (mask - 1);
    });
  });
}

std::pair<Val, Val>
LogitSearch::findBest(Val threshold, const Vals &bounds,
                      function_ref<Val(Val, Val)> getScore) const {
  Val best = row.size, score = -LogitRow::kInfinity;
  forEachLogitAbove(
      threshold, bounds, {best, score}, [&](Val logit, Val token) {
        emitIf(logit >= threshold, {best, score}, [&] {
          Val candidate = getScore(logit, token);
          best = select((candidate > score) |
                            (equal(candidate, score) & (token < best)),
                        token, best);
          score = max(score, candidate);
        });
      });
  Val maxScore = score;
  reducer.reduce({{&maxScore, max}});
  best = select(score >= maxScore, best, row.size);
  reducer.reduce({{&best, min}});
  return {best, maxScore};
}

/// Bisects for the largest value that `k` to `k + slack` of `source`'s values
/// reach, or for the k-th largest if values tie. `low` is a lower bound.
Val LogitSearch::bisectTopK(
    Val low, Val k, Val slack,
    function_ref<void(Val, const IterArgs &, Body)> source) const {
  constexpr double kInfinity = LogitRow::kInfinity;
  Val high = maxLogit;
  emitDoWhile({low, high}, [&] {
    Val middle = low * 0.5 + high * 0.5;
    Val pivot = select(middle > low, middle, high);
    Val count = 0, above = kInfinity, below = -kInfinity;
    source(low, {count, above, below}, [&](Val value, Val) {
      Val reaches = value >= pivot;
      count += select(reaches, 1, 0);
      above = min(above, select(reaches, value, kInfinity));
      below = max(below, select(reaches, -kInfinity, value));
    });
    reducer.reduce({{&count, add}, {&above, min}, {&below, max}});
    low = select(count >= k, above, low);
    high = select(count < k, below, select(count - k <= slack, low, high));
    return low < high;
  });
  return low;
}

Val LogitSearch::boundTopK(Val k) const {
  return bisectTopK(LogitRow::kLowest, k, k / 2,
                    [&](Val, const IterArgs &, Body body) {
                      for (Val value : maxima)
                        body(value, Val());
                    });
}

Val LogitSearch::findTopKThreshold(Val k) const {
  // No chunk that a mask has emptied is read.
  Val aboveMasked = std::nextafter(float(LogitRow::kLowest), 0.0F);
  return bisectTopK(max(boundTopK(k), min(aboveMasked, maxLogit)), k, 0,
                    [&](Val low, const IterArgs &iterArgs, Body body) {
                      forEachLogitAbove(low, maxima, iterArgs, body);
                    });
}

Val LogitSearch::combineChunkSums(const char *table) const {
  Val sum = 0.0;
  for (auto [chunkSum, chunkMax] : llvm::zip(loadChunkValues(table, 0), maxima))
    sum += chunkSum * exp(chunkMax - maxLogit);
  reducer.reduce({{&sum, add}});
  return sum;
}

} // namespace rlx::codegen::gpu
