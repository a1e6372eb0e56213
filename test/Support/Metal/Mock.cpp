// Work runs as late as Metal may run it, when the host waits or polls again,
// and the dispatches between two barriers run last to first.
//
//   RLX_EMULATOR_CACHE         a directory that keeps compiled kernels
//   RLX_EMULATOR_REVERSE       1 runs lanes and SIMD groups last to first
//   RLX_EMULATOR_MEMORY_MIB    the largest buffer and the working set (256)
//   RLX_EMULATOR_THREADS       a pipeline's maximum thread count (256)
//   RLX_EMULATOR_DROP_BARRIER  n ignores each encoder's n-th memory barrier
//   RLX_EMULATOR_LOG           1 prints the size of each wave
#include "runtime/Support/Error.h"

#include <Metal/Metal.hpp>

#include <atomic>
#include <chrono>
#include <cstring>
#include <iostream>
#include <unistd.h>
#include <utility>

namespace {

void require(bool condition, const char *rule) {
  if (condition)
    return;
  std::cerr << "Metal validation: " << rule << '\n';
  std::abort();
}

unsigned long readEnvironmentInt(const char *name, unsigned long defaultValue) {
  const char *text = std::getenv(name);
  return text ? std::stoul(text) : defaultValue;
}

struct LeakCounter {
  ~LeakCounter() { require(objects == 0, "every object must be released"); }
  std::atomic<int> objects;
  std::atomic<size_t> bytes;
} leakCounter;

thread_local NS::AutoreleasePool *pool = nullptr;

template <typename Object>
Object *createAutoreleased() {
  require(pool, "an unowned object needs an autorelease pool");
  auto *object = new Object;
  pool->objects.push_back(object);
  return object;
}

NS::Error *createError(std::string text) {
  auto *error = createAutoreleased<NS::Error>();
  error->text = std::move(text);
  return error;
}

MTL::Library *compile(const std::string &source, NS::Error **error) {
  try {
    auto kernels = rlx::emulator::compileKernels(source);
    auto *library = new MTL::Library;
    library->kernels = std::move(kernels);
    return library;
  } catch (const rlx::Error &failure) {
    *error = createError(failure.what());
    return nullptr;
  }
}

/// Returns the fault, if there is one.
std::string run(MTL::Dispatch &dispatch) {
  const rlx::emulator::Kernel &kernel = dispatch.pipeline->kernel;
  std::vector<void *> slots;
  for (size_t index = 0; index < kernel.isScalar.size(); ++index) {
    auto &[buffer, offset, scalar] = *dispatch.slots[index];
    slots.push_back(buffer ? static_cast<void *>(buffer->start + offset)
                           : &scalar);
  }
  static const bool isReversed = readEnvironmentInt("RLX_EMULATOR_REVERSE", 0);
  std::vector<char> memory(dispatch.memoryBytes);
  for (uint32_t z = 0; z < dispatch.grid.depth; ++z)
    for (uint32_t y = 0; y < dispatch.grid.height; ++y)
      for (uint32_t x = 0; x < dispatch.grid.width; ++x) {
        // A NaN in every format.
        std::fill_n(memory.data(), memory.size(), '\xff');
        std::string fault = rlx::emulator::runThreadgroup(
            kernel.entry, slots.data(), memory.data(), {x, y, z},
            dispatch.threads, isReversed);
        if (!fault.empty())
          return kernel.name + ": " + fault;
      }
  return {};
}

double getSeconds() {
  return std::chrono::duration<double>(
             std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

void run(MTL::CommandBuffer &commands) {
  if (readEnvironmentInt("RLX_EMULATOR_LOG", 0))
    for (const std::vector<MTL::Dispatch> &wave : commands.waves)
      std::cerr << "wave of " << wave.size() << '\n';
  commands.startTime = getSeconds();
  for (std::vector<MTL::Dispatch> &wave : commands.waves)
    for (auto dispatch = wave.rbegin();
         dispatch != wave.rend() && commands.fault.empty();)
      commands.fault = run(*dispatch++);
  commands.endTime = getSeconds();
  commands.state = commands.fault.empty() ? MTL::CommandBufferStatusCompleted
                                          : MTL::CommandBufferStatusError;
}

} // namespace

// `LeakCounter` finds leaks, and needs no permission to trace the process.
extern "C" const char *__asan_default_options() { return "detect_leaks=0"; }

namespace NS {

Object::Object() { ++leakCounter.objects; }
Object::~Object() { --leakCounter.objects; }
void Object::release() {
  if (--referenceCount == 0)
    delete this;
}

AutoreleasePool::AutoreleasePool() : outer(std::exchange(pool, this)) {}
AutoreleasePool::~AutoreleasePool() {
  require(std::exchange(pool, outer) == this, "pools must nest");
  for (Object *object : objects)
    object->release();
}

String *String::string(const char *text, StringEncoding) {
  auto *string = createAutoreleased<String>();
  string->text = text;
  return string;
}

String *Error::localizedDescription() const {
  return String::string(text.c_str(), UTF8StringEncoding);
}

} // namespace NS

namespace MTL {

constexpr std::align_val_t kBufferAlignment{256};

Buffer::~Buffer() {
  leakCounter.bytes -= size;
  if (ownsMemory)
    operator delete(start, kBufferAlignment);
}

NS::String *Device::name() const {
  return NS::String::string("the Metal emulator", NS::UTF8StringEncoding);
}

UInteger Device::maxBufferLength() const {
  return readEnvironmentInt("RLX_EMULATOR_MEMORY_MIB", 256) << 20;
}

UInteger Device::currentAllocatedSize() const { return leakCounter.bytes; }

Buffer *Device::newBuffer(UInteger length, ResourceOptions) {
  if (length == 0 || length > maxBufferLength())
    return nullptr;
  auto *buffer = new Buffer;
  buffer->start = static_cast<char *>(
      std::memset(operator new(length, kBufferAlignment), 0, length));
  buffer->ownsMemory = true;
  leakCounter.bytes += buffer->size = length;
  return buffer;
}

Buffer *Device::newBuffer(const void *pointer, UInteger length, ResourceOptions,
                          std::nullptr_t) {
  // A mapping starts on a page of this machine, which may be smaller.
  require(reinterpret_cast<uintptr_t>(pointer) % getpagesize() == 0 &&
              length % (16 << 10) == 0,
          "a buffer without a copy must be whole pages of 16 KiB");
  require(length <= maxBufferLength(), "the buffer is too long");
  auto *buffer = new Buffer;
  buffer->start = static_cast<char *>(const_cast<void *>(pointer));
  leakCounter.bytes += buffer->size = length;
  return buffer;
}

Library *Device::newLibrary(const NS::String *source,
                            const CompileOptions *options, NS::Error **error) {
  require(options->hasVersion, "the language version must be set");
  require(!options->fastMath, "the kernels need safe maths");
  return compile(source->text, error);
}

/// The emulator's metallib is the source, behind a real one's first bytes.
Library *Device::newLibrary(dispatch_data_t data, NS::Error **error) {
  require(data->starts_with("MTLB"), "the data must be a metallib");
  return compile(data->substr(4), error);
}

Function *Library::newFunction(const NS::String *name) {
  auto found = kernels.find(name->text);
  if (found == kernels.end())
    return nullptr;
  auto *function = new Function;
  function->kernel = found->second;
  return function;
}

ComputePipelineState *Device::newComputePipelineState(const Function *function,
                                                      NS::Error **) {
  auto *state = new ComputePipelineState;
  state->kernel = function->kernel;
  return state;
}

UInteger ComputePipelineState::maxTotalThreadsPerThreadgroup() const {
  return readEnvironmentInt("RLX_EMULATOR_THREADS", 256);
}

void ComputeCommandEncoder::setComputePipelineState(
    const ComputePipelineState *state) {
  // Metal would keep the slots, but a kernel that needs that is wrong.
  next = {.pipeline = state};
}

void ComputeCommandEncoder::setBuffer(const Buffer *buffer, UInteger offset,
                                      UInteger index) {
  require(index < next.slots.size(), "there are 31 slots");
  require(offset < buffer->size && offset % 16 == 0,
          "an offset must be aligned and within its buffer");
  next.slots[index] = {buffer, offset};
}

void ComputeCommandEncoder::setBytes(const void *bytes, UInteger length,
                                     UInteger index) {
  require(index < next.slots.size(), "there are 31 slots");
  require(length == sizeof(uint32_t), "a scalar must have four bytes");
  next.slots[index] = {nullptr, 0, *static_cast<const uint32_t *>(bytes)};
}

void ComputeCommandEncoder::setThreadgroupMemoryLength(UInteger length,
                                                       UInteger index) {
  require(index == 0 && length % 16 == 0 && length <= 32 << 10,
          "threadgroup memory is a multiple of 16 bytes, up to 32 KiB");
  next.memoryBytes = length;
}

void ComputeCommandEncoder::dispatchThreadgroups(Size grid, Size threads) {
  require(commands->isEncoding && next.pipeline,
          "a dispatch needs an open encoder and a pipeline");
  require(grid.width && grid.height && grid.depth, "the grid is empty");
  require(threads.width % 32 == 0 && threads.height * threads.depth == 1 &&
              threads.width <= next.pipeline->maxTotalThreadsPerThreadgroup(),
          "the pipeline does not take these threads");
  const rlx::emulator::Kernel &kernel = next.pipeline->kernel;
  require(kernel.hasThreadgroupMemory == (next.memoryBytes > 0),
          "threadgroup memory must be set for the kernels that have it");
  for (size_t index = 0; index < kernel.isScalar.size(); ++index)
    require(next.slots[index] &&
                kernel.isScalar[index] == !next.slots[index]->buffer,
            "every slot must be bound to what the kernel takes");
  next.grid = grid;
  next.threads = threads.width;
  if (type == DispatchTypeSerial || commands->waves.empty())
    commands->waves.emplace_back();
  commands->waves.back().push_back(next);
}

void ComputeCommandEncoder::memoryBarrier(BarrierScope) {
  require(type == DispatchTypeConcurrent, "a serial encoder has no barriers");
  if (std::cmp_not_equal(++barrierCount,
                         readEnvironmentInt("RLX_EMULATOR_DROP_BARRIER", 0)))
    commands->waves.emplace_back();
}

void ComputeCommandEncoder::endEncoding() {
  require(std::exchange(commands->isEncoding, false), "an encoder ends once");
}

CommandBuffer *CommandQueue::commandBuffer() {
  require(committed.size() < 64, "a queue holds 64 command buffers");
  auto *commands = createAutoreleased<CommandBuffer>();
  commands->queue = this;
  return commands;
}

ComputeCommandEncoder *CommandBuffer::computeCommandEncoder(DispatchType type) {
  require(!std::exchange(isEncoding, true), "an encoder is still open");
  auto *encoder = createAutoreleased<ComputeCommandEncoder>();
  encoder->commands = this;
  encoder->type = type;
  return encoder;
}

void CommandBuffer::commit() {
  require(!isEncoding && state == CommandBufferStatusNotEnqueued,
          "a command buffer is committed once, after its encoder ends");
  state = CommandBufferStatusCommitted;
  queue->committed.push_back(retain());
}

void CommandBuffer::waitUntilCompleted() {
  require(state != CommandBufferStatusNotEnqueued, "this wait would not end");
  while (state == CommandBufferStatusCommitted) {
    CommandBuffer *first = queue->committed.front();
    queue->committed.erase(queue->committed.begin());
    run(*first);
    first->release();
  }
}

CommandBufferStatus CommandBuffer::status() {
  if (std::exchange(wasPolled, true))
    waitUntilCompleted();
  return state;
}

NS::Error *CommandBuffer::error() const {
  return fault.empty() ? nullptr : createError(fault);
}

} // namespace MTL
