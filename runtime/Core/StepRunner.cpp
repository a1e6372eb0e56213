#include "runtime/Core/StepRunner.h"

#include "runtime/KvCache/PageTable.h"

namespace rlx {
namespace {

using fb::Symbol;

/// With more rows, a step is long enough that one successor hides the host's
/// work, and a second would only delay new requests.
constexpr size_t kMaxDeepRunAheadRowCount = 16;
/// Larger decode steps get a graph only if they are padded, or once they recur.
constexpr int64_t kMaxUnpaddedGraphRowCount = 64;
constexpr int64_t kMinPreparedPageCount = 64;

/// The row count to which a decode step is padded. Each has its own CUDA graph,
/// which takes milliseconds to capture and megabytes to keep.
int32_t getDecodeBucket(const Device::Limits &limits, int32_t rowCount) {
  if (rowCount <= limits.maxUnpaddedRowCount)
    return rowCount;
  return alignUp(rowCount, rowCount <= 128 ? 4 : 8);
}

} // namespace

Error describeNonFiniteLogits(const Artifact &artifact, int32_t position) {
  return {{.code = ErrorCode::SystemFailure,
           .file = artifact.path(),
           .hint = "check the source model's weights for NaN or infinity"},
          formatText("the logits are not finite by position {}", position)};
}

void checkTokens(const Artifact &artifact, std::span<const int32_t> tokens,
                 int32_t length, int32_t maxLength) {
  const int32_t vocabularySize = artifact.getModel().vocabulary;
  for (const int32_t token : tokens)
    if (token < 0 || token >= vocabularySize)
      fail({.file = artifact.path(),
            .hint = formatText("its ids are 0 to {}", vocabularySize - 1)},
           "there is no token {}", token);
  if (const int64_t total = length + std::ssize(tokens); total > maxLength)
    fail({.code = ErrorCode::ContextFull,
          .file = artifact.path(),
          .hint = "feed fewer or use a larger context"},
         "{} tokens do not fit a context of {}", total, maxLength);
}

StepRunner::StepRunner(Device &device, const Sizes &limits,
                       ExecutorOptions options, bool reservesPadding)
    : device(device), executor(device, limits, std::move(options)),
      inputs(device, executor), sampler(device, executor),
      canPad(reservesPadding && sampler.hasDeviceProcessing()) {
  if (canPad)
    setPage(limits[Symbol::Sequences] - 1, 0, limits[Symbol::Pages] - 1,
            limits[Symbol::WindowPages] - 1);
  // Only host memory is committed lazily.
  preparePositions(device.hasMappedWeights() ? 1
                                             : limits[Symbol::SequencePages]);
}

/// `prepare` fills tables with a row for each position, so a smaller size fills
/// a prefix of them.
void StepRunner::preparePositions(int64_t pageCount) {
  if (pageCount <= preparedPageCount)
    return;
  Sizes prefix = executor.getLimits();
  preparedPageCount = prefix[Symbol::SequencePages] =
      std::min(prefix[Symbol::SequencePages],
               std::max(2 * pageCount, kMinPreparedPageCount));
  executor.prepare(prefix);
}

int32_t StepRunner::getPaddingCount(std::span<const Run> runs) const {
  const int32_t bucket = getDecodeBucket(device.getLimits(), runs.size());
  return canPad && isDecode && bucket <= executor.getLimits()[Symbol::Runs] &&
                 bucket <= executor.getLimits()[Symbol::Outputs]
             ? bucket - runs.size()
             : 0;
}

void StepRunner::launch(std::span<const Run> runs) {
  assert(inFlightCount == 0);
  const Sizes &limits = executor.getLimits();
  isDecode = isDecodeStep(runs);
  const int32_t paddingCount = getPaddingCount(runs);
  const int32_t paddingVersion =
      (limits[Symbol::States] - 1) * step::kStatePeriod;
  std::vector<Run> paddedRuns(std::from_range, runs);
  paddedRuns.insert(paddedRuns.end(), paddingCount,
                    {&paddingSequence,
                     int32_t(limits[Symbol::Sequences] - 1),
                     0,
                     1,
                     1,
                     {paddingVersion, paddingVersion + 1}});
  sizes = inputs.writeBatch(paddedRuns);
  if (!std::ranges::equal(sizes.values, limits.values, std::less_equal()))
    device.getArtifact().failCorrupt("no program takes a step of {} tokens",
                                     sizes[Symbol::Tokens]);
  inputs.writeStateTransitions(std::span(paddedRuns).last(paddingCount));
  sampler.writeInputs(runs, paddingCount);

  hasMasks = std::ranges::any_of(
      runs, [&](const Run &run) { return sampler.hasDeviceMask(run); });
  maxRunAheadCount = device.getLimits().maxRunAheadStepCount;
  // A mask depends on the previous token, so only a forward pass can run ahead.
  if (hasMasks || runs.size() > kMaxDeepRunAheadRowCount)
    maxRunAheadCount = std::min(maxRunAheadCount, 1);
  // A successor overwrites the logits.
  if (!isDecode || (hasMasks && executor.isProfiling()) ||
      std::ranges::any_of(runs, [&](const Run &run) {
        return run.logits || !sampler.isSampledOnDevice(run);
      }))
    maxRunAheadCount = 0;
  assert(maxRunAheadCount < step::kStatePeriod);
  enqueue(runs);
}

void StepRunner::launchNext(std::span<const Run> runs) {
  assert(inFlightCount > 0 && inFlightCount <= maxRunAheadCount);
  enqueueDeferredSampling();
  enqueue(runs);
}

void StepRunner::enqueue(std::span<const Run> runs) {
  std::vector<StepSequence> profiledSequences;
  for (const Run &run : runs) {
    preparePositions(PageTable::getPageCount(run.getEnd()));
    if (executor.isProfiling())
      profiledSequences.push_back(
          {run.position, run.tokenCount, run.outputCount});
  }
  inputs.writeStateTransitions(runs);
  sampler.markPending(runs);
  // The host computes the masks while the device runs the forward pass.
  if (hasMasks && !executor.isProfiling())
    deferredRuns.assign_range(runs);
  else if (hasMasks)
    sampler.writeMasks(runs);
  ++inFlightCount;
  executor.run(
      sizes,
      isDecode &&
          (canPad || sizes[Symbol::Tokens] <= kMaxUnpaddedGraphRowCount),
      profiledSequences,
      deferredRuns.empty() ? Executor::Part::Whole : Executor::Part::Forward);
}

void StepRunner::enqueueDeferredSampling() {
  if (deferredRuns.empty())
    return;
  sampler.writeMasks(std::exchange(deferredRuns, {}));
  executor.run(sizes, isDecode, {}, Executor::Part::Sampling);
}

std::vector<SampledToken> StepRunner::collect(std::span<const Run> runs) {
  if (inFlightCount == 1)
    enqueueDeferredSampling();
  std::vector<SampledToken> results = sampler.collect(runs);
  --inFlightCount;
  // Otherwise the chunks of a long prompt would queue up before other requests.
  if (results.empty())
    executor.getQueue().wait();
  return results;
}

void StepRunner::discard() {
  if (inFlightCount == 0)
    return;
  device.checkUsable();
  // They must not write results once those words are assigned to other steps.
  executor.getQueue().wait();
  inFlightCount = 0;
  deferredRuns.clear();
  for (int32_t slot = 0; slot < executor.getLimits()[Symbol::Sequences]; ++slot)
    sampler.invalidate(slot);
}

} // namespace rlx
