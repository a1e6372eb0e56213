#include "lib/Codegen/GatedDelta/GatedDelta.h"

#include "lib/Codegen/Attention/Paging.h"
#include "lib/Codegen/Builder/Math.h"
#include "runtime/Format/Step.h"

#include <cmath>

namespace rlx::codegen {

GatedDeltaLayout::GatedDeltaLayout(graph::DeltaStateType type)
    : keyHeadCount(type.getKeyHeadCount()), keySize(type.getKeySize()),
      valueHeadCount(type.getValueHeadCount()), valueSize(type.getValueSize()),
      convKernelSize(type.getConvKernelSize()),
      channelCount(type.getChannelCount()),
      valueHeadsPerKeyHead(valueHeadCount / keyHeadCount) {}

int64_t GatedDeltaLayout::getStateBytes() const {
  return getVersionBytes() + (step::kStatePeriod - 1) * getWindowBytes();
}

Extent GatedDeltaLayout::getBytes() const {
  return Extent(Symbol::States) * getStateBytes();
}

GatedDeltaLayer::GatedDeltaLayer(graph::GatedDeltaOp op)
    : GatedDeltaLayout(op.getState().getType()), op(op) {}

Val GatedDeltaLayer::getKeyHead(Val head) const {
  return op.getCyclic() ? head % keyHeadCount : head / valueHeadsPerKeyHead;
}

Val GatedDeltaLayer::getIndexInGroup(Val head) const {
  return op.getCyclic() ? head / keyHeadCount : head % valueHeadsPerKeyHead;
}

Val GatedDeltaLayer::getValueHead(Val keyHead, Val indexInGroup) const {
  return op.getCyclic() ? indexInGroup * keyHeadCount + keyHead
                        : keyHead * valueHeadsPerKeyHead + indexInGroup;
}

Val GatedDeltaLayer::getKeyScale(Val sumOfSquares) const {
  return rsqrt(sumOfSquares + op.getKeyEps().convertToFloat());
}

Val GatedDeltaLayer::getQueryScale(Val sumOfSquares) const {
  return getKeyScale(sumOfSquares) * (1 / std::sqrt(keySize));
}

Val GatedDeltaLayer::getOutputScale(Val sumOfSquares) const {
  return rsqrt(
      fma(sumOfSquares, 1.0 / valueSize, op.getEps().convertToFloat()));
}

Val GatedDeltaLayer::computeGate(Elemental &elemental, Val token, Val head,
                                 Val column, int width) const {
  Val gamma = elemental.compute(op.getGamma(), {0, column, width});
  return gamma * elemental.compute(op.getGate(),
                                   {token, head * valueSize + column, width});
}

SequenceRun SequenceRun::loadRun(Kernel &kernel, const GatedDeltaLayer &layer,
                                 Val index) {
  SequenceRun run{0, 1, 0};
  if (getMaxRowCount(layer.op) > 1) {
    Val fields = kernel.getStepBuffer(step::kRuns) + 12 * index;
    run = {load(i32(), fields), load(i32(), fields + 4),
           load(i32(), fields + 8)};
  }
  Val position = loadPosition(kernel, run.first);
  Val sequence =
      load(i32(), kernel.getStepBuffer(step::kSequences) + 4 * run.first);
  Val entry = sequence * step::kStatePeriod + position % step::kStatePeriod;
  Val versions =
      load(i32(2), kernel.getStepBuffer(step::kStateVersions) + 8 * entry);
  auto getAddresses = [&](Val version) {
    Val matrices =
        kernel.getOperand(layer.op.getState()) +
        extendToI64(version / step::kStatePeriod) * layer.getStateBytes();
    return std::pair(
        matrices,
        matrices + (version % step::kStatePeriod * layer.getWindowBytes() +
                    layer.valueHeadCount * layer.getMatrixBytes()));
  };
  run.isSequenceStart = equal(position, 0);
  std::tie(run.from, run.windowFrom) = getAddresses(versions[0]);
  std::tie(run.to, run.windowTo) = getAddresses(versions[1]);
  return run;
}

Val SequenceRun::loadState(int width, Val address) const {
  Val value = constant(f32(width), 0);
  emitIf(
      isSequenceStart, {value}, [] {},
      [&] { value = load(f32(width), address); });
  return value;
}

Convolution::Convolution(Kernel &kernel, const GatedDeltaLayer &layer,
                         const SequenceRun &run, Val column, int width)
    : kernel(kernel), layer(layer), run(run), column(column), width(width) {
  Elemental elemental(kernel);
  for (int tap = 0; tap < layer.convKernelSize; ++tap)
    weights.push_back(
        elemental.compute(layer.op.getConvWeight(), {tap, column, width}));
  for (int tap = 0; tap + 1 < layer.convKernelSize; ++tap)
    window.push_back(
        run.loadState(width, run.windowFrom + getWindowOffset(tap)));
}

Val Convolution::getWindowOffset(size_t tap) const {
  return 4 * column + 4 * tap * layer.channelCount;
}

Val Convolution::loadInput(Val token) const {
  return Elemental(kernel).compute(layer.op.getQkv(), {token, column, width});
}

Val Convolution::advance(Val input) {
  Val sum = input * weights.back();
  for (auto [previous, weight] : llvm::zip(window, weights))
    sum = fma(previous, weight, sum);
  // In place, because the window may be a loop's iteration argument.
  for (size_t tap = 0; tap < window.size(); ++tap)
    window[tap] = tap + 1 < window.size() ? window[tap + 1] : input;
  return sum * reciprocal(1.0 + exp(-sum));
}

void Convolution::storeWindow() const {
  for (auto [tap, previous] : llvm::enumerate(window))
    store(previous, run.windowTo + getWindowOffset(tap));
}

} // namespace rlx::codegen
