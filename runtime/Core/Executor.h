#pragma once

#include "runtime/Core/InputStagingBuffer.h"
#include "runtime/Core/KvTraffic.h"
#include "runtime/Core/MemoryPlan.h"

namespace rlx {

struct DispatchProfile {
  const fb::ProgramT &program;
  const fb::DispatchT &dispatch;
  const fb::KernelT &kernel;
  /// The index in its program.
  int32_t index;
  Interval interval;
  /// The total size of the weights among its arguments.
  int64_t weightBytes;
  std::array<int32_t, 3> grid;
  /// An upper bound on the weight bytes that this step reads.
  int64_t usedBytes;
  /// The State bytes that it accesses, according to the plan.
  int64_t stateBytes;
};

struct ExecutorOptions {
  /// Surround buffers with guard bytes, check them after each step, and start
  /// each step with NaN in Scratch.
  bool hasGuardBytes = false;
  /// If set, steps run slowly and report each dispatch.
  std::function<void(const DispatchProfile &)> profile;
};

/// A plan's buffers on a device, and its programs resolved for each step shape.
/// It does not interpret the buffers' contents.
class Executor {
public:
  struct Buffer {
    uint64_t address = 0;
    size_t bytes = 0;
    /// Set for a buffer that the host can poll.
    std::byte *host = nullptr;
  };

  /// A step can run in two parts, divided before the first dispatch that reads
  /// the token masks.
  enum class Part : uint8_t { Whole, Forward, Sampling };

  /// `limits` is as for `MemoryPlan`.
  Executor(Device &device, const Sizes &limits, ExecutorOptions options);
  ~Executor();

  static int64_t computeRequiredBytes(const fb::PlanT &plan,
                                      const Sizes &limits,
                                      const ExecutorOptions &options);

  /// Null if the plan has none of that name. Throws `Error` if it has fewer
  /// than `minBytes`.
  const Buffer *findBuffer(fb::BufferKind kind, std::string_view name,
                           size_t minBytes = 0) const;
  InputStagingBuffer::Field getInputField(std::string_view input) const;
  InputStagingBuffer &getInputs() { return stagingBuffer; }
  Queue &getQueue() const { return *queue; }
  const Sizes &getLimits() const { return limits; }
  bool isProfiling() const { return bool(options.profile); }

  /// Uploads the dirty inputs and enqueues a step. Only profiling uses
  /// `sequences`.
  void run(const Sizes &sizes, bool isRepeated,
           std::span<const StepSequence> sequences = {},
           Part part = Part::Whole);
  /// Queues the plan's `prepare`, if it has one, for `sizes` within the limits.
  void prepare(const Sizes &sizes);
  /// Zeroes element `index` of each State buffer that is an array of `symbol`.
  void clearStateElement(fb::Symbol symbol, int32_t index);

private:
  struct ResolvedStep {
    const fb::ProgramT *program;
    Sizes sizes;
    BufferLayout scratch;
    std::vector<const fb::DispatchT *> dispatches;
    std::vector<std::array<int32_t, 3>> grids;
    std::unique_ptr<Executable> executable;
    bool isRepeated;
  };

  void bindBuffers(const BufferLayout &layout, uint64_t base,
                   std::byte *host = nullptr);
  const ResolvedStep &resolve(const Sizes &sizes, bool isRepeated, Part part);
  ResolvedStep resolve(const fb::ProgramT &program, const Sizes &sizes,
                       bool isRepeated, Part part);
  void execute(const ResolvedStep &step,
               std::span<const StepSequence> sequences);
  std::optional<Launch> resolve(const fb::DispatchT &dispatch,
                                const Sizes &sizes) const;
  void profileStep(const ResolvedStep &step,
                   std::span<const StepSequence> sequences);
  void checkGuards(const ResolvedStep &step);

  Device &device;
  const fb::PlanT &plan;
  ExecutorOptions options;
  Sizes limits;
  MemoryPlan memoryPlan;
  std::unique_ptr<Queue> queue;
  std::vector<Buffer> buffers;
  uint64_t inputBase = 0;
  uint64_t scratchBase = 0;
  InputStagingBuffer stagingBuffer;
  std::map<std::pair<Sizes, Part>, ResolvedStep> resolvedSteps;
  std::optional<ResolvedStep> prepareStep;
};

} // namespace rlx
