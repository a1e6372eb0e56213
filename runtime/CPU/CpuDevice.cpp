#include "runtime/CPU/CpuDevice.h"

#include "runtime/CPU/Features.h"
#include "runtime/CPU/ThreadPool.h"
#include "runtime/Support/AddressSpace.h"
#include "runtime/Support/Host.h"
#include "runtime/Support/Stopwatch.h"

#include <algorithm>
#include <deque>
#include <sys/mman.h>

namespace rlx::cpu {
namespace {

/// Zero pages, which cost nothing until they are touched.
class AnonymousMapping {
public:
  explicit AnonymousMapping(size_t bytes)
      : size(bytes),
        start(mmap(nullptr, size, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
    if (start == MAP_FAILED)
      fail({.code = ErrorCode::ResourceExhausted,
            .hint = "use a smaller context"},
           "cannot allocate {}: {}", describeBytes(size), describeErrno());
  }
  AnonymousMapping(const AnonymousMapping &) = delete;
  AnonymousMapping &operator=(const AnonymousMapping &) = delete;
  ~AnonymousMapping() { munmap(start, size); }

  char *data() const { return static_cast<char *>(start); }
  void makeExecutable() const {
    if (mprotect(start, size, PROT_READ | PROT_EXEC) != 0)
      fail({.code = ErrorCode::SystemFailure,
            .hint = "allow this program executable memory; macOS's hardened "
                    "runtime needs the entitlement "
                    "com.apple.security.cs.allow-unsigned-executable-memory"},
           "cannot map the artifact's code: {}", describeErrno());
    __builtin___clear_cache(data(), data() + size);
  }

private:
  size_t size;
  void *start;
};

/// The kernels and threads that the queues of a device share.
class Engine {
public:
  Engine(int threadCount, size_t scratchBytes)
      : threadCount(threadCount), scratchBytes(scratchBytes),
        current(new ProcessPool(threadCount, scratchBytes)) {}
  Engine(const Engine &) = delete;
  Engine &operator=(const Engine &) = delete;
  ~Engine() {
    if (!current.load()->owner.isInherited())
      delete current.load();
  }

  /// A forked child gets a new pool. The inherited one has no threads and may
  /// hold locks, so it can be neither used nor destroyed.
  ThreadPool &getThreadPool() {
    ProcessPool *existing = current;
    if (existing->owner.isInherited()) {
      auto created = std::make_unique<ProcessPool>(threadCount, scratchBytes);
      if (current.compare_exchange_strong(existing, created.get()))
        existing = created.release();
    }
    return existing->pool;
  }

  std::vector<Kernel> kernels;

private:
  struct ProcessPool {
    ProcessPool(int threadCount, size_t scratchBytes)
        : pool(threadCount, scratchBytes) {}

    ProcessOwner owner;
    ThreadPool pool;
  };

  int threadCount;
  size_t scratchBytes;
  std::atomic<ProcessPool *> current;
};

class CpuExecutable : public Executable {
public:
  CpuExecutable(Engine &engine, std::vector<Launch> resolvedLaunches)
      : engine(engine), launches(std::move(resolvedLaunches)) {
    for (const Launch &launch : launches)
      jobs.push_back({engine.kernels[launch.dispatch->kernel],
                      launch.arguments.data(), launch.grid});
  }

  void run() override { engine.getThreadPool().run(jobs); }

  std::vector<Interval> profile() override {
    const Stopwatch watch;
    std::vector<Interval> intervals;
    for (const KernelJob &job : jobs) {
      double start = watch.seconds();
      engine.getThreadPool().run({&job, 1});
      intervals.push_back({start, watch.seconds()});
    }
    return intervals;
  }

private:
  Engine &engine;
  std::vector<Launch> launches;
  std::vector<KernelJob> jobs;
};

/// Does all work at once, before the call returns.
class CpuQueue : public Queue {
public:
  explicit CpuQueue(Engine &engine) : engine(engine) {}

  uint64_t allocate(size_t bytes) override {
    return reinterpret_cast<uint64_t>(allocations.emplace_back(bytes).data());
  }
  SharedAllocation allocateShared(size_t bytes) override {
    uint64_t address = allocate(bytes);
    return {address, toPointer(address)};
  }
  void write(uint64_t address, std::span<const std::byte> bytes) override {
    std::ranges::copy(bytes, toPointer(address));
  }
  void fill(uint64_t address, size_t bytes, std::byte value) override {
    std::fill_n(toPointer(address), bytes, value);
  }
  void read(uint64_t address, std::span<std::byte> output) override {
    std::copy_n(toPointer(address), output.size(), output.begin());
  }
  std::unique_ptr<Executable> prepare(std::vector<Launch> launches,
                                      bool) override {
    return std::make_unique<CpuExecutable>(engine, std::move(launches));
  }
  bool isIdle() override { return true; }
  void wait() override {}

private:
  static std::byte *toPointer(uint64_t address) {
    return reinterpret_cast<std::byte *>(address);
  }

  Engine &engine;
  std::deque<AnonymousMapping> allocations;
};

size_t getMaxScratchBytes(const fb::PlanT &plan) {
  int32_t maxBytes = 0;
  for (const auto &kernel : plan.kernels)
    maxBytes = std::max(maxBytes, kernel->shared_bytes);
  return maxBytes;
}

class CpuDevice : public Device {
public:
  CpuDevice(const Artifact &artifact, const fb::TargetT &target,
            const std::string &blob, int threadCount)
      : Device(artifact, target), threadCount(threadCount), code(blob.size()),
        engine(threadCount, getMaxScratchBytes(getPlan())) {
    std::ranges::copy(blob, code.data());
    code.makeExecutable();
    for (const auto &kernel : getPlan().kernels) {
      if (kernel->entry >= std::ssize(blob))
        artifact.failCorrupt("kernel '{}' is outside the code", kernel->name);
      engine.kernels.push_back(
          reinterpret_cast<Kernel>(code.data() + kernel->entry));
    }
    // This also faults the weights in, on every thread.
    artifact.checkWeights(threadCount);
  }

  std::string getName() const override {
    return "the CPU (" + std::to_string(threadCount) +
           (threadCount == 1 ? " thread)" : " threads)");
  }
  Limits getLimits() const override { return kLimits; }
  int64_t getFreeBytes() const override {
    // Weights that exceed memory are paged in again from the file.
    const int64_t memoryBytes = getAllowedMemoryBytes();
    return std::min(
        getMappableBytes(),
        std::max<int64_t>(memoryBytes / 8, memoryBytes - getArtifact().size()));
  }
  int64_t getDefaultContextBytes() const override {
    // Later threads need address space for their stacks and malloc arenas.
    return std::min(Device::getDefaultContextBytes(), getMappableBytes() / 2);
  }
  bool supportsFork() const override { return true; }
  uint64_t getWeightAddress(const fb::WeightT &weight) const override {
    return reinterpret_cast<uint64_t>(getArtifact().getWeightAddress(weight));
  }
  std::unique_ptr<Queue> createQueue() override {
    return std::make_unique<CpuQueue>(engine);
  }

private:
  int threadCount;
  AnonymousMapping code;
  Engine engine;
};

} // namespace

const fb::TargetT &findTarget(const Artifact &artifact,
                              std::string_view variant) {
  return selectTarget(artifact, "cpu", variant, "this processor", canRun);
}

std::unique_ptr<Device> load(const Artifact &artifact,
                             const LoadOptions &options) {
  const fb::TargetT &target = findTarget(artifact, options.variant);
  const fb::SectionT *native = artifact.findSection(target, "native");
  if (!native || native->size == 0)
    artifact.failCorrupt("target {} has no code", target.variant);
  return std::make_unique<CpuDevice>(
      artifact, target, artifact.readSection(*native), options.threadCount);
}

} // namespace rlx::cpu
