#pragma once

#include "runtime/CUDA/Driver.h"

#include <atomic>
#include <map>
#include <mutex>
#include <vector>

namespace rlx::test {

/// A CUDA driver that runs the fake model's kernels, counts calls and fails on
/// demand. As on a GPU, a stream's work runs asynchronously, on another thread.
/// Only one may exist at a time.
class FakeDriver {
public:
  static constexpr cuda::Result kInjected = 901;

  FakeDriver();
  ~FakeDriver();

  /// Makes the next `count` calls of `function` fail.
  void failNext(const std::string &function, int count = 1,
                cuda::Result result = kInjected);
  int getCallCount(const std::string &function);
  /// Counts a call and returns its injected result.
  cuda::Result recordCall(const std::string &function);

  cuda::Driver table;
  int capability = 90;
  size_t memoryBytes = size_t{1} << 30;
  /// As if a kernel had faulted: none runs, and streams report the error.
  std::atomic<bool> hasFaulted = false;

  /// Resources created and not released.
  std::atomic<int> liveResourceCount = 0;
  std::string loadedImage;
  /// For each launch, whether it may overlap the one before.
  std::vector<bool> isDependentLaunch;

private:
  std::mutex mutex;
  std::map<std::string, int> callCounts;
  std::map<std::string, std::pair<int, cuda::Result>> failures;
};

} // namespace rlx::test
