// The interface that each back end implements.
#pragma once

#include "runtime/Format/Artifact.h"
#include "runtime/Support/Fork.h"

#include <optional>

namespace rlx {

/// A dispatch whose sizes and addresses are known. Its grid is not empty.
struct Launch {
  const fb::DispatchT *dispatch;
  std::array<int32_t, 3> grid;
  /// An address each, or an i32 in the low half.
  std::vector<uint64_t> arguments;
};

/// A launch's start and end, in seconds from the start of its program.
struct Interval {
  double start;
  double end;
};

/// Counts of a queue's repeated programs, by the state of their CUDA graph.
struct GraphStatistics {
  int32_t liveCount = 0;
  int32_t failedCount = 0;
  /// The subset of `failedCount` that is never retried.
  int32_t abandonedCount = 0;
  int32_t ineligibleCount = 0;
  int32_t totalCount = 0;
  int64_t captureCount = 0;
  int64_t failureCount = 0;
  std::string lastError;
};

/// A program at one step shape, ready for its queue.
class Executable {
public:
  virtual ~Executable() = default;
  virtual void run() = 0;
  /// Runs and times each launch separately. Blocks.
  virtual std::vector<Interval> profile() = 0;
};

/// Device memory and an in-order stream of work. Only `read` and `wait` must
/// block. Not thread-safe.
class Queue {
public:
  struct SharedAllocation {
    uint64_t address;
    std::byte *host;
  };

  virtual ~Queue() = default;
  /// Zeroed, aligned to kBufferAlignment, and freed with the queue.
  virtual uint64_t allocate(size_t bytes) = 0;
  /// The same, mapped so that the host can read what kernels write.
  virtual SharedAllocation allocateShared(size_t bytes) = 0;
  /// `bytes` may change as soon as this returns.
  virtual void write(uint64_t address, std::span<const std::byte> bytes) = 0;
  virtual void fill(uint64_t address, size_t bytes, std::byte value) = 0;
  virtual void read(uint64_t address, std::span<std::byte> output) = 0;
  /// `isRepeated` hints that it will run often. It must not outlive the queue.
  virtual std::unique_ptr<Executable> prepare(std::vector<Launch> launches,
                                              bool isRepeated) = 0;
  /// Both throw if earlier work failed.
  virtual bool isIdle() = 0;
  virtual void wait() = 0;
  virtual GraphStatistics getGraphStatistics() const { return {}; }
};

enum class LogLevel : uint8_t { Debug, Info, Warning };
using Log = std::function<void(LogLevel, const std::string &)>;

struct LoadOptions {
  /// Empty selects the best variant that the device supports.
  std::string variant;
  int threadCount = 1;
  /// Replay repeated steps as graphs, where the back end has them.
  bool useGraphs = true;
  /// A graph is abandoned after this many consecutive failures.
  int maxGraphAttemptCount = 5;
  /// May be called from any thread that uses the device.
  Log log = [](LogLevel, const std::string &) {};
};

/// One target of an artifact, loaded. Thread-safe.
class Device {
public:
  struct Limits {
    int maxStepTokenCount;
    /// How many decode steps to queue beyond the one awaited.
    int maxRunAheadStepCount;
    /// An engine pads a larger decode step to one of a few sizes.
    int maxUnpaddedRowCount = INT32_MAX;
    /// What a decode step of several rows adds to the time of one row, as a
    /// fraction of it: once, and for each further row.
    float multiRowCost = 0.3F;
    float rowCost = 0.1F;
  };

  virtual ~Device() = default;

  const Artifact &getArtifact() const { return loadedArtifact; }
  const fb::TargetT &getTarget() const { return loadedTarget; }
  const fb::PlanT &getPlan() const { return loadedPlan; }

  /// For display: "NVIDIA H100 80GB HBM3".
  virtual std::string getName() const = 0;
  virtual Limits getLimits() const = 0;
  virtual int64_t getFreeBytes() const = 0;
  /// The memory for a context of default size. It leaves a margin for the
  /// driver and other programs.
  virtual int64_t getDefaultContextBytes() const {
    return getFreeBytes() / 10 * 9;
  }
  /// Whether kernels read the weights from the artifact's mapping.
  virtual bool hasMappedWeights() const { return true; }
  /// Whether a forked child can use its copy of the device.
  virtual bool supportsFork() const { return false; }
  virtual uint64_t getWeightAddress(const fb::WeightT &weight) const = 0;
  /// It must not outlive the device.
  virtual std::unique_ptr<Queue> createQueue() = 0;

  /// Throws in a forked child that cannot use the device, and if the weights
  /// that kernels read were overwritten. Call it before enqueuing work, and
  /// again before returning its results.
  void checkUsable() const;

protected:
  Device(const Artifact &artifact, const fb::TargetT &target)
      : loadedArtifact(artifact), loadedTarget(target),
        loadedPlan(artifact.readPlan(target)) {}

private:
  const Artifact &loadedArtifact;
  const fb::TargetT &loadedTarget;
  fb::PlanT loadedPlan;
  ProcessOwner owner;
};

/// Throws `DeviceUnavailable` if `owner`, which initialised a GPU driver, is a
/// parent of this process.
void checkDriverNotInherited(const ProcessOwner &owner);

/// The last variant of `backend` that `device` can run, or `variant` if that is
/// not empty. Throws `DeviceUnavailable`.
const fb::TargetT &
selectTarget(const Artifact &artifact, std::string_view backend,
             std::string_view variant, std::string_view device,
             const std::function<bool(std::string_view variant)> &canRun);

} // namespace rlx
