#pragma once

#include "runtime/Core/Executor.h"

namespace rlx {

constexpr int64_t kFittedCache = -1;
/// So that a token's row of the cache has a 32-bit index.
constexpr int64_t kMaxCacheTokenCount = int64_t{1} << 30;

struct ContextOptions {
  /// The maximum sequence length. 0 is the trained context, as far as memory
  /// allows.
  int32_t length = 0;
  int32_t sequenceCount = 1;
  /// The size of the shared KV cache. 0 gives each its full length, and
  /// kFittedCache as much of that as memory allows.
  int64_t cacheTokenCount = 0;
  /// Allocate memory for the logits of every token in a step.
  bool hasAllLogits = false;
  ExecutorOptions executor;
};

struct ContextSizes {
  int32_t length;
  /// The context's fixed sizes, and the maximum sizes of a step.
  Sizes limits;
};

/// The limits for sequences of `length`. Empty if no program accepts them.
std::optional<Sizes> computeLimits(const fb::PlanT &plan, int maxStepTokenCount,
                                   const ContextOptions &options,
                                   int32_t length);

/// Throws `Error` if the context does not fit the device.
ContextSizes computeContextSizes(const Device &device,
                                 const ContextOptions &options);

// The steps of that, which also size an engine. They throw `Error`.

void checkContextOptions(const Device &device, const ContextOptions &options);
Sizes requireLimits(const Device &device, const ContextOptions &options,
                    int32_t length);
/// The trained context, as far as it `fits`.
int32_t findDefaultLength(const Device &device, int64_t maxLength,
                          const std::function<bool(int32_t)> &fits);
void checkContextFits(const Device &device, const Sizes &limits,
                      const ExecutorOptions &options, int32_t sequenceCount,
                      int32_t length);

/// The window pages that one sequence touches in a step.
int64_t getRingPageCount(const fb::PlanT &plan, int64_t stepTokenCount);
/// Binary search for the largest value in [1, `maxValue`] that `fits`, else 1.
int64_t findLargest(int64_t maxValue, const std::function<bool(int64_t)> &fits);

} // namespace rlx
