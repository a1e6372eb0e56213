// How an engine divides its device's memory.
#pragma once

#include "runtime/Core/ContextSizes.h"

namespace rlx {

enum class SpeculationMode : uint8_t { Auto, Off, Ngram };

/// engine.h documents the fields. 0 selects a default.
struct EngineOptions {
  int32_t length = 0;
  int32_t slotCount = 0;
  int64_t cacheTokenCount = 0;
  int64_t maxCacheTokenCount = 0;
  int32_t maxSlotCount = 0;
  bool hasPrefixCache = true;
  bool hasAllLogits = false;
  SpeculationMode speculation = SpeculationMode::Auto;
  ExecutorOptions executor;
};

struct EngineSizes {
  int32_t length;
  int32_t slotCount;
  /// The pages, window pages and states that requests may use.
  std::array<int32_t, 3> blockCounts;
  /// Whether `limits` include what a `StepRunner` needs for padding.
  bool reservesPadding;
  Sizes limits;
};

/// Throws `Error` if the engine does not fit the device.
EngineSizes computeEngineSizes(const Device &device,
                               const EngineOptions &options);

} // namespace rlx
