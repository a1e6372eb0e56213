#include "runtime/Core/ContextSizes.h"

#include "runtime/Format/Step.h"
#include "runtime/KvCache/PageTable.h"
#include "runtime/Support/Host.h"

namespace rlx {
namespace {

using fb::Symbol;

constexpr int32_t kMaxLength = 1 << 24;
constexpr int32_t kMaxSequenceCount = 4096;
/// Bounds the buffer of logits, unless there are more sequences than this.
constexpr int64_t kDefaultOutputCount = 64;

} // namespace

int64_t getRingPageCount(const fb::PlanT &plan, int64_t stepTokenCount) {
  // A step's first token attends to a full window, from any offset in a page.
  return PageTable::getPageCount(plan.window + stepTokenCount) + 1;
}

std::optional<Sizes> computeLimits(const fb::PlanT &plan, int maxStepTokenCount,
                                   const ContextOptions &options,
                                   int32_t length) {
  Sizes requested;
  requested[Symbol::Sequences] = options.sequenceCount;
  requested[Symbol::SequencePages] = PageTable::getPageCount(length);
  requested[Symbol::Pages] =
      options.sequenceCount * requested[Symbol::SequencePages];
  if (options.cacheTokenCount > 0)
    requested[Symbol::Pages] =
        std::min(requested[Symbol::Pages],
                 PageTable::getPageCount(options.cacheTokenCount));
  requested[Symbol::Tokens] = std::min<int64_t>(
      maxStepTokenCount, int64_t{length} * options.sequenceCount);
  requested[Symbol::Outputs] =
      options.hasAllLogits
          ? requested[Symbol::Tokens]
          : std::max<int64_t>(kDefaultOutputCount, options.sequenceCount);
  requested[Symbol::Spans] =
      requested[Symbol::Tokens] / step::kSpanTokens + options.sequenceCount;

  requested[Symbol::Runs] = requested[Symbol::DecodeRows] =
      options.sequenceCount;
  if (plan.tile_tokens > 0)
    requested[Symbol::Tiles] =
        requested[Symbol::Tokens] / plan.tile_tokens + options.sequenceCount;
  requested[Symbol::States] =
      options.sequenceCount * step::kVersionsPerSequence;
  const int64_t ringPageCount =
      getRingPageCount(plan, requested[Symbol::Tokens]);
  requested[Symbol::WindowPages] =
      plan.window > 0 ? std::min(requested[Symbol::Pages],
                                 options.sequenceCount * ringPageCount)
                      : requested[Symbol::Pages];

  // Steps are split to fit the program with the largest bounds, so that every
  // step has a program.
  std::optional<Sizes> best;
  for (const auto &program : plan.programs) {
    Sizes sizes = clampToProgram(requested, *program);
    if (sizes[Symbol::Outputs] > 0 && sizes[Symbol::Spans] > 0 &&
        chooseProgram(plan, sizes) && (!best || sizes > *best))
      best = sizes;
  }
  return best;
}

int64_t findLargest(int64_t maxValue,
                    const std::function<bool(int64_t)> &fits) {
  if (maxValue > 1 && fits(maxValue))
    return maxValue;
  int64_t lower = 1;
  for (int64_t upper = maxValue; lower + 1 < upper;) {
    const int64_t middle = (lower + upper) / 2;
    (fits(middle) ? lower : upper) = middle;
  }
  return lower;
}

void checkContextOptions(const Device &device, const ContextOptions &options) {
  const std::string path = device.getArtifact().path();
  device.checkUsable();
  device.getArtifact().requireLanguageModel();
  if (options.length < 0 || options.length > kMaxLength ||
      options.sequenceCount < 1 || options.sequenceCount > kMaxSequenceCount ||
      options.cacheTokenCount < kFittedCache ||
      options.cacheTokenCount > kMaxCacheTokenCount)
    fail({.file = path, .hint = "use a smaller context"},
         "a context holds 1 to {} sequences of up to {} tokens",
         kMaxSequenceCount, kMaxLength);
  if (const auto &model = device.getArtifact().getModel();
      model.fixed_context && options.length > model.trained_context)
    fail({.file = path, .hint = "use a smaller context"},
         "the model has only {} positions, not {}", model.trained_context,
         options.length);
}

Sizes requireLimits(const Device &device, const ContextOptions &options,
                    int32_t length) {
  const std::optional<Sizes> limits = computeLimits(
      device.getPlan(), device.getLimits().maxStepTokenCount, options, length);
  if (!limits)
    fail({.file = device.getArtifact().path(), .hint = "use a smaller context"},
         "no program takes {} sequences of {} tokens", options.sequenceCount,
         length);
  return *limits;
}

int32_t findDefaultLength(const Device &device, int64_t maxLength,
                          const std::function<bool(int32_t)> &fits) {
  const int32_t length = std::min<int64_t>(
      {device.getArtifact().getModel().trained_context, kMaxLength, maxLength});
  auto getLength = [&](int64_t pageCount) {
    return std::min<int32_t>(length, pageCount * step::kPageTokens);
  };
  return getLength(
      findLargest(PageTable::getPageCount(length), [&](int64_t pageCount) {
        return fits(getLength(pageCount));
      }));
}

void checkContextFits(const Device &device, const Sizes &limits,
                      const ExecutorOptions &options, int32_t sequenceCount,
                      int32_t length) {
  const std::string path = device.getArtifact().path();
  const int64_t freeBytes = device.getFreeBytes();
  if (const int64_t requiredBytes =
          Executor::computeRequiredBytes(device.getPlan(), limits, options);
      requiredBytes > freeBytes)
    fail({.code = ErrorCode::ResourceExhausted,
          .file = path,
          .hint = "use a smaller context"},
         "a context of {} x {} tokens needs {} and {} has {} free",
         sequenceCount, length, describeBytes(requiredBytes), device.getName(),
         describeBytes(freeBytes));
  if (limits[Symbol::Pages] * step::kPageTokens > kMaxCacheTokenCount)
    fail({.file = path, .hint = "use a smaller context"},
         "a cache holds at most {} tokens", kMaxCacheTokenCount);
}

ContextSizes computeContextSizes(const Device &device,
                                 const ContextOptions &options) {
  checkContextOptions(device, options);
  auto getLimits = [&](int32_t length, int64_t cacheTokenCount) {
    ContextOptions requested = options;
    requested.cacheTokenCount = cacheTokenCount;
    return requireLimits(device, requested, length);
  };
  const int64_t budget = device.getDefaultContextBytes();
  auto fits = [&](int32_t length, int64_t cacheTokenCount) {
    return Executor::computeRequiredBytes(device.getPlan(),
                                          getLimits(length, cacheTokenCount),
                                          options.executor) <= budget;
  };

  const bool isFitted = options.cacheTokenCount == kFittedCache;
  int32_t length = options.length;
  if (length == 0)
    length = findDefaultLength(
        device, kMaxCacheTokenCount / options.sequenceCount,
        [&](int32_t tokenCount) {
          return fits(tokenCount,
                      isFitted ? tokenCount : options.cacheTokenCount);
        });
  int64_t cacheTokenCount = options.cacheTokenCount;
  if (isFitted)
    cacheTokenCount = std::max<int64_t>(
        length,
        step::kPageTokens *
            findLargest(std::min(options.sequenceCount *
                                     PageTable::getPageCount(length),
                                 kMaxCacheTokenCount / step::kPageTokens),
                        [&](int64_t pageCount) {
                          return fits(length, pageCount * step::kPageTokens);
                        }));
  const Sizes limits = getLimits(length, cacheTokenCount);
  checkContextFits(device, limits, options.executor, options.sequenceCount,
                   length);
  return {length, limits};
}

} // namespace rlx
