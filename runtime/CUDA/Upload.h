// Uploads an artifact's weights to the GPU and verifies their checksums.
#pragma once

#include "runtime/CUDA/Gpu.h"
#include "runtime/Format/Artifact.h"

#include <future>

namespace rlx::cuda {

/// Reads weights into the page cache until destroyed, while the driver starts.
class WeightPrefetcher {
public:
  WeightPrefetcher(const Artifact &artifact, int threadCount);
  ~WeightPrefetcher() { stop(); }
  void stop() { isStopped = true; }

private:
  std::atomic<bool> isStopped = false;
  std::future<void> task;
};

/// All weight sections in one allocation, at their relative file offsets.
class DeviceWeights {
public:
  DeviceWeights(const Gpu &gpu, const Artifact &artifact, int threadCount);

  uint64_t getAddress(size_t fileOffset) const {
    return getDeviceAddress(memory) + fileOffset - firstOffset;
  }

private:
  size_t firstOffset = 0;
  Owned<std::byte *> memory;
};

} // namespace rlx::cuda
