#include "runtime/Core/Runner.h"

#include "runtime/Format/Signature.h"
#include "runtime/Support/Host.h"

#include <algorithm>

namespace rlx {
namespace {

using fb::BufferKind;
using Tensors = std::vector<std::unique_ptr<fb::TensorT>>;

const fb::TensorT *findTensor(const Tensors &tensors, std::string_view name) {
  auto found = std::ranges::find(tensors, name, &fb::TensorT::name);
  return found == tensors.end() ? nullptr : found->get();
}

Device &checkGraphFits(Device &device, const ExecutorOptions &options) {
  device.checkUsable();
  const std::string path = device.getArtifact().path();
  if (device.getArtifact().getModel().vocabulary > 0)
    fail({.file = path, .hint = "give it a prompt instead of tensors"},
         "it is a language model");
  if (!chooseProgram(device.getPlan(), {}))
    device.getArtifact().failCorrupt("its plan has no forward program");
  if (int64_t requiredBytes =
          Executor::computeRequiredBytes(device.getPlan(), {}, options);
      requiredBytes > device.getFreeBytes())
    fail({.code = ErrorCode::ResourceExhausted,
          .file = path,
          .hint = "bake it with a smaller --dim"},
         "its tensors need {} and {} has {} free", describeBytes(requiredBytes),
         device.getName(), describeBytes(device.getFreeBytes()));
  return device;
}

} // namespace

Runner::Runner(Device &device, ExecutorOptions options)
    : device(device), artifact(device.getArtifact()),
      plan(checkGraphFits(device, options).getPlan()),
      executor(device, {}, std::move(options)), needsPrepare(plan.prepare) {
  for (const Tensors *tensors :
       {&artifact.getModel().inputs, &artifact.getModel().params})
    for (const auto &tensor : *tensors)
      unsetTensors.insert(tensor->name);
  if (plan.prepare)
    for (const auto &dispatch : plan.prepare->dispatches)
      for (const auto &argument : dispatch->arguments)
        if (!argument->scalar &&
            plan.buffers[argument->buffer]->kind == BufferKind::State)
          prepareInputs.insert(plan.buffers[argument->buffer]->name);
}

const Executor::Buffer *Runner::findBuffer(BufferKind kind,
                                           const std::string &name,
                                           size_t bytes) const {
  const Executor::Buffer *buffer = executor.findBuffer(kind, name);
  if (buffer && buffer->bytes != bytes)
    artifact.failCorrupt("buffer '{}' has the wrong size", name);
  return buffer;
}

void Runner::setInput(const std::string &name,
                      std::span<const std::byte> bytes) {
  if (!findBuffer(BufferKind::Input, name, bytes.size()))
    return;
  const size_t first = executor.getInputField(name).first;
  std::ranges::copy(bytes,
                    &executor.getInputs().bytes()[first * sizeof(int32_t)]);
  executor.getInputs().markDirty(
      {first, divideUp(bytes.size(), sizeof(int32_t))});
}

void Runner::set(const TensorView &view) {
  device.checkUsable();
  const fb::TensorT *input = findTensor(artifact.getModel().inputs, view.name);
  const fb::TensorT *tensor =
      input ? input : findTensor(artifact.getModel().params, view.name);
  if (!tensor)
    fail({.file = artifact.path(), .hint = "`inspect` lists them"},
         "it has no input or unbound param '{}'", view.name);
  if (view.type != tensor->type ||
      !std::ranges::equal(view.shape, tensor->shape))
    fail({.file = artifact.path(), .hint = "convert it"},
         "'{}' must be {}, not {}", view.name,
         describeTensor(tensor->type, tensor->shape),
         describeTensor(view.type, view.shape));
  if (view.bytes.size() != *getTensorByteSize(*tensor))
    fail({.file = artifact.path()}, "'{}' takes {} bytes, not {}", view.name,
         *getTensorByteSize(*tensor), view.bytes.size());

  if (input) {
    setInput(tensor->name, view.bytes);
  } else if (const std::string name = getParamBufferName(view.name);
             const auto *buffer =
                 findBuffer(BufferKind::State, name, view.bytes.size())) {
    executor.getQueue().write(buffer->address, view.bytes);
    needsPrepare |= prepareInputs.contains(name);
  }
  unsetTensors.erase(tensor->name);
}

void Runner::run() {
  device.checkUsable();
  if (!unsetTensors.empty()) {
    std::string names;
    for (const std::string &name : unsetTensors)
      names += (names.empty() ? "'" : ", '") + name + "'";
    fail({.file = artifact.path(), .hint = "set every input and unbound param"},
         "no value was given for {}", names);
  }
  if (needsPrepare) {
    executor.prepare({});
    needsPrepare = false;
    ++prepareCount;
  }
  const auto count = static_cast<uint32_t>(forwardCount++);
  setInput(std::string(kForwardCount), std::as_bytes(std::span(&count, 1)));
  executor.run({}, /*isRepeated=*/true);
}

void Runner::read(std::string_view name, std::span<std::byte> destination) {
  const fb::TensorT *tensor = findTensor(artifact.getModel().outputs, name);
  if (!tensor)
    fail({.file = artifact.path(), .hint = "`inspect` lists them"},
         "it has no output '{}'", name);
  if (destination.size() != *getTensorByteSize(*tensor))
    fail({.file = artifact.path()}, "'{}' takes {} bytes, not {}", name,
         *getTensorByteSize(*tensor), destination.size());
  if (forwardCount == 0)
    fail({.file = artifact.path()}, "run the graph before reading '{}'", name);
  if (destination.empty())
    return;
  const auto *buffer =
      findBuffer(BufferKind::Output, tensor->name, destination.size());
  if (!buffer)
    artifact.failCorrupt("its plan lacks the output '{}'", name);
  device.checkUsable();
  executor.getQueue().read(buffer->address, destination);
  device.checkUsable();
}

} // namespace rlx
