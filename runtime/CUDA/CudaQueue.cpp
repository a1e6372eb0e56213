#include "runtime/CUDA/CudaQueue.h"

#include "runtime/CUDA/CudaExecutable.h"

#include <cstring>

namespace rlx::cuda {
namespace {

/// The token masks of a step of 64 sequences, or the inputs of many steps.
constexpr size_t kStagingBytes = size_t{2} << 20;

class CudaQueue : public Queue {
public:
  CudaQueue(const Gpu &gpu, const Kernels &kernels, const fb::PlanT &plan,
            const LoadOptions &options)
      : gpu(gpu), state{gpu, kernels, plan, options, gpu.createStream()},
        stream(state.stream.get()), staging(gpu.allocatePinned(kStagingBytes)) {
  }

  /// Freeing memory need not wait for the work that uses it.
  ~CudaQueue() override {
    Gpu::Scope scope(gpu);
    gpu.cuStreamSynchronize.call(stream);
  }

  uint64_t allocate(size_t bytes) override {
    Gpu::Scope scope(gpu);
    uint64_t address =
        getDeviceAddress(deviceAllocations.emplace_back(gpu.allocate(bytes)));
    fill(address, bytes, std::byte{0});
    return address;
  }

  SharedAllocation allocateShared(size_t bytes) override {
    Gpu::Scope scope(gpu);
    void *host =
        mappedAllocations
            .emplace_back(gpu.allocatePinned(bytes, kHostAllocDeviceMap))
            .get();
    std::memset(host, 0, bytes);
    uint64_t address = 0;
    gpu(&Driver::cuMemHostGetDevicePointer, &address, host, 0);
    return {address, static_cast<std::byte *>(host)};
  }

  void write(uint64_t address, std::span<const std::byte> bytes) override {
    Gpu::Scope scope(gpu);
    for (size_t offset = 0; offset < bytes.size(); offset += kStagingBytes) {
      size_t count = std::min(kStagingBytes, bytes.size() - offset);
      if (stagedBytes + count > kStagingBytes)
        wait();
      void *slot = static_cast<std::byte *>(staging.get()) + stagedBytes;
      std::memcpy(slot, &bytes[offset], count);
      gpu(&Driver::cuMemcpyHtoDAsync, address + offset, slot, count, stream);
      stagedBytes += alignUp(count, 64);
    }
  }

  void fill(uint64_t address, size_t bytes, std::byte value) override {
    Gpu::Scope scope(gpu);
    gpu(&Driver::cuMemsetD8Async, address, static_cast<uint8_t>(value), bytes,
        stream);
  }

  void read(uint64_t address, std::span<std::byte> output) override {
    Gpu::Scope scope(gpu);
    gpu(&Driver::cuMemcpyDtoHAsync, output.data(), address, output.size(),
        stream);
    wait();
  }

  std::unique_ptr<Executable> prepare(std::vector<Launch> launches,
                                      bool isRepeated) override {
    Gpu::Scope scope(gpu);
    return std::make_unique<CudaExecutable>(state, std::move(launches),
                                            isRepeated);
  }

  bool isIdle() override {
    Gpu::Scope scope(gpu);
    Result result = gpu.cuStreamQuery.call(stream);
    if (result != kNotReady)
      gpu.check(gpu.cuStreamQuery.name, result);
    return result == kSuccess;
  }

  void wait() override {
    Gpu::Scope scope(gpu);
    gpu(&Driver::cuStreamSynchronize, stream);
    stagedBytes = 0;
  }

  GraphStatistics getGraphStatistics() const override {
    using State = GraphTracker::State;
    GraphStatistics statistics = state.history;
    for (const GraphTracker *tracker : state.trackers) {
      State trackerState = tracker->getState();
      statistics.liveCount += trackerState == State::Live;
      statistics.failedCount +=
          trackerState == State::Retrying || trackerState == State::Abandoned;
      statistics.abandonedCount += trackerState == State::Abandoned;
      statistics.ineligibleCount += trackerState == State::Ineligible;
      ++statistics.totalCount;
    }
    return statistics;
  }

private:
  const Gpu &gpu;
  StreamState state;
  Stream stream;
  std::vector<Owned<std::byte *>> deviceAllocations;
  std::vector<Owned<void *>> mappedAllocations;
  /// Pinned. Copies since the last wait may still be reading `stagedBytes`
  /// bytes.
  Owned<void *> staging;
  size_t stagedBytes = 0;
};

} // namespace

std::unique_ptr<Queue> createQueue(const Gpu &gpu, const Kernels &kernels,
                                   const fb::PlanT &plan,
                                   const LoadOptions &options) {
  Gpu::Scope scope(gpu);
  return std::make_unique<CudaQueue>(gpu, kernels, plan, options);
}

} // namespace rlx::cuda
