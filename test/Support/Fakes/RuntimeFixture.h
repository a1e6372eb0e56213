#pragma once

#include "runtime/CPU/CpuDevice.h"
#include "runtime/CUDA/CudaDevice.h"
#include "runtime/Core/Context.h"
#include "runtime/Sampling/Sampler.h"
#include "test/Support/Fakes/FakeDriver.h"
#include "test/Support/Fakes/FakeModel.h"

namespace rlx::test {

/// The fake model's artifact, ready to load on the CPU or through a fake
/// driver.
struct RuntimeFixture {
  explicit RuntimeFixture(const FakeModel &model = {})
      : file(model), artifact(file.path) {}

  Device &load(std::string_view backend, LoadOptions options = {}) {
    options.threadCount = 3;
    options.log = [this](LogLevel level, const std::string &message) {
      if (level != LogLevel::Debug)
        log += message + "\n";
    };
    device = backend == "cpu" ? cpu::load(artifact, options)
                              : cuda::load(artifact, options, driver.table);
    return *device;
  }

  TemporaryFile file;
  Artifact artifact;
  FakeDriver driver;
  std::string log;
  std::unique_ptr<Device> device;
};

/// The token that the fake model samples after `history`.
inline int32_t getExpectedToken(std::span<const int32_t> history,
                                const step::Sampling &sampling) {
  return sampleToken(getExpectedLogits(history), sampling, history.size() - 1);
}

/// Generates on sequence 0, and throws if a token is wrong.
class Generator {
public:
  explicit Generator(Device &device, const ContextOptions &options = {})
      : context(device, options),
        sampling(getDefaultSampling(device.getArtifact().getModel())) {}

  void decode(int32_t stepCount, bool shouldRunAhead = false) {
    while (stepCount-- > 0) {
      const Feed feed{0, std::span(history).last(1)};
      int32_t token = 0;
      context.feed({&feed, 1}, {&token, 1}, shouldRunAhead ? stepCount : 0);
      if (token != getExpectedToken(history, sampling))
        throw std::logic_error(
            formatText("wrong token at position {}", history.size()));
      history.push_back(token);
    }
  }

  Context context;
  step::Sampling sampling;
  /// The last has not been fed.
  std::vector<int32_t> history = {1};
};

} // namespace rlx::test
