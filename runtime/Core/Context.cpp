#include "runtime/Core/Context.h"

#include "runtime/Sampling/RepetitionPenalty.h"
#include "runtime/Support/CurrentException.h"

#include <algorithm>

namespace rlx {
namespace {

using fb::Symbol;

RecurrentStateCheckpoints::Config getCheckpointConfig(const fb::PlanT &plan,
                                                      const Sizes &limits) {
  const int64_t pages = limits[Symbol::WindowPages];
  return {isRecurrent(plan), plan.window,
          static_cast<int32_t>(pages < limits[Symbol::Pages]
                                   ? pages / limits[Symbol::Sequences]
                                   : 0)};
}

} // namespace

step::Sampling getDefaultSampling(const fb::ModelT &model) {
  fb::RecommendationT recommended =
      model.sampling ? *model.sampling : fb::RecommendationT();
  return {recommended.temperature.value_or(0.8F),
          recommended.top_k.value_or(40), recommended.top_p.value_or(0.95F),
          recommended.min_p.value_or(0.05F)};
}

float getDefaultRepetitionPenalty(const fb::ModelT &model) {
  return model.sampling ? model.sampling->repetition_penalty.value_or(1) : 1;
}

Context::Context(Device &device, const ContextOptions &options)
    : device(device),
      vocabularySize(device.getArtifact().getModel().vocabulary),
      sizes(computeContextSizes(device, options)),
      runner(device, sizes.limits, options.executor),
      checkpointConfig(getCheckpointConfig(device.getPlan(), sizes.limits)),
      versionStride(
          hasStatesPerSequence(device.getPlan()) ? 1 : step::kStatePeriod),
      pages(options.sequenceCount, sizes.limits[Symbol::Pages]),
      lastSampledTokens(options.sequenceCount) {
  const fb::ModelT &model = device.getArtifact().getModel();
  const SequenceData empty{
      .processing = {.sampling = getDefaultSampling(model),
                     .repetitionPenalty = getDefaultRepetitionPenalty(model)}};
  sequences.resize(options.sequenceCount,
                   {empty, 0, RecurrentStateCheckpoints(checkpointConfig)});
}

void Context::checkSequence(int32_t sequence) const {
  if (sequence < 0 || sequence >= std::ssize(sequences))
    fail("there is no sequence {} in a context of {}", sequence,
         sequences.size());
}

int32_t Context::getLength(int32_t sequence) const {
  checkSequence(sequence);
  return sequences[sequence].length;
}

LogitsProcessing &Context::editProcessing(int32_t sequence) {
  checkSequence(sequence);
  runner.discard();
  runner.invalidateSampling(sequence);
  return sequences[sequence].processing;
}

void Context::setSampling(int32_t sequence, const step::Sampling &sampling) {
  editProcessing(sequence).sampling = sampling;
}

void Context::setRepetitionPenalty(int32_t sequence, float penalty) {
  checkRepetitionPenalty(penalty);
  editProcessing(sequence).repetitionPenalty = penalty;
}

void Context::checkPrefix(int32_t sequence, int32_t tokens) const {
  if (const int32_t length = getLength(sequence); tokens < 0 || tokens > length)
    fail("cannot keep {} tokens of a sequence of {}", tokens, length);
}

int32_t Context::truncate(int32_t sequence, int32_t retainedLength) {
  checkPrefix(sequence, retainedLength);
  runner.discard();
  runner.invalidateSampling(sequence);
  // The next token would overwrite what another sequence reads.
  if (pages.isShared(sequence, retainedLength / step::kPageTokens))
    retainedLength -= retainedLength % step::kPageTokens;
  retainedLength = sequences[sequence].checkpoints.rewind(getLength(sequence),
                                                          retainedLength);
  sequences[sequence].length = retainedLength;
  sequences[sequence].tokens.resize(retainedLength);
  pages.shrink(sequence, retainedLength);
  return retainedLength;
}

int32_t Context::share(int32_t sequence, int32_t source,
                       int32_t retainedLength) {
  checkPrefix(source, retainedLength);
  if (sequence == source)
    return truncate(sequence, retainedLength);
  truncate(sequence, 0);
  if (sequences[source].checkpoints.discardsHistory())
    return 0;
  // Only full pages, which are never written again.
  retainedLength -= retainedLength % step::kPageTokens;
  pages.share(sequence, source, retainedLength / step::kPageTokens);
  writePageTable(sequence, 0);
  sequences[sequence].tokens.assign_range(
      std::span(sequences[source].tokens).first(retainedLength));
  sequences[sequence].usesLongRope = sequences[source].usesLongRope;
  return sequences[sequence].length = retainedLength;
}

void Context::checkFeeds(std::span<const Feed> feeds) const {
  std::vector<bool> isFed(sequences.size());
  for (const Feed &feed : feeds) {
    const int32_t length = getLength(feed.sequence);
    if (isFed[feed.sequence] || feed.tokens.empty())
      fail("sequence {} must be fed once in a step, with at least one token",
           feed.sequence);
    isFed[feed.sequence] = true;
    checkTokens(device.getArtifact(), feed.tokens, length, getMaxLength());
  }
}

void Context::writePageTable(int32_t sequence, size_t first) {
  std::span<const int32_t> sequencePages = pages.getPages(sequence);
  for (size_t page = first; page < sequencePages.size(); ++page) {
    const int32_t ringPageCount = checkpointConfig.ringPageCount;
    runner.setPage(sequence, page, sequencePages[page],
                   ringPageCount > 0
                       ? sequence * ringPageCount + page % ringPageCount
                       : sequencePages[page]);
  }
}

void Context::growPages(int32_t sequence, int64_t tokens) {
  const size_t first = pages.getPages(sequence).size();
  pages.grow(sequence, tokens);
  writePageTable(sequence, first);
}

/// Whether `feed` needs the other set of LongRoPE factors than its sequence's.
bool Context::needsRopeSwitch(const Feed &feed) const {
  const int32_t threshold = device.getArtifact().getModel().long_rope_threshold;
  const Sequence &sequence = sequences[feed.sequence];
  if (threshold > 0 && sequence.length + std::ssize(feed.tokens) > threshold)
    return !sequence.usesLongRope;
  // A feed without logits may be one chunk of a long prompt.
  return sequence.usesLongRope &&
         (feed.logitsMode != LogitsMode::None || sequence.length == 0);
}

/// Recomputes the KV cache of `sequence` with the other set of factors.
void Context::switchRopeFactors(int32_t sequence) {
  const std::vector<int32_t> history = sequences[sequence].tokens;
  truncate(sequence, 0);
  sequences[sequence].usesLongRope = !sequences[sequence].usesLongRope;
  if (history.empty())
    return;
  const Feed replay{sequence, history, LogitsMode::None};
  runFeeds({&replay, 1}, 0);
}

void Context::ensureFreePages(std::span<const Feed> feeds) {
  auto hasEnoughPages = [&] {
    int64_t missingPageCount = 0;
    for (const Feed &feed : feeds) {
      missingPageCount += pages.getMissingPageCount(
          feed.sequence,
          sequences[feed.sequence].length + std::ssize(feed.tokens));
      // A recomputed sequence needs private copies of its shared pages.
      if (needsRopeSwitch(feed))
        for (size_t index = 0; pages.isShared(feed.sequence, index); ++index)
          ++missingPageCount;
    }
    return missingPageCount <= pages.getFreePageCount();
  };
  if (!hasEnoughPages()) {
    // Release the pages that were reserved ahead.
    for (int32_t sequence = 0; sequence < std::ssize(sequences); ++sequence)
      truncate(sequence, sequences[sequence].length);
    if (!hasEnoughPages())
      fail({.code = ErrorCode::ContextFull,
            .file = device.getArtifact().path(),
            .hint = "end a sequence or use a larger cache"},
           "the cache is full");
  }
}

std::vector<std::vector<Run>>
Context::splitIntoSteps(std::span<const Feed> feeds) {
  std::vector<std::vector<Run>> steps(1);
  Sizes remaining = sizes.limits;
  for (const Feed &feed : feeds) {
    Sequence &sequence = sequences[feed.sequence];
    const int64_t tailLength = sequence.checkpoints.getTailLength();
    const bool needsAllLogits = feed.logitsMode == LogitsMode::All;
    for (int32_t first = 0; first < std::ssize(feed.tokens);) {
      const int64_t pendingCount = std::ssize(feed.tokens) - first;
      int32_t count = std::min({pendingCount, remaining[Symbol::Tokens],
                                remaining[Symbol::Spans] * step::kSpanTokens});
      if (needsAllLogits || remaining[Symbol::Outputs] == 0)
        count = std::min<int64_t>(count, remaining[Symbol::Outputs]);
      if (pendingCount > tailLength)
        count = std::min<int64_t>(count, pendingCount - tailLength);
      // A sequence has one run in a step.
      if (count == 0 || (first > 0 && !steps.back().empty())) {
        steps.emplace_back();
        remaining = sizes.limits;
        continue;
      }
      const int32_t outputCount =
          needsAllLogits
              ? count
              : feed.logitsMode == LogitsMode::Last && count == pendingCount;
      steps.back().push_back(
          {.sequence = &sequence,
           .slot = feed.sequence,
           .position = sequence.length + first,
           .tokenCount = count,
           .outputCount = outputCount,
           .logits = feed.logits && needsAllLogits
                         ? feed.logits + first * vocabularySize
                         : feed.logits});
      remaining[Symbol::Tokens] -= count;
      remaining[Symbol::Outputs] -= outputCount;
      remaining[Symbol::Spans] -= divideUp(count, step::kSpanTokens);
      first += count;
    }
  }
  return steps;
}

void Context::beginRuns(std::span<Run> runs) {
  for (Run &run : runs) {
    RecurrentStateCheckpoints &checkpoints = sequences[run.slot].checkpoints;
    const auto [source, destination] =
        checkpoints.beginRun(run.position, run.getEnd());
    const int32_t first = run.slot * step::kVersionsPerSequence;
    run.state = {(first + source) * versionStride,
                 (first + destination) * versionStride};
    checkpoints.recordWrite(run.getEnd());
  }
}

/// Whether `runs` are those of the oldest step that ran ahead.
bool Context::isInFlight(std::span<const Run> runs) const {
  return runner.getInFlightCount() > 0 && isDecodeStep(runs) &&
         std::ranges::equal(runs, newestRuns,
                            [&](const Run &run, const Run &newest) {
                              return run.slot == newest.slot && !run.logits &&
                                     run.sequence->tokens[run.position] ==
                                         lastSampledTokens[run.slot];
                            });
}

/// Returns false if a sequence has no page for that step.
bool Context::launchNextStep() {
  for (const Run &run : newestRuns) {
    if (run.getEnd() == getMaxLength())
      return false;
    growPages(run.slot, run.getEnd() + 1);
    if (pages.getMissingPageCount(run.slot, run.getEnd() + 1) > 0)
      return false;
  }
  for (Run &run : newestRuns)
    ++run.position;
  beginRuns(newestRuns);
  runner.launchNext(newestRuns);
  return true;
}

void Context::runStep(std::vector<Run> runs, int32_t upcomingStepCount) {
  std::ranges::stable_partition(
      runs, [](const Run &run) { return run.tokenCount == 1; });
  if (!isInFlight(runs)) {
    runner.discard();
    beginRuns(runs);
    runner.launch(runs);
    newestRuns = runs;
  }
  while (runner.getInFlightCount() <=
             std::min(upcomingStepCount, runner.getMaxRunAheadCount()) &&
         launchNextStep()) {
  }
  const std::vector<SampledToken> outputs = runner.collect(runs);
  for (auto output = outputs.begin(); const Run &run : runs) {
    sequences[run.slot].length = run.getEnd();
    for (int32_t index = 0; index < run.outputCount; ++index) {
      lastSampledTokens[run.slot] = output++->token;
      if (lastSampledTokens[run.slot] == step::kNonFinite)
        throw describeNonFiniteLogits(device.getArtifact(), run.getEnd() - 1);
    }
  }
}

void Context::feed(std::span<const Feed> feeds,
                   std::span<int32_t> sampledTokens,
                   int32_t upcomingStepCount) {
  assert(sampledTokens.size() == feeds.size());
  device.checkUsable();
  if (stepError)
    throwError(*stepError, stepError->message);
  if (feeds.empty())
    return;
  checkFeeds(feeds);
  ensureFreePages(feeds);
  for (const Feed &feed : feeds)
    if (needsRopeSwitch(feed))
      switchRopeFactors(feed.sequence);
  runFeeds(feeds, upcomingStepCount);
  for (size_t index = 0; index < feeds.size(); ++index)
    if (feeds[index].logitsMode != LogitsMode::None)
      sampledTokens[index] = lastSampledTokens[feeds[index].sequence];
}

void Context::runFeeds(std::span<const Feed> feeds, int32_t upcomingStepCount) {
  for (const Feed &feed : feeds) {
    Sequence &sequence = sequences[feed.sequence];
    sequence.tokens.append_range(feed.tokens);
    sequence.promptLength = sequence.tokens.size();
    growPages(feed.sequence, sequence.promptLength);
  }
  const std::vector<std::vector<Run>> steps = splitIntoSteps(feeds);
  try {
    for (const std::vector<Run> &runs : steps)
      runStep(runs, steps.size() == 1 ? upcomingStepCount : 0);
    device.checkUsable();
  } catch (const std::exception &) {
    // The cache may now hold NaN, which masking would not keep out.
    stepError = describeCurrentException();
    // Overwritten weights would be the root cause.
    device.checkUsable();
    throw;
  }
}

} // namespace rlx
