#include "lib/Codegen/Builder/Kernel.h"

#include "runtime/Format/Step.h"

using namespace mlir;

namespace rlx::codegen {
namespace {

Binding getStepBinding(std::string_view name) {
  using plan::BufferKind;
  const Extent perToken = 4 * Extent(Symbol::Tokens);
  const Extent sequences = Symbol::Sequences;
  const std::map<std::string_view, Extent> bytes{
      {step::kTokens, perToken},
      {step::kPositions, perToken},
      {step::kSequences, perToken},
      {step::kOutputRows, 4 * Extent(Symbol::Outputs)},
      {step::kSpans, 8 * Extent(Symbol::Spans)},
      {step::kTiles, 8 * Extent(Symbol::Tiles)},
      {step::kPageTable, 4 * sequences * Symbol::SequencePages},
      {step::kWindowTable, 4 * sequences * Symbol::SequencePages},
      {step::kSpanRuns, 4 * Extent(Symbol::Spans)},
      {step::kRuns, 12 * Extent(Symbol::Runs)},
      {step::kStateVersions, 8 * step::kStatePeriod * sequences},
      {step::kSampling, sizeof(step::Sampling) * Extent(Symbol::Outputs)},
      {step::kProcessing, sizeof(step::Processing) * Extent(Symbol::Outputs)},
      {step::kLogprobs,
       step::kStatePeriod * sizeof(step::Logprobs) * Extent(Symbol::Outputs)},
      {step::kSampled, 4 * step::kSampledRingSize * sequences}};
  return {Binding::Kind::Buffer, 0,
          name == step::kSampled || name == step::kLogprobs ? BufferKind::Output
                                                            : BufferKind::Input,
          std::string(name), bytes.at(name)};
}

void setAttribute(Operation *function, StringRef name, int64_t value) {
  function->setAttr(name, getBuilder().getI32IntegerAttr(value));
}

} // namespace

void Kernel::setGrid(Extent x, Extent y, Extent z) {
  launch.grid = {std::move(x), std::move(y), std::move(z)};
}

void Kernel::setMinBlocksPerSm(int blockCount) {
  setAttribute(*launch.function, kernel::kMinBlocksPerSm, blockCount);
}

int Kernel::getThreadCount() const {
  return kernel::getIntAttribute(*launch.function, kernel::kThreads) -
         producerThreadCount;
}

Val Kernel::getBlockId(int dimension) const {
  return make<kernel::BlockIdOp>(dimension).getResult();
}

Val Kernel::getOrAddArgument(const Binding &binding) {
  Block &body = launch.function->front();
  auto found = llvm::find(launch.bindings, binding);
  if (found != launch.bindings.end())
    return body.getArgument(found - launch.bindings.begin());
  launch.bindings.push_back(binding);
  return body.addArgument(
      binding.kind == Binding::Kind::Size
          ? i32()
          : getBuilder().getType<kernel::BufferType>(kernel::Space::Global),
      getBuilder().getLoc());
}

Val Kernel::getOperand(Value value) {
  while (Operation *view = value.getDefiningOp()) {
    assert((isa<graph::ReshapeOp, graph::KvStoreOp>(view)));
    value = view->getOperand(0);
  }
  return getOrAddArgument(
      {Binding::Kind::Operand, cast<BlockArgument>(value).getArgNumber()});
}

Val Kernel::getResult(Value value) {
  OperandRange yielded = fusion.getBody()->getTerminator()->getOperands();
  auto index = llvm::find(yielded, value) - yielded.begin();
  assert(index < std::ssize(yielded));
  return getOrAddArgument(
      {Binding::Kind::Result, static_cast<unsigned>(index)});
}

Val Kernel::getStepBuffer(std::string_view name) {
  return getOrAddArgument(getStepBinding(name));
}

Val Kernel::getScratch(std::string name, Extent bytes) {
  return getOrAddArgument({Binding::Kind::Buffer, 0, plan::BufferKind::Scratch,
                           std::move(name), std::move(bytes)});
}

Val Kernel::getState(std::string name, Extent bytes) {
  return getOrAddArgument({Binding::Kind::Buffer, 0, plan::BufferKind::State,
                           std::move(name), std::move(bytes)});
}

Val Kernel::allocateShared(int64_t bytes) {
  int64_t offset = roundUp(
      kernel::getIntAttribute(*launch.function, kernel::kSharedBytes), 128);
  setAttribute(*launch.function, kernel::kSharedBytes, offset + bytes);
  auto type = getBuilder().getType<kernel::BufferType>(kernel::Space::Shared);
  return Val(make<kernel::SharedOp>(type).getResult()) + offset;
}

Val Kernel::getSize(Extent extent) {
  if (extent.factors.empty())
    return extent.scale;
  return getOrAddArgument(
      {.kind = Binding::Kind::Size, .extent = std::move(extent)});
}

Val Kernel::bindConstant(int64_t value) {
  return getOrAddArgument({.kind = Binding::Kind::Size, .extent = value});
}

Val Kernel::getPrefetchOperand(unsigned index) {
  return getOrAddArgument(
      {Binding::Kind::Operand,
       static_cast<unsigned>(fusion.getInputs().size()) + index});
}

Val Kernel::getRowCount(Value tensor) { return getSize(getRowExtent(tensor)); }

ValueRange FusionKernelBuilder::getYieldedValues() const {
  return getFusion().getBody()->getTerminator()->getOperands();
}

void FusionKernelBuilder::addKernel(StringRef name, int threadCount,
                                    function_ref<void(Kernel &)> body) {
  ImplicitLocOpBuilder opBuilder(UnknownLoc::get(op.getContext()),
                                 op.getContext());
  BuildScope scope(opBuilder);
  KernelLaunch launch{
      make<func::FuncOp>(name, opBuilder.getFunctionType({}, {}))};
  Block *entry = launch.function->addEntryBlock();
  opBuilder.setInsertionPointToEnd(entry);
  setAttribute(*launch.function, kernel::kThreads, threadCount);
  Kernel kernel(op, launch);
  body(kernel);
  make<func::ReturnOp>();
  launch.function->setType(
      opBuilder.getFunctionType(entry->getArgumentTypes(), {}));
  launches.push_back(std::move(launch));
}

} // namespace rlx::codegen
