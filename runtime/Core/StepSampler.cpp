#include "runtime/Core/StepSampler.h"

#include "runtime/Support/Host.h"

#include <chrono>
#include <thread>

namespace rlx {
namespace {

using fb::BufferKind;
using fb::Symbol;
using step::Processing;

/// The value of a polled word until the device writes it. It is neither a token
/// nor a float that arithmetic produces.
constexpr int32_t kPending = -2;
constexpr size_t kLogprobWordCount = sizeof(step::Logprobs) / sizeof(int32_t);

std::optional<int32_t> getForcedToken(const Run &run, int32_t position) {
  if (position + 1 < run.sequence->promptLength)
    return run.sequence->tokens[position + 1];
  return std::nullopt;
}

std::span<const int32_t> getHistory(const Run &run, int32_t position) {
  return std::span(run.sequence->tokens).first(position + 1);
}

/// Calls `visit(run, output, position)` for each output of a step.
void forEachOutput(std::span<const Run> runs, const auto &visit) {
  for (int32_t output = 0; const Run &run : runs)
    for (int32_t index = 0; index < run.outputCount; ++index)
      visit(run, output++, run.getOutputPosition(index));
}

/// A grammar's mask takes up to a millisecond, so one thread would not finish
/// those of a large batch within its forward pass.
int getMaskThreadCount(int maskCount) {
  constexpr int kMaxThreadCount = 16, kMinMasksPerThread = 2;
  static const int maxCount = std::min(kMaxThreadCount, getAllowedCoreCount());
  return std::clamp(maskCount / kMinMasksPerThread, 1, maxCount);
}

} // namespace

StepSampler::StepSampler(const Device &device, Executor &executor)
    : artifact(device.getArtifact()), executor(executor),
      vocabularySize(artifact.getModel().vocabulary),
      samplingInput(executor.getInputField(step::kSampling)),
      processingInput(executor.getInputField(step::kProcessing)),
      countedHistories(executor.getLimits()[Symbol::Sequences]) {
  const size_t outputCount = executor.getLimits()[Symbol::Outputs];
  const size_t slotCount = countedHistories.size();
  const size_t rowBytes = vocabularySize * sizeof(float);
  auto require = [&](BufferKind kind, std::string_view name, size_t bytes) {
    const Executor::Buffer *buffer = executor.findBuffer(kind, name, bytes);
    if (!buffer)
      artifact.failCorrupt("its plan has no buffer '{}'", name);
    return *buffer;
  };
  logitsAddress =
      require(BufferKind::Output, step::kLogits, outputCount * rowBytes)
          .address;
  executor.findBuffer(BufferKind::Input, step::kSampling,
                      outputCount * sizeof(step::Sampling));
  if (const auto *sampled = executor.findBuffer(
          BufferKind::Output, step::kSampled,
          slotCount * step::kSampledRingSize * sizeof(Word)))
    sampledRing = reinterpret_cast<Word *>(sampled->host);
  if (!executor.findBuffer(BufferKind::Input, step::kProcessing,
                           outputCount * sizeof(Processing)))
    return;
  logprobRing = reinterpret_cast<Word *>(
      require(BufferKind::Output, step::kLogprobs,
              outputCount * step::kStatePeriod * sizeof(step::Logprobs))
          .host);
  countsAddress =
      require(BufferKind::State, step::kTokenCounts, slotCount * rowBytes)
          .address;
  biasesAddress =
      require(BufferKind::State, step::kLogitBiases, slotCount * rowBytes)
          .address;
  masksAddress =
      require(BufferKind::State, step::kTokenMasks,
              outputCount * getMaskWordCount(vocabularySize) * sizeof(uint32_t))
          .address;
}

bool StepSampler::isSampledOnDevice(const Run &run) const {
  if (!sampledRing || (run.logits && run.outputCount > 1))
    return false;
  const int32_t flags = run.sequence->processing.describe().flags;
  const int32_t sampledCount = std::clamp(
      run.getEnd() + 1 - run.sequence->promptLength, 0, run.outputCount);
  if (!hasDeviceProcessing())
    return flags == 0 && run.outputCount == 1 && sampledCount == 1;
  // The token counts and the mask describe one position.
  return sampledCount <=
         (flags & (Processing::kHasPenalties | Processing::kHasMask)
              ? 1
              : step::kSampledRingSize);
}

Processing StepSampler::describeOutput(const Run &run, int32_t position) const {
  if (!isSampledOnDevice(run))
    return {Processing::kIsSkipped};
  Processing processing = run.sequence->processing.describe();
  if (const std::optional<int32_t> token = getForcedToken(run, position)) {
    processing.flags = Processing::kIsForced | Processing::kHasLogprobs;
    processing.forcedToken = *token;
  }
  return processing;
}

void StepSampler::writeSequenceTables(const Run &run) {
  const LogitsProcessing &processing = run.sequence->processing;
  const std::span<const int32_t> history = getHistory(run, run.getEnd() - 1);
  const int32_t flags = describeOutput(run, run.getEnd() - 1).flags;
  const CountedHistory counted = countedHistories[run.slot];
  const size_t offset = run.slot * vocabularySize * sizeof(float);
  if (flags & Processing::kHasPenalties &&
      counted != CountedHistory(history.size(), history.back())) {
    std::vector<int32_t> counts(vocabularySize);
    LogitsProcessing::countTokens(history, run.sequence->promptLength, counts);
    executor.getQueue().write(countsAddress + offset,
                              std::as_bytes(std::span(counts)));
  }
  if (flags & Processing::kHasBiases && counted.length == 0) {
    std::vector<float> biases(vocabularySize);
    processing.writeBiases(biases);
    executor.getQueue().write(biasesAddress + offset,
                              std::as_bytes(std::span(biases)));
  }
}

void StepSampler::writeInputs(std::span<const Run> runs, int32_t paddingCount) {
  InputStagingBuffer &inputs = executor.getInputs();
  int32_t outputCount = 0;
  forEachOutput(runs, [&](const Run &run, int32_t output, int32_t position) {
    inputs.setElement(samplingInput, output, run.sequence->processing.sampling);
    inputs.setElement(processingInput, output, describeOutput(run, position));
    if (position + 1 == run.getEnd())
      writeSequenceTables(run);
    ++outputCount;
  });
  while (paddingCount-- > 0)
    inputs.setElement(processingInput, outputCount++,
                      Processing{Processing::kIsSkipped});
}

void StepSampler::writeMasks(std::span<const Run> runs) {
  std::vector<std::pair<int32_t, const LogitsProcessing *>> maskedOutputs;
  forEachOutput(runs, [&](const Run &run, int32_t output, int32_t position) {
    if (describeOutput(run, position).flags & Processing::kHasMask)
      maskedOutputs.emplace_back(output, &run.sequence->processing);
  });
  const size_t wordCount = getMaskWordCount(vocabularySize);
  hostMasks.resize(maskedOutputs.size() * wordCount);
  auto getMasks = [&](size_t first, size_t count) {
    return std::span(hostMasks).subspan(first * wordCount, count * wordCount);
  };
  parallelFor(maskedOutputs.size(), getMaskThreadCount(maskedOutputs.size()),
              [&](size_t index, int) {
                maskedOutputs[index].second->writeMask(getMasks(index, 1));
              });
  // Consecutive outputs take one copy.
  for (size_t first = 0, end = 1; first < maskedOutputs.size(); ++end)
    if (end == maskedOutputs.size() ||
        maskedOutputs[end].first != maskedOutputs[end - 1].first + 1) {
      executor.getQueue().write(masksAddress + maskedOutputs[first].first *
                                                   wordCount * sizeof(uint32_t),
                                std::as_bytes(getMasks(first, end - first)));
      first = end;
    }
}

/// The words that the device writes for an output, its token first.
std::span<StepSampler::Word>
StepSampler::getResultWords(const Run &run, int32_t output,
                            int32_t position) const {
  const Processing processing = describeOutput(run, position);
  if (processing.flags & Processing::kHasLogprobs)
    return {logprobRing +
                (output * step::kStatePeriod + position % step::kStatePeriod) *
                    kLogprobWordCount,
            2 * (1 + size_t(processing.topLogprobCount))};
  return {sampledRing + run.slot * step::kSampledRingSize +
              position % step::kSampledRingSize,
          1};
}

void StepSampler::markPending(std::span<const Run> runs) {
  forEachOutput(runs, [&](const Run &run, int32_t output, int32_t position) {
    if (isSampledOnDevice(run))
      for (Word &word : getResultWords(run, output, position))
        word.store(kPending, std::memory_order_release);
  });
}

int32_t StepSampler::waitForWord(const Word &word) {
  using Clock = std::chrono::steady_clock;
  constexpr auto kPollInterval = std::chrono::milliseconds(2);
  if (word != kPending)
    return word;
  for (auto nextCheckTime = Clock::now() + kPollInterval; word == kPending;) {
    if (Clock::now() < nextCheckTime)
      continue;
    // A kernel that faulted will never write.
    if (executor.getQueue().isIdle() && word == kPending)
      fail({.code = ErrorCode::SystemFailure,
            .file = artifact.path(),
            .hint = "this is a bug in rlxc"},
           "a step ended without a token");
    std::this_thread::yield();
    nextCheckTime = Clock::now() + kPollInterval;
  }
  return word;
}

SampledToken StepSampler::collectFromDevice(const Run &run, int32_t output,
                                            int32_t position) {
  const std::span<Word> words = getResultWords(run, output, position);
  const int32_t token = waitForWord(words[0]);
  if (token < 0 || std::cmp_greater_equal(token, vocabularySize))
    return {};
  auto waitForFloat = [&](size_t index) {
    return std::bit_cast<float>(waitForWord(words[index]));
  };
  SampledToken result{token, words.size() > 1 ? waitForFloat(1) : 0};
  for (size_t index = 2; index < words.size(); index += 2)
    result.topLogprobs.push_back(
        {waitForWord(words[index]), waitForFloat(index + 1)});
  if (!getForcedToken(run, position))
    countedHistories[run.slot] = {position + 2, token};
  return result;
}

void StepSampler::readLogits(int32_t firstOutput, std::span<float> rows) {
  executor.getQueue().read(logitsAddress +
                               firstOutput * vocabularySize * sizeof(float),
                           std::as_writable_bytes(rows));
}

void StepSampler::sampleOnHost(const Run &run, int32_t firstOutput,
                               std::vector<SampledToken> &results) {
  hostLogits.resize(vocabularySize);
  for (int32_t index = 0; index < run.outputCount; ++index) {
    const std::span<float> row(run.logits ? run.logits + index * vocabularySize
                                          : hostLogits.data(),
                               vocabularySize);
    if (!run.logits)
      readLogits(firstOutput + index, row);
    const int32_t position = run.getOutputPosition(index);
    results.push_back(processLogits(
        row, run.sequence->processing, getHistory(run, position),
        run.sequence->promptLength, getForcedToken(run, position)));
  }
  invalidate(run.slot);
}

std::vector<SampledToken> StepSampler::collect(std::span<const Run> runs) {
  std::vector<SampledToken> results;
  for (const Run &run : runs) {
    const int32_t firstOutput = results.size();
    if (run.outputCount == 0)
      continue;
    if (run.logits)
      readLogits(firstOutput, {run.logits, run.outputCount * vocabularySize});
    if (!isSampledOnDevice(run))
      sampleOnHost(run, firstOutput, results);
    else
      for (int32_t index = 0; index < run.outputCount; ++index)
        results.push_back(collectFromDevice(run, firstOutput + index,
                                            run.getOutputPosition(index)));
  }
  return results;
}

} // namespace rlx
