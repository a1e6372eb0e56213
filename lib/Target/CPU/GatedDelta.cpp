// The gated delta rule, one token at a time.
//
// Take 2 value heads per key head, all of size 128, on AVX2. A block has one
// key head of one sequence, and takes 32 tokens at a time. It convolves their
// queries and keys once. A state matrix is stored in column blocks, [key
// size][32 of the head's values], and each (16 KiB) stays in L1 for all those
// tokens: one pass down it computes S k and S q, and another updates it. There
// is no horizontal reduction.
#include "lib/Codegen/GatedDelta/GatedDelta.h"

#include "lib/Codegen/Builder/Math.h"
#include "lib/Target/CPU/Emitters.h"
#include "lib/Target/CPU/RowKernels.h"

using namespace rlx::codegen;

namespace rlx::cpu {
namespace {

constexpr int kTileTokens = 32;
constexpr int kBlockColumnCount = 2 * kLanes;

class DeltaEmitter {
public:
  DeltaEmitter(Kernel &kernel, const GatedDeltaLayer &layer)
      : kernel(kernel), layer(layer), keyHead(kernel.getBlockId(0)),
        run(SequenceRun::loadRun(kernel, layer, kernel.getBlockId(1))),
        queries(allocateRows(layer.keySize)), keys(allocateRows(layer.keySize)),
        values(allocateRows(layer.valueSize)), queryDotKeys(allocateRows(1)),
        decays(allocateRows(1)), betas(allocateRows(1)) {}

  void emit() {
    emitFor(0, run.count, kTileTokens, {}, [&](Val tokenOffset) {
      first = run.first + tokenOffset;
      count = min(run.count - tokenOffset, kTileTokens);
      convolve(layer.getQueryColumn(keyHead), queries);
      convolve(layer.getKeyColumn(keyHead), keys);
      emitRepeat(count, [&](Val token) { normalize(token); });
      emitRepeat(layer.valueHeadsPerKeyHead, [&](Val indexInGroup) {
        updateHead(layer.getValueHead(keyHead, indexInGroup));
      });
    });
  }

private:
  /// A row of floats for each token of a tile.
  struct TokenRows {
    Val getAddress(Val token, Val column = 0) const {
      return start + 4 * (extendToI64(token) * size + extendToI64(column));
    }
    Val start;
    int64_t size;
  };

  TokenRows allocateRows(int64_t size) {
    return {kernel.allocateShared(4 * kTileTokens * size), size};
  }

  /// The run from this tile on. Later tiles read the window that earlier ones
  /// wrote.
  SequenceRun getRemainingRun() const {
    SequenceRun remaining = run;
    Val isFirst = equal(first, run.first);
    remaining.isSequenceStart = run.isSequenceStart & isFirst;
    emitIf(
        isFirst, {remaining.windowFrom}, [] {},
        [&] { remaining.windowFrom = run.windowTo; });
    return remaining;
  }

  void convolve(Val firstColumn, const TokenRows &rows) {
    const SequenceRun tile = getRemainingRun();
    emitFor(0, rows.size, kLanes, {}, [&](Val column) {
      Convolution convolution(kernel, layer, tile, firstColumn + column,
                              kLanes);
      emitFor(0, count, 1, {convolution.window}, [&](Val token) {
        store(convolution.advance(convolution.loadInput(first + token)),
              rows.getAddress(token, column));
      });
      convolution.storeWindow();
    });
  }

  static Val computeDot(const TokenRows &a, const TokenRows &b, Val token) {
    Val sum = constant(f32(kLanes), 0);
    emitFor(0, a.size, kLanes, {sum}, [&](Val column) {
      sum = fma(load(f32(kLanes), a.getAddress(token, column)),
                load(f32(kLanes), b.getAddress(token, column)), sum);
    });
    return reduce(sum, add);
  }

  static void scaleRow(const TokenRows &rows, Val token, Val factor) {
    emitFor(0, rows.size, kLanes, {}, [&](Val column) {
      Val address = rows.getAddress(token, column);
      store(load(f32(kLanes), address) * factor, address);
    });
  }

  void normalize(Val token) {
    scaleRow(queries, token,
             layer.getQueryScale(computeDot(queries, queries, token)));
    scaleRow(keys, token, layer.getKeyScale(computeDot(keys, keys, token)));
    store(computeDot(queries, keys, token), queryDotKeys.getAddress(token));
  }

  void updateHead(Val head) {
    convolve(layer.getValueColumn(head), values);
    emitRepeat(count, [&](Val token) {
      Elemental elemental(kernel);
      Index index{first + token, head};
      store(exp(elemental.compute(layer.op.getDecay(), index)),
            decays.getAddress(token));
      store(elemental.compute(layer.op.getBeta(), index),
            betas.getAddress(token));
    });
    emitFor(0, layer.valueSize, kBlockColumnCount, {}, [&](Val column) {
      Val offset = head * layer.getMatrixBytes() + column * (4 * layer.keySize);
      emitIf(equal(first, run.first), [&] {
        emitFor(0, 4 * kBlockColumnCount * layer.keySize, kVectorBytes, {},
                [&](Val blockOffset) {
                  store(
                      run.loadState(kLanes, run.from + (offset + blockOffset)),
                      run.to + (offset + blockOffset));
                });
      });
      emitRepeat(count, [&](Val token) {
        updateBlock(run.to + offset, column, token);
      });
    });
    emitRepeat(count, [&](Val token) { storeOutput(head, token); });
  }

  /// Turns one column block of a token's values into its outputs.
  void updateBlock(Val columnBlock, Val column, Val token) {
    const mlir::Type rowType = f32(kBlockColumnCount);
    auto getStateRow = [&](Val row) {
      return columnBlock + extendToI64(row) * (4 * kBlockColumnCount);
    };
    Val stateDotKey = constant(rowType, 0), stateDotQuery = stateDotKey;
    emitFor(0, layer.keySize, 1, {stateDotKey, stateDotQuery}, [&](Val row) {
      Val stateRow = load(rowType, getStateRow(row), kVectorBytes);
      stateDotKey =
          fma(stateRow, load(f32(), keys.getAddress(token, row)), stateDotKey);
      stateDotQuery = fma(stateRow, load(f32(), queries.getAddress(token, row)),
                          stateDotQuery);
    });
    Val decay = load(f32(), decays.getAddress(token));
    Val valueAddress = values.getAddress(token, column);
    Val delta =
        fma(stateDotKey, -decay, load(rowType, valueAddress, kVectorBytes)) *
        load(f32(), betas.getAddress(token));
    store(fma(delta, load(f32(), queryDotKeys.getAddress(token)),
              stateDotQuery * decay),
          valueAddress, kVectorBytes);
    emitRepeat(layer.keySize, [&](Val row) {
      store(fma(delta, load(f32(), keys.getAddress(token, row)),
                load(rowType, getStateRow(row), kVectorBytes) * decay),
            getStateRow(row), kVectorBytes);
    });
  }

  void storeOutput(Val head, Val token) {
    Val factor = layer.getOutputScale(computeDot(values, values, token));
    emitFor(0, layer.valueSize, kLanes, {}, [&](Val column) {
      Elemental elemental(kernel);
      Index index{first + token, head * layer.valueSize + column, kLanes};
      Val output = load(f32(kLanes), values.getAddress(token, column)) * factor;
      elemental.bind(layer.op, index,
                     output * layer.computeGate(elemental, index.row, head,
                                                column, kLanes));
      elemental.yield(layer.op, index);
    });
  }

  Kernel &kernel;
  const GatedDeltaLayer &layer;
  Val keyHead;
  SequenceRun run;
  /// `queryDotKeys` has each query times its own key.
  TokenRows queries, keys, values, queryDotKeys, decays, betas;
  /// The tile's tokens.
  Val first, count;
};

} // namespace

void emitGatedDelta(FusionKernelBuilder &kernels) {
  const GatedDeltaLayer layer(kernels.getFirstOp<graph::GatedDeltaOp>());
  kernels.addKernel("delta", 1, [&](Kernel &kernel) {
    kernel.setGrid(layer.keyHeadCount, Symbol::Runs);
    DeltaEmitter(kernel, layer).emit();
  });
}

} // namespace rlx::cpu
