#pragma once

#include "runtime/Core/Batch.h"
#include "runtime/Core/Executor.h"

#include <atomic>

namespace rlx {

/// Turns a step's logits into tokens: on the device where the plan can, and
/// otherwise on the host.
class StepSampler {
public:
  StepSampler(const Device &device, Executor &executor);

  /// Whether the plan implements `step::Processing`.
  bool hasDeviceProcessing() const { return logprobRing != nullptr; }
  bool isSampledOnDevice(const Run &run) const;
  bool hasDeviceMask(const Run &run) const {
    return run.outputCount > 0 && run.sequence->processing.fillMask &&
           isSampledOnDevice(run);
  }
  /// Records that the tokens or the processing of `slot` have changed other
  /// than by appending.
  void invalidate(int32_t slot) { countedHistories[slot] = {}; }

  /// Writes the inputs of a step, whose last `paddingCount` outputs follow
  /// those of `runs`.
  void writeInputs(std::span<const Run> runs, int32_t paddingCount);
  /// Calls the sequences' `fillMask`, and enqueues the upload.
  void writeMasks(std::span<const Run> runs);
  /// Must precede the launch of each step.
  void markPending(std::span<const Run> runs);
  /// Waits for the outputs, and returns them in order.
  std::vector<SampledToken> collect(std::span<const Run> runs);

private:
  using Word = std::atomic<int32_t>;
  /// Identifies the tokens that a slot's row of `token_counts` covers.
  struct CountedHistory {
    int32_t length = 0;
    int32_t lastToken = 0;
    bool operator==(const CountedHistory &) const = default;
  };

  step::Processing describeOutput(const Run &run, int32_t position) const;
  void writeSequenceTables(const Run &run);
  std::span<Word> getResultWords(const Run &run, int32_t output,
                                 int32_t position) const;
  int32_t waitForWord(const Word &word);
  SampledToken collectFromDevice(const Run &run, int32_t output,
                                 int32_t position);
  void sampleOnHost(const Run &run, int32_t firstOutput,
                    std::vector<SampledToken> &results);
  void readLogits(int32_t firstOutput, std::span<float> rows);

  const Artifact &artifact;
  Executor &executor;
  const size_t vocabularySize;
  InputStagingBuffer::Field samplingInput, processingInput;
  uint64_t logitsAddress = 0, countsAddress = 0, biasesAddress = 0,
           masksAddress = 0;
  /// Null if the plan lacks them.
  Word *sampledRing = nullptr, *logprobRing = nullptr;
  /// By slot.
  std::vector<CountedHistory> countedHistories;
  std::vector<float> hostLogits;
  std::vector<uint32_t> hostMasks;
};

} // namespace rlx
