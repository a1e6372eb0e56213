// The gated delta rule, one token at a time, in one kernel.
//
// Take heads of size 128. A block has one value head of one sequence, and its
// 256 threads load the state matrix into registers before the grid dependency
// wait: a subgroup of 8 lanes has 4 rows, and a lane 16 values of each. For
// each token, 96 threads convolve four channels each of the query, key and
// value into shared memory. Each subgroup then computes S k and S q for its
// rows and updates them, and the last warp normalises the outputs.
#include "lib/Codegen/GPU/GatedDeltaRecurrent.h"

#include "lib/Codegen/Builder/Math.h"
#include "lib/Codegen/GPU/Warp.h"

namespace rlx::codegen::gpu {
namespace {

constexpr int kSubgroupSize = 8;
constexpr int kSubgroupsPerWarp = kWarpSize / kSubgroupSize;

class RecurrentEmitter {
public:
  RecurrentEmitter(Kernel &kernel, const GatedDeltaLayer &layer,
                   bool hasOneToken)
      : kernel(kernel), layer(layer), hasOneToken(hasOneToken),
        head(kernel.getBlockId(0)),
        run(SequenceRun::loadRun(kernel, layer, kernel.getBlockId(1))),
        subgroupCount(kernel.getThreadCount() / kSubgroupSize),
        channelCount(2 * layer.keySize + layer.valueSize),
        channel(min(4 * thread.id, channelCount - 4)),
        convolved(kernel.allocateShared(4 * channelCount)),
        outputs(kernel.allocateShared(4 * layer.valueSize)),
        convolution(kernel, layer, run, getChannelColumn(), 4),
        state(layer.valueSize / subgroupCount,
              Vals(layer.keySize / (4 * kSubgroupSize), constant(f32(4), 0))) {}

  void emit() {
    emitIf(
        run.isSequenceStart, {state}, [] {},
        [&] {
          forEachStateVector([&](Val &vec4, Val offset) {
            vec4 =
                load(f32(4), run.from + offset, 0, kernel::Access::Nontemporal);
          });
        });
    waitForInputs();
    Vals inputs = loadInputs(run.first);
    // Without this barrier ptxas spreads the loads out, and their latencies add
    // up.
    emitWarpBarrier();
    if (hasOneToken) {
      updateState(inputs);
      emitOutput(run.first, inputs);
      return storeState();
    }
    Val end = run.first + run.count;
    emitFor(run.first, end, 1, {state, convolution.window, inputs},
            [&](Val token) {
              Vals nextInputs = loadInputs(min(token + 1, end - 1));
              updateState(inputs);
              emitOutput(token, inputs);
              llvm::copy(nextInputs, inputs.begin());
            });
    storeState();
  }

private:
  enum Input : uint8_t { Qkv, Decay, Beta, Gate };

  Val getChannelColumn() const {
    Val keyHead = layer.getKeyHead(head);
    return channel +
           select(channel < layer.keySize, layer.getQueryColumn(keyHead),
                  select(channel < 2 * layer.keySize,
                         layer.getKeyColumn(keyHead) - layer.keySize,
                         layer.getValueColumn(head) - 2 * layer.keySize));
  }

  Val getStateRow(size_t index) const {
    return thread.id / kSubgroupSize + subgroupCount * index;
  }
  /// The byte offset of a lane's `index`-th vector within a row, a key or a
  /// query.
  Val getVectorOffset(size_t index) const {
    return 16 * (thread.id % kSubgroupSize) + 16 * kSubgroupSize * index;
  }

  void
  forEachStateVector(llvm::function_ref<void(Val &vec4, Val offset)> body) {
    for (auto [row, vec4s] : llvm::enumerate(state))
      for (auto [index, vec4] : llvm::enumerate(vec4s))
        body(vec4, head * layer.getMatrixBytes() +
                       getStateRow(row) * (4 * layer.keySize) +
                       getVectorOffset(index));
  }

  /// In the order of `Input`.
  Vals loadInputs(Val token) {
    Elemental elemental(kernel);
    return {
        convolution.loadInput(token),
        elemental.compute(layer.op.getDecay(), {token, head}),
        elemental.compute(layer.op.getBeta(), {token, head}),
        layer.computeGate(elemental, token, head, getOutputColumn(layer), 4)};
  }

  static Val computeDot(const Vals &a, const Vals &b) {
    Val sum = a[0] * b[0];
    for (size_t index = 1; index < a.size(); ++index)
      sum = fma(a[index], b[index], sum);
    return reduceLanes(reduce(sum, add), add, kSubgroupSize);
  }

  void updateState(const Vals &inputs) {
    Val vec4 = convolution.advance(inputs[Qkv]);
    emitIf(4 * thread.id < channelCount,
           [&] { store(vec4, convolved + 4 * channel); });
    emitBlockBarrier();

    Vals query, key;
    for (size_t index = 0; index < state[0].size(); ++index) {
      query.push_back(load(f32(4), convolved + getVectorOffset(index)));
      key.push_back(
          load(f32(4), convolved + getVectorOffset(index) + 4 * layer.keySize));
    }
    // The norms' scales are applied to the dot products, so that those are
    // independent.
    Val keyScale = layer.getKeyScale(computeDot(key, key));
    Val queryScale = layer.getQueryScale(computeDot(query, query));
    Val queryDotKey = computeDot(query, key), decay = exp(inputs[Decay]);
    Vals results;
    for (auto [row, vec4s] : llvm::enumerate(state)) {
      Val value =
          load(f32(), convolved + 4 * getStateRow(row) + 8 * layer.keySize);
      Val delta = fma(computeDot(vec4s, key), -decay * keyScale, value) *
                  (inputs[Beta] * keyScale);
      results.push_back(
          fma(delta, queryDotKey, computeDot(vec4s, query) * decay) *
          queryScale);
      for (auto [stateVector, keyVector] : llvm::zip(vec4s, key))
        stateVector = fma(keyVector, delta, stateVector * decay);
    }
    emitIf(equal(thread.id % kSubgroupSize, 0), [&] {
      for (auto [row, result] : llvm::enumerate(results))
        store(result, outputs + 4 * getStateRow(row));
    });
    emitBlockBarrier();
  }

  void emitOutput(Val token, const Vals &inputs) {
    emitIf(equal(thread.warp, kernel.getThreadCount() / kWarpSize - 1), [&] {
      yieldHead(kernel, layer, token, head,
                load(f32(4), outputs + 4 * getOutputColumn(layer)),
                inputs[Gate]);
    });
  }

  void storeState() {
    forEachStateVector(
        [&](Val &vec4, Val offset) { store(vec4, run.to + offset); });
    Val isActive =
        equal(layer.getIndexInGroup(head), 0) | (channel >= 2 * layer.keySize);
    emitIf(isActive & (4 * thread.id < channelCount),
           [&] { convolution.storeWindow(); });
  }

  Kernel &kernel;
  const GatedDeltaLayer &layer;
  bool hasOneToken;
  Thread thread;
  Val head;
  SequenceRun run;
  int subgroupCount;
  /// The channels of the head's query, key and value; and this thread's first.
  int64_t channelCount;
  Val channel;
  Val convolved, outputs;
  Convolution convolution;
  std::vector<Vals> state;
};

} // namespace

Val getOutputColumn(const GatedDeltaLayer &layer) {
  return min(4 * Thread().lane, layer.valueSize - 4);
}

void yieldHead(Kernel &kernel, const GatedDeltaLayer &layer, Val token,
               Val head, Val vec4, Val gate) {
  Val isActive = 4 * Thread().lane < layer.valueSize;
  Val sumOfSquares =
      reduceLanes(select(isActive, reduce(vec4 * vec4, add), 0.0), add);
  emitIf(isActive, [&] {
    Elemental elemental(kernel);
    Index index{token, head * layer.valueSize + getOutputColumn(layer), 4};
    elemental.bind(layer.op, index,
                   vec4 * layer.getOutputScale(sumOfSquares) * gate);
    elemental.yield(layer.op, index);
  });
}

graph::GatedDeltaConfigAttr getRecurrentConfig(graph::GatedDeltaOp op,
                                               int maxWarpCount) {
  // Four warps have a thread for every four channels of the widest heads.
  const int warpCount =
      getVectorWidth(GatedDeltaLayer(op).valueSize / kSubgroupsPerWarp,
                     llvm::bit_floor<unsigned>(std::max(maxWarpCount, 4)));
  return graph::GatedDeltaConfigAttr::get(
      op.getContext(), /*tile_m=*/1, warpCount, /*scan_warps=*/0,
      /*min_blocks_per_sm=*/0, /*decode_warps=*/0);
}

void emitGatedDeltaRecurrent(FusionKernelBuilder &kernels) {
  const GatedDeltaLayer layer(kernels.getFirstOp<graph::GatedDeltaOp>());
  const auto config = kernels.getConfig<graph::GatedDeltaConfigAttr>();
  const bool hasOnlyDecodeRows = config.getTileM() > 1;
  kernels.addKernel(
      "delta",
      (hasOnlyDecodeRows ? config.getDecodeWarps() : config.getWarps()) *
          kWarpSize,
      [&](Kernel &kernel) {
        kernel.setGrid(layer.valueHeadCount,
                       hasOnlyDecodeRows ? Symbol::DecodeRows : Symbol::Runs);
        emitKernelPrologue(kernel);
        RecurrentEmitter(kernel, layer,
                         hasOnlyDecodeRows || getMaxRowCount(layer.op) == 1)
            .emit();
      });
}

} // namespace rlx::codegen::gpu
