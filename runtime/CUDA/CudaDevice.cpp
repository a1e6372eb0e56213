#include "runtime/CUDA/CudaDevice.h"

#include "runtime/CUDA/CudaQueue.h"
#include "runtime/CUDA/Upload.h"
#include "runtime/Support/Stopwatch.h"

namespace rlx::cuda {
namespace {

using LogMilestone = std::function<void(const std::string &)>;

class CudaDevice : public Device {
public:
  CudaDevice(const Artifact &artifact, const fb::TargetT &target,
             LoadOptions options, std::shared_ptr<const Gpu> gpu)
      : Device(artifact, target), options(std::move(options)),
        gpu(std::move(gpu)) {}

  /// Loads the weights and the code, concurrently. Needs the context.
  void loadWeightsAndCode(const LogMilestone &logMilestone) {
    auto upload = std::async(std::launch::async, [&] {
      weights.emplace(*gpu, getArtifact(), options.threadCount);
    });
    kernels.emplace(*gpu, *this, options.log);
    logMilestone("the code is loaded");
    upload.get();
    logMilestone("the weights are uploaded");
  }

  std::string getName() const override { return gpu->name; }
  Limits getLimits() const override { return kLimits; }
  bool hasMappedWeights() const override { return false; }
  int64_t getFreeBytes() const override {
    Gpu::Scope scope(*gpu);
    return gpu->getFreeBytes();
  }
  uint64_t getWeightAddress(const fb::WeightT &weight) const override {
    return weights->getAddress(getArtifact().getFileOffset(weight));
  }
  std::unique_ptr<Queue> createQueue() override {
    return cuda::createQueue(*gpu, *kernels, getPlan(), options);
  }

private:
  LoadOptions options;
  std::shared_ptr<const Gpu> gpu;
  std::optional<DeviceWeights> weights;
  std::optional<Kernels> kernels;
};

const fb::TargetT &findTargetForGpu(const Gpu &gpu, const Artifact &artifact,
                                    std::string_view variant) {
  return selectTarget(artifact, "cuda", variant,
                      gpu.name + " (sm_" + std::to_string(gpu.capability) + ")",
                      [&](std::string_view candidate) {
                        return canRun(candidate, gpu.capability);
                      });
}

} // namespace

const fb::TargetT &findTarget(const Artifact &artifact,
                              std::string_view variant) {
  return findTargetForGpu(Gpu(Driver::open(), artifact.path()), artifact,
                          variant);
}

std::unique_ptr<Device> load(const Artifact &artifact,
                             const LoadOptions &options, const Driver &driver) {
  const LogMilestone logMilestone =
      [&, watch = Stopwatch()](const std::string &event) {
        options.log(LogLevel::Debug,
                    event + " after " + std::to_string(watch.seconds()) + " s");
      };
  // The driver is slow to start, so the work that needs no GPU overlaps with
  // it.
  WeightPrefetcher prefetch(artifact, options.threadCount);
  auto gpu = std::make_shared<Gpu>(driver, artifact.path());
  const fb::TargetT &target = findTargetForGpu(*gpu, artifact, options.variant);
  logMilestone("the driver is ready");
  auto context = std::async(std::launch::async, [&] { gpu->createContext(); });
  auto device = std::make_unique<CudaDevice>(artifact, target, options, gpu);
  context.get();
  prefetch.stop();
  logMilestone("the CUDA context is ready");
  device->loadWeightsAndCode(logMilestone);
  return device;
}

} // namespace rlx::cuda
