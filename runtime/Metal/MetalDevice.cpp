// The Metal back end. The GPU shares the host's memory, so an address is a host
// pointer, and weights are read where the artifact is mapped.
#include "runtime/Metal/MetalDevice.h"

#include "runtime/Support/Host.h"

#define NS_PRIVATE_IMPLEMENTATION
#define MTL_PRIVATE_IMPLEMENTATION
#include <Metal/Metal.hpp>

#include <algorithm>
#include <mutex>
#include <utility>

namespace rlx::metal {
namespace {

constexpr size_t kMaxBufferSlotCount = 31;
constexpr size_t kSimdWidth = 32;

struct Release {
  void operator()(auto *object) const { object->release(); }
};
template <typename Object>
using Owned = std::unique_ptr<Object, Release>;

/// Releases autoreleased objects, such as strings and encoders.
Owned<NS::AutoreleasePool> createAutoreleasePool() {
  return Owned<NS::AutoreleasePool>(NS::AutoreleasePool::alloc()->init());
}

NS::String *toNsString(const std::string &text) {
  return NS::String::string(text.c_str(), NS::UTF8StringEncoding);
}

std::string describeError(const NS::Error *error) {
  return error ? error->localizedDescription()->utf8String()
               : "Metal gave no reason";
}

std::string getGpuName(const MTL::Device &gpu) {
  auto pool = createAutoreleasePool();
  return gpu.name()->utf8String();
}

/// By the address of their first byte.
using Buffers = std::map<uint64_t, Owned<MTL::Buffer>>;

/// The code and the weights, which all queues share.
class Program {
public:
  Program(MTL::Device &gpu, const Device &device, const LoadOptions &options)
      : gpu(gpu), device(device), isSerial(!options.useGraphs),
        pipelines(device.getPlan().kernels.size()) {
    loadLibrary();
    device.getArtifact().checkWeights(options.threadCount);
    for (const auto &section : device.getArtifact().getManifest().sections)
      if (section->kind == kWeightsSection)
        wrapWeightSegment(device.getArtifact().getSectionBytes(*section));
    if (gpu.currentAllocatedSize() > gpu.recommendedMaxWorkingSetSize())
      options.log(LogLevel::Warning,
                  "the weights exceed the " +
                      describeBytes(gpu.recommendedMaxWorkingSetSize()) +
                      " that Metal recommends, so steps may be slow or fail");
  }

  /// Created lazily, since most runs use few of the kernels.
  MTL::ComputePipelineState *getPipeline(int32_t kernel) {
    std::scoped_lock lock(mutex);
    if (!pipelines[kernel])
      pipelines[kernel] = createPipeline(*device.getPlan().kernels[kernel]);
    return pipelines[kernel].get();
  }

  template <typename... Args>
  [[noreturn]] void failWithPath(FormatString<Args...> format,
                                 const Args &...arguments) const {
    fail(
        {.code = ErrorCode::SystemFailure, .file = device.getArtifact().path()},
        format, arguments...);
  }

  MTL::Device &gpu;
  const Device &device;
  const bool isSerial;
  Buffers weights;

private:
  void loadLibrary() {
    const Artifact &artifact = device.getArtifact();
    auto pool = createAutoreleasePool();
    NS::Error *error = nullptr;
    const fb::SectionT *binary =
        artifact.findSection(device.getTarget(), "metallib");
    if (binary) {
      std::string bytes = artifact.readSection(*binary);
      dispatch_data_t data =
          dispatch_data_create(bytes.data(), bytes.size(), nullptr,
                               DISPATCH_DATA_DESTRUCTOR_DEFAULT);
      library.reset(gpu.newLibrary(data, &error));
      dispatch_release(data);
    } else if (const auto *source =
                   artifact.findSection(device.getTarget(), "msl")) {
      Owned<MTL::CompileOptions> options(MTL::CompileOptions::alloc()->init());
      options->setLanguageVersion(MTL::LanguageVersion3_1);
      // Kernels rely on infinities, and on the order of their roundings.
      options->setFastMathEnabled(false);
      library.reset(gpu.newLibrary(toNsString(artifact.readSection(*source)),
                                   options.get(), &error));
    } else {
      artifact.failCorrupt("target {} has no code", device.getTarget().variant);
    }
    if (!library)
      failWithPath(
          "Metal rejected the {} ({}); it needs macOS 14, or use --device cpu",
          binary ? "metallib" : "MSL", describeError(error));
  }

  void wrapWeightSegment(std::span<const std::byte> segment) {
    if (segment.size() > gpu.maxBufferLength())
      fail({.code = ErrorCode::DeviceUnavailable},
           "a segment of the weights has {}, and a buffer at most {}",
           describeBytes(segment.size()), describeBytes(gpu.maxBufferLength()));
    // With a deallocator, even a null one, this does not copy.
    Owned<MTL::Buffer> buffer(gpu.newBuffer(segment.data(), segment.size(),
                                            MTL::ResourceStorageModeShared,
                                            nullptr));
    if (!buffer)
      failWithPath("Metal cannot map the weights; use --device cpu");
    weights[reinterpret_cast<uint64_t>(segment.data())] = std::move(buffer);
  }

  Owned<MTL::ComputePipelineState> createPipeline(const fb::KernelT &kernel) {
    auto pool = createAutoreleasePool();
    Owned<MTL::Function> function(
        library->newFunction(toNsString(kernel.name)));
    if (!function)
      device.getArtifact().failCorrupt("its code lacks kernel '{}'",
                                       kernel.name);
    NS::Error *error = nullptr;
    Owned<MTL::ComputePipelineState> state(
        gpu.newComputePipelineState(function.get(), &error));
    if (!state)
      failWithPath("Metal cannot compile kernel '{}' ({}); use --device cpu",
                   kernel.name, describeError(error));
    if (state->threadExecutionWidth() != kSimdWidth ||
        std::cmp_less(state->maxTotalThreadsPerThreadgroup(), kernel.threads))
      failWithPath(
          "kernel '{}' needs {} threads in SIMD groups of {}, and Metal "
          "allows it {} in groups of {}; use --device cpu",
          kernel.name, kernel.threads, kSimdWidth,
          state->maxTotalThreadsPerThreadgroup(),
          state->threadExecutionWidth());
    return state;
  }

  Owned<MTL::Library> library;
  std::mutex mutex;
  std::vector<Owned<MTL::ComputePipelineState>> pipelines;
};

/// A launch, in the form of Metal's encoder calls.
struct Command {
  struct Argument {
    /// Null if `value` is the argument, not an offset.
    MTL::Buffer *buffer;
    uint64_t value;
  };

  void encode(MTL::ComputeCommandEncoder &encoder) const {
    encoder.setComputePipelineState(pipeline);
    for (size_t slot = 0; slot < arguments.size(); ++slot)
      if (const auto &[buffer, value] = arguments[slot]; buffer)
        encoder.setBuffer(buffer, value, slot);
      else
        encoder.setBytes(&value, sizeof(uint32_t), slot);
    if (kernel->shared_bytes > 0)
      encoder.setThreadgroupMemoryLength(alignUp(kernel->shared_bytes, 16), 0);
    encoder.dispatchThreadgroups(MTL::Size(grid[0], grid[1], grid[2]),
                                 MTL::Size(kernel->threads, 1, 1));
  }

  const fb::KernelT *kernel;
  MTL::ComputePipelineState *pipeline;
  std::array<int32_t, 3> grid;
  int32_t wave;
  std::vector<Argument> arguments;
};

class MetalQueue : public Queue {
public:
  explicit MetalQueue(Program &program)
      : program(program), queue(program.gpu.newCommandQueue()) {
    if (!queue)
      program.failWithPath("Metal has no command queue left; free a context");
  }
  ~MetalQueue() override {
    for (const auto &commands : pending)
      commands->waitUntilCompleted();
  }

  uint64_t allocate(size_t bytes) override {
    Owned<MTL::Buffer> buffer(program.gpu.newBuffer(
        std::max<size_t>(bytes, 1), MTL::ResourceStorageModeShared));
    if (!buffer)
      program.failWithPath("Metal cannot allocate {}; use a smaller context",
                           describeBytes(bytes));
    auto address = reinterpret_cast<uint64_t>(buffer->contents());
    buffers[address] = std::move(buffer);
    return address;
  }
  SharedAllocation allocateShared(size_t bytes) override {
    uint64_t address = allocate(bytes);
    return {address, reinterpret_cast<std::byte *>(address)};
  }
  void write(uint64_t address, std::span<const std::byte> bytes) override {
    std::ranges::copy(bytes, waitAndGetPointer(address));
  }
  void fill(uint64_t address, size_t bytes, std::byte value) override {
    std::fill_n(waitAndGetPointer(address), bytes, value);
  }
  void read(uint64_t address, std::span<std::byte> output) override {
    std::copy_n(waitAndGetPointer(address), output.size(), output.begin());
  }

  std::unique_ptr<Executable> prepare(std::vector<Launch> launches,
                                      bool) override;

  bool isIdle() override {
    if (!pending.empty() &&
        pending.back()->status() < MTL::CommandBufferStatusCompleted)
      return false;
    wait();
    return true;
  }

  void wait() override {
    auto pool = createAutoreleasePool();
    for (const auto &commands : pending) {
      commands->waitUntilCompleted();
      if (commands->status() != MTL::CommandBufferStatusCompleted)
        program.failWithPath(
            "a step failed on the GPU ({}); use a smaller context, "
            "or --device cpu",
            describeError(commands->error()));
    }
    pending.clear();
  }

  /// One command buffer, with a barrier between waves.
  void submit(std::span<const Command> commandList) {
    // This frees the command buffers of steps that need no upload.
    isIdle();
    auto pool = createAutoreleasePool();
    MTL::CommandBuffer *commands = queue->commandBuffer();
    if (!commands)
      program.failWithPath(
          "Metal has no command buffer left; free some memory");
    MTL::ComputeCommandEncoder *encoder = commands->computeCommandEncoder(
        program.isSerial ? MTL::DispatchTypeSerial
                         : MTL::DispatchTypeConcurrent);
    for (size_t index = 0; index < commandList.size(); ++index) {
      if (index > 0 && !program.isSerial &&
          (commandList[index].wave == 0 ||
           commandList[index].wave != commandList[index - 1].wave))
        encoder->memoryBarrier(MTL::BarrierScopeBuffers);
      commandList[index].encode(*encoder);
    }
    encoder->endEncoding();
    commands->commit();
    pending.emplace_back(commands->retain());
  }

  /// By the GPU's clock.
  Interval timeCommand(const Command &command) {
    submit({&command, 1});
    Owned<MTL::CommandBuffer> commands(pending.back()->retain());
    wait();
    return {commands->GPUStartTime(), commands->GPUEndTime()};
  }

private:
  std::byte *waitAndGetPointer(uint64_t address) {
    wait();
    return reinterpret_cast<std::byte *>(address);
  }

  Command::Argument findBufferArgument(uint64_t address) const {
    for (const Buffers *bufferMap : {&buffers, &std::as_const(program.weights)})
      if (auto after = bufferMap->upper_bound(address);
          after != bufferMap->begin())
        if (const auto &[start, buffer] = *std::prev(after);
            address - start < buffer->length())
          return {buffer.get(), address - start};
    program.device.getArtifact().failCorrupt("an argument is in no buffer");
  }

  Program &program;
  Owned<MTL::CommandQueue> queue;
  Buffers buffers;
  std::vector<Owned<MTL::CommandBuffer>> pending;
};

class MetalExecutable : public Executable {
public:
  MetalExecutable(MetalQueue &queue, std::vector<Command> commands)
      : queue(queue), commands(std::move(commands)) {}

  void run() override { queue.submit(commands); }

  std::vector<Interval> profile() override {
    std::vector<Interval> intervals;
    double origin = 0;
    for (const Command &command : commands) {
      auto [start, end] = queue.timeCommand(command);
      origin = intervals.empty() ? start : origin;
      intervals.push_back({start - origin, end - origin});
    }
    return intervals;
  }

private:
  MetalQueue &queue;
  std::vector<Command> commands;
};

std::unique_ptr<Executable> MetalQueue::prepare(std::vector<Launch> launches,
                                                bool) {
  std::vector<Command> commands;
  for (const auto &[dispatch, grid, arguments] : launches) {
    const fb::KernelT &kernel =
        *program.device.getPlan().kernels[dispatch->kernel];
    // Metal aborts if these limits are exceeded.
    if (arguments.size() > kMaxBufferSlotCount ||
        std::cmp_greater(kernel.shared_bytes,
                         program.gpu.maxThreadgroupMemoryLength()))
      program.device.getArtifact().failCorrupt(
          "kernel '{}' exceeds Metal's limits", kernel.name);
    Command command{&kernel, program.getPipeline(dispatch->kernel), grid,
                    dispatch->wave};
    for (size_t slot = 0; slot < arguments.size(); ++slot)
      command.arguments.push_back(
          dispatch->arguments[slot]->scalar
              ? Command::Argument{nullptr, arguments[slot]}
              : findBufferArgument(arguments[slot]));
    commands.push_back(std::move(command));
  }
  return std::make_unique<MetalExecutable>(*this, std::move(commands));
}

class MetalDevice : public Device {
public:
  MetalDevice(const Artifact &artifact, const fb::TargetT &target,
              Owned<MTL::Device> openedGpu, const LoadOptions &options)
      : Device(artifact, target), gpu(std::move(openedGpu)),
        program(*gpu, *this, options) {}

  std::string getName() const override { return getGpuName(*gpu); }
  Limits getLimits() const override { return kLimits; }
  int64_t getFreeBytes() const override {
    // The recommendation is no hard limit. A context is one buffer.
    int64_t recommendedBytes = gpu->recommendedMaxWorkingSetSize();
    int64_t allocatedBytes = gpu->currentAllocatedSize();
    return std::min<int64_t>(
        gpu->maxBufferLength(),
        std::max(recommendedBytes / 16, recommendedBytes - allocatedBytes));
  }
  uint64_t getWeightAddress(const fb::WeightT &weight) const override {
    return reinterpret_cast<uint64_t>(getArtifact().getWeightAddress(weight));
  }
  std::unique_ptr<Queue> createQueue() override {
    return std::make_unique<MetalQueue>(program);
  }

private:
  Owned<MTL::Device> gpu;
  Program program;
};

Owned<MTL::Device> openGpu() {
  static const ProcessOwner firstUser;
  checkDriverNotInherited(firstUser);
  auto pool = createAutoreleasePool();
  Owned<MTL::Device> gpu(MTL::CreateSystemDefaultDevice());
  if (!gpu)
    fail({.code = ErrorCode::DeviceUnavailable},
         "this machine has no Metal device");
  return gpu;
}

const fb::TargetT &findTargetForGpu(MTL::Device &gpu, const Artifact &artifact,
                                    std::string_view variant) {
  return selectTarget(
      artifact, "metal", variant, getGpuName(gpu), [&](std::string_view name) {
        return name == "apple7" && gpu.supportsFamily(MTL::GPUFamilyApple7);
      });
}

} // namespace

bool isAvailableInBuild() { return true; }

const fb::TargetT &findTarget(const Artifact &artifact,
                              std::string_view variant) {
  return findTargetForGpu(*openGpu(), artifact, variant);
}

std::unique_ptr<Device> load(const Artifact &artifact,
                             const LoadOptions &options) {
  Owned<MTL::Device> gpu = openGpu();
  const fb::TargetT &target = findTargetForGpu(*gpu, artifact, options.variant);
  return std::make_unique<MetalDevice>(artifact, target, std::move(gpu),
                                       options);
}

} // namespace rlx::metal
