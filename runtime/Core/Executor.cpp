#include "runtime/Core/Executor.h"

#include "runtime/Format/Step.h"

#include <algorithm>
#include <cstring>

namespace rlx {
namespace {

using fb::BufferKind;

constexpr size_t kGuardBytes = 1024;
/// A NaN in every float format, so that out-of-bounds reads are detected too.
constexpr std::byte kPoison{0xff};
/// Also a NaN, but different from the result of arithmetic on `kPoison`.
constexpr auto kGuardPattern = [] {
  std::array<std::byte, kGuardBytes> bytes{};
  for (size_t i = 0; i < bytes.size(); ++i)
    bytes[i] = i % 2 ? kPoison : std::byte{0xd5};
  return bytes;
}();
/// Prefill steps have many shapes, and few recur.
constexpr size_t kMaxResolvedStepCount = 256;

size_t getGuardBytes(const ExecutorOptions &options) {
  return options.hasGuardBytes ? kGuardBytes : 0;
}

std::array<uint64_t, 2> getGuardAddresses(uint64_t address, size_t bytes) {
  return {address - kGuardBytes, address + bytes};
}

void writeGuards(Queue &queue, const BufferLayout &layout, uint64_t base) {
  for (const BufferLayout::Slot &slot : layout.slots)
    for (uint64_t guard : getGuardAddresses(base + slot.offset, slot.bytes))
      queue.write(guard, kGuardPattern);
}

bool isIndexedBySymbol(const fb::BufferT &buffer, fb::Symbol symbol) {
  return buffer.bytes && buffer.bytes->factors.size() == 1 &&
         buffer.bytes->factors[0].symbol() == symbol &&
         buffer.bytes->factors[0].divisor() == 1;
}

} // namespace

int64_t Executor::computeRequiredBytes(const fb::PlanT &plan,
                                       const Sizes &limits,
                                       const ExecutorOptions &options) {
  return MemoryPlan(plan, limits, getGuardBytes(options)).getDeviceBytes();
}

Executor::Executor(Device &device, const Sizes &limits,
                   ExecutorOptions executorOptions)
    : device(device), plan(device.getPlan()),
      options(std::move(executorOptions)), limits(limits),
      memoryPlan(plan, limits, getGuardBytes(options)),
      queue(device.createQueue()), buffers(plan.buffers.size()) {
  for (size_t index = 0; index < buffers.size(); ++index) {
    if (plan.buffers[index]->kind != BufferKind::Weight)
      continue;
    const auto &weight =
        *device.getArtifact().findWeight(plan.buffers[index]->name);
    buffers[index] = {device.getWeightAddress(weight), getStoredBytes(weight)};
  }

  // Each allocation costs start-up time, so there is one.
  auto alignToBuffer = [](size_t bytes) {
    return alignUp(bytes, kBufferAlignment);
  };
  size_t outputOffset = alignToBuffer(memoryPlan.inputs.bytes);
  size_t scratchOffset = alignToBuffer(outputOffset + memoryPlan.outputs.bytes);
  size_t stateOffset = alignToBuffer(scratchOffset + memoryPlan.scratchBytes);
  inputBase = queue->allocate(stateOffset + memoryPlan.state.bytes);
  scratchBase = inputBase + scratchOffset;
  bindBuffers(memoryPlan.inputs, inputBase);
  bindBuffers(memoryPlan.outputs, inputBase + outputOffset);
  bindBuffers(memoryPlan.state, inputBase + stateOffset);
  if (!memoryPlan.shared.slots.empty()) {
    Queue::SharedAllocation shared =
        queue->allocateShared(memoryPlan.shared.bytes);
    bindBuffers(memoryPlan.shared, shared.address, shared.host);
  }

  stagingBuffer = InputStagingBuffer(inputBase, memoryPlan.inputs.bytes);
  // An upload spans the guards between inputs.
  if (options.hasGuardBytes)
    queue->read(inputBase, stagingBuffer.bytes());
}

Executor::~Executor() {
  try {
    queue->wait();
  } catch (const Error &) { // NOLINT(bugprone-empty-catch)
    // The results of the failed work are no longer needed.
  }
}

void Executor::bindBuffers(const BufferLayout &layout, uint64_t base,
                           std::byte *host) {
  for (const BufferLayout::Slot &slot : layout.slots)
    buffers[slot.buffer] = {base + slot.offset, slot.bytes,
                            host ? host + slot.offset : nullptr};
  if (options.hasGuardBytes)
    writeGuards(*queue, layout, base);
}

const Executor::Buffer *Executor::findBuffer(BufferKind kind,
                                             std::string_view name,
                                             size_t minBytes) const {
  for (size_t index = 0; index < buffers.size(); ++index) {
    if (plan.buffers[index]->kind != kind || plan.buffers[index]->name != name)
      continue;
    if (buffers[index].bytes < minBytes)
      device.getArtifact().failCorrupt("buffer '{}' is too small", name);
    return &buffers[index];
  }
  return nullptr;
}

InputStagingBuffer::Field
Executor::getInputField(std::string_view input) const {
  const Buffer *buffer = findBuffer(BufferKind::Input, input);
  if (!buffer)
    return {};
  return {(buffer->address - inputBase) / sizeof(int32_t),
          buffer->bytes / sizeof(int32_t)};
}

std::optional<Launch> Executor::resolve(const fb::DispatchT &dispatch,
                                        const Sizes &sizes) const {
  auto evaluateAsInt32 = [&](const fb::ExtentT &extent) {
    int64_t value = evaluate(extent, sizes);
    if (!std::in_range<int32_t>(value))
      fail({.file = device.getArtifact().path(),
            .hint = "use a smaller context"},
           "'{}' needs a size past 32 bits", dispatch.label);
    return static_cast<int32_t>(value);
  };
  Launch launch{&dispatch};
  for (size_t axis = 0; axis < launch.grid.size(); ++axis) {
    launch.grid[axis] = evaluateAsInt32(*dispatch.grid[axis]);
    if (launch.grid[axis] == 0)
      return std::nullopt;
  }
  for (const auto &argument : dispatch.arguments)
    launch.arguments.push_back(
        argument->scalar
            ? static_cast<uint32_t>(evaluateAsInt32(*argument->scalar))
            : buffers[argument->buffer].address);
  return launch;
}

const Executor::ResolvedStep &Executor::resolve(const Sizes &sizes,
                                                bool isRepeated, Part part) {
  const std::pair key(sizes, part);
  if (auto found = resolvedSteps.find(key); found != resolvedSteps.end())
    return found->second;
  if (resolvedSteps.size() >= kMaxResolvedStepCount)
    std::erase_if(resolvedSteps,
                  [](const auto &entry) { return !entry.second.isRepeated; });

  const fb::ProgramT *program = chooseProgram(plan, sizes);
  assert(program && "the limits are within one program's bounds");
  return resolvedSteps.emplace(key, resolve(*program, sizes, isRepeated, part))
      .first->second;
}

Executor::ResolvedStep Executor::resolve(const fb::ProgramT &program,
                                         const Sizes &sizes, bool isRepeated,
                                         Part part) {
  ResolvedStep step{
      .program = &program, .sizes = sizes, .isRepeated = isRepeated};
  step.scratch = memoryPlan.getScratchLayout(*step.program, sizes);
  for (const BufferLayout::Slot &slot : step.scratch.slots)
    buffers[slot.buffer] = {scratchBase + slot.offset, slot.bytes};
  std::vector<Launch> launches;
  Part currentPart = Part::Forward;
  for (const auto &dispatch : step.program->dispatches) {
    if (part != Part::Whole && usesBuffer(plan, *dispatch, step::kTokenMasks))
      currentPart = Part::Sampling;
    if (part != Part::Whole && part != currentPart)
      continue;
    if (std::optional<Launch> launch = resolve(*dispatch, sizes)) {
      step.grids.push_back(launch->grid);
      launches.push_back(std::move(*launch));
      step.dispatches.push_back(dispatch.get());
    }
  }
  step.executable = queue->prepare(std::move(launches), isRepeated);
  return step;
}

void Executor::run(const Sizes &sizes, bool isRepeated,
                   std::span<const StepSequence> sequences, Part part) {
  const ResolvedStep &step = resolve(sizes, isRepeated, part);
  stagingBuffer.upload(*queue);
  execute(step, sequences);
}

void Executor::prepare(const Sizes &sizes) {
  if (!plan.prepare)
    return;
  if (!prepareStep || prepareStep->sizes != sizes)
    prepareStep =
        resolve(*plan.prepare, sizes, /*isRepeated=*/false, Part::Whole);
  execute(*prepareStep, {});
}

void Executor::clearStateElement(fb::Symbol symbol, int32_t index) {
  for (const BufferLayout::Slot &slot : memoryPlan.state.slots)
    if (const fb::BufferT &buffer = *plan.buffers[slot.buffer];
        isIndexedBySymbol(buffer, symbol))
      queue->fill(buffers[slot.buffer].address + index * buffer.bytes->scale,
                  buffer.bytes->scale, std::byte{0});
}

void Executor::execute(const ResolvedStep &step,
                       std::span<const StepSequence> sequences) {
  if (options.hasGuardBytes && step.scratch.bytes > 0) {
    queue->fill(scratchBase, step.scratch.bytes, kPoison);
    writeGuards(*queue, step.scratch, scratchBase);
  }
  if (options.profile)
    profileStep(step, sequences);
  else
    step.executable->run();
  if (options.hasGuardBytes)
    checkGuards(step);
}

void Executor::profileStep(const ResolvedStep &step,
                           std::span<const StepSequence> sequences) {
  std::vector<Interval> intervals = step.executable->profile();
  int32_t programIndex = 0;
  for (size_t index = 0; index < intervals.size(); ++index) {
    const fb::DispatchT &dispatch = *step.dispatches[index];
    while (step.program->dispatches[programIndex].get() != &dispatch)
      ++programIndex;
    const Sizes trafficSizes =
        getKvTrafficSizes(plan, dispatch, step.sizes, sequences);
    int64_t weightBytes = 0, usedBytes = 0, stateBytes = 0;
    for (const auto &argument : dispatch.arguments) {
      if (argument->scalar)
        continue;
      const int64_t bufferBytes = buffers[argument->buffer].bytes;
      const fb::BufferT &buffer = *plan.buffers[argument->buffer];
      // A recurrent state is both read and written.
      const int passCount =
          isIndexedBySymbol(buffer, fb::Symbol::States) ? 2 : 1;
      const int64_t accessedBytes =
          argument->used_bytes
              ? std::min(passCount * bufferBytes,
                         evaluate(*argument->used_bytes, trafficSizes))
              : bufferBytes;
      if (buffer.kind == BufferKind::Weight) {
        weightBytes += bufferBytes;
        usedBytes += accessedBytes;
      } else if (argument->used_bytes) {
        stateBytes += accessedBytes;
      }
    }
    options.profile({*step.program, dispatch, *plan.kernels[dispatch.kernel],
                     programIndex, intervals[index], weightBytes,
                     step.grids[index], usedBytes, stateBytes});
  }
}

void Executor::checkGuards(const ResolvedStep &step) {
  auto checkBuffer = [&](int32_t buffer, uint64_t address, size_t bytes) {
    for (uint64_t guard : getGuardAddresses(address, bytes)) {
      std::array<std::byte, kGuardBytes> found{};
      queue->read(guard, found);
      if (found != kGuardPattern)
        fail({.code = ErrorCode::SystemFailure,
              .file = device.getArtifact().path(),
              .hint = "this is a bug in rlxc"},
             "program '{}' wrote {} buffer {} ('{}', {} bytes)",
             step.program->name, guard < address ? "before" : "past", buffer,
             plan.buffers[buffer]->name, bytes);
    }
  };
  for (const BufferLayout *layout : {&memoryPlan.inputs, &memoryPlan.outputs,
                                     &memoryPlan.shared, &memoryPlan.state})
    for (const BufferLayout::Slot &slot : layout->slots)
      checkBuffer(slot.buffer, buffers[slot.buffer].address, slot.bytes);
  for (const BufferLayout::Slot &slot : step.scratch.slots)
    checkBuffer(slot.buffer, scratchBase + slot.offset, slot.bytes);
}

} // namespace rlx
