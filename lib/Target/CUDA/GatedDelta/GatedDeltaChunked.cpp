// The chunked form of the gated delta rule, for prompts: a span of 16 tokens
// at a time, on tensor cores.
//
// With the span's keys, queries and values as the columns of K, Q and V, and
// g[t] the decay from the span's start through token t, the rule unrolls to
//
//   U = (V - (S K) g) T'            each token's delta
//   O = (S Q) g + U P'              the outputs
//   S = S g[15] + (U g[15] / g) K'
//
// P is the lower triangle of Q'K, decayed from key to query. T is the inverse
// of I + beta * (the same of K'K, without its diagonal), times the betas.
//
// `delta_prepare` has a block for each span and key head. It convolves,
// computes T and P, and stores everything as MMA operands. Only `delta_scan` is
// sequential: a warp keeps 16 rows of S in its accumulators, and processes a
// span in 52 MMAs for a key size of 128. `delta_norm` has a warp for each head
// of each token. Runs of one token are left to the recurrent kernel.
#include "lib/Target/CUDA/GatedDelta/GatedDeltaChunked.h"

#include "lib/Codegen/Builder/Math.h"
#include "lib/Codegen/GPU/GatedDeltaRecurrent.h"
#include "lib/Codegen/GPU/Warp.h"
#include "lib/Routing/Policy.h"
#include "runtime/Format/Step.h"

using namespace mlir;
using namespace rlx::codegen;
using namespace rlx::codegen::gpu;

namespace rlx::cuda {
namespace {

constexpr int kSpanLength = step::kSpanTokens;
/// A warp reads a fragment with one load, 16 bytes a lane.
constexpr int kFragmentBytes = 16 * kWarpSize;
/// A lane holds values 8t to 8t + 7 of each chunk of a key, or of a row of S.
constexpr int kChunkSize = 32;

/// The tokens of a lane's accumulators: 2t and 2t + 1 of each half of the span.
Val getAccumulatorToken(const Thread &thread, int element) {
  return 2 * thread.indexInGroup + (element / 2 * 8 + element % 2);
}

Val toHalves(Val floats) {
  return bitcast(convert(floats, f16()), i32(floats.getWidth() / 2));
}

/// The accumulators of two tiles of 8 columns, as an A operand.
Val toOperandA(Val low, Val high) { return toHalves(concat({low, high})); }

Val multiplyAdd(Val a, Val b, Val c) {
  return mma(kernel::MmaType::F16, a, b, c);
}

/// The fragments that `delta_prepare` writes for each span.
struct ChunkWorkspace {
  /// Per key head, two of each for each chunk. Keys and queries are B operands
  /// of 8 tokens, and `KeysTransposed` has the tokens along K.
  enum Key : uint8_t { Keys, Queries, KeysTransposed };
  /// Per value head. From `Values` on, every 16 rows of S have two.
  enum Value : uint8_t { InverseT, ScoresP, Decays, TailDecays, Values };

  ChunkWorkspace(Kernel &kernel, const GatedDeltaLayer &layer)
      : layer(layer), chunkCount(layer.keySize / kChunkSize),
        keyBytes(3 * 2 * chunkCount * kFragmentBytes),
        valueBytes((Values + layer.valueSize / 8) * kFragmentBytes),
        spanBytes(layer.keyHeadCount * keyBytes +
                  layer.valueHeadCount * valueBytes),
        start(kernel.getScratch("records", Extent(Symbol::Spans) * spanBytes) +
              16 * Thread().lane) {}

  Val getKeyAddress(Val span, Val keyHead, Key kind, Val index) const {
    return start + extendToI64(span) * spanBytes + keyHead * keyBytes +
           (index + kind * 2 * chunkCount) * kFragmentBytes;
  }
  Val getValueAddress(Val span, Val head, Val index) const {
    return start + extendToI64(span) * spanBytes +
           (head * valueBytes + layer.keyHeadCount * keyBytes) +
           index * kFragmentBytes;
  }

  const GatedDeltaLayer &layer;
  int chunkCount;
  int64_t keyBytes, valueBytes, spanBytes;
  Val start;
};

Val getOutputBuffer(Kernel &kernel, const GatedDeltaLayer &layer) {
  return kernel.getScratch("outputs", getDenseBytes(layer.op));
}

/// The length of a grid axis with a block for each of `items`, which are
/// tokens, spans or runs. It is 0 in a step without prefill.
Extent getPrefillAxis(Symbol items) {
  return Extent(items) * Extent(Symbol::Tiles, kUnbounded);
}

/// The first `DecodeRows` items are runs of one token, so the blocks start
/// after them, and the last ones are idle.
void emitIfPrefill(Kernel &kernel, Symbol items, int axis,
                   function_ref<void(Val item)> body) {
  Val item = kernel.getBlockId(axis) + kernel.getSize(Symbol::DecodeRows);
  emitIf(item < kernel.getSize(items), [&] { body(item); });
}

/// Each warp takes the query, the key or a value head. The value warps then
/// compute their own T and P.
class PrepareEmitter {
public:
  static constexpr int kMaxValueWarpCount = 4;

  PrepareEmitter(Kernel &kernel, const GatedDeltaLayer &layer, Val span)
      : kernel(kernel), layer(layer), workspace(kernel, layer),
        keyHead(kernel.getBlockId(0)), span(span),
        run(SequenceRun::loadRun(
            kernel, layer,
            load(i32(), kernel.getStepBuffer(step::kSpanRuns) + 4 * span))),
        precedingCount((span - run.firstSpan) * kSpanLength),
        first(run.first + precedingCount),
        count(min(run.count - precedingCount, kSpanLength)),
        valueWarpCount(kernel.getThreadCount() / kWarpSize - 2),
        rowBytes(4 * (std::max(layer.keySize, layer.valueSize) + 4)),
        rows(kernel.allocateShared((valueWarpCount + 2) * kSpanLength *
                                   rowBytes)),
        warpRows(rows + thread.warp * (kSpanLength * rowBytes)) {}

  void emit() {
    waitForInputs();
    Val isKeyWarp = thread.warp < 2;
    emitIf(
        isKeyWarp, {},
        [&] {
          convolve(select(equal(thread.warp, 0), layer.getKeyColumn(keyHead),
                          layer.getQueryColumn(keyHead)),
                   layer.keySize, /*normalises=*/true);
        },
        [&] { forEachValueHead([&](Val head) { storeValues(head); }); });
    emitBlockBarrier();
    emitIf(
        isKeyWarp, {}, [&] { storeKeys(); },
        [&] {
          computeGramMatrices();
          forEachValueHead([&](Val head) { solve(head); });
        });
  }

private:
  void forEachValueHead(function_ref<void(Val)> body) {
    emitFor(thread.warp - 2, layer.valueHeadsPerKeyHead, valueWarpCount, {},
            [&](Val indexInGroup) {
              body(layer.getValueHead(keyHead, indexInGroup));
              emitWarpBarrier();
            });
  }

  /// Fills this warp's rows in shared memory. Those past the span's end are
  /// finite.
  void convolve(Val firstColumn, int64_t size, bool normalises) {
    Val column = min(4 * thread.lane, size - 4),
        isActive = 4 * thread.lane < size;
    Convolution convolution(kernel, layer, run, firstColumn + column, 4);
    emitIf(precedingCount > 0, {convolution.window}, [&] {
      for (auto [tap, previous] : llvm::enumerate(convolution.window))
        previous =
            convolution.loadInput(first + tap - (layer.convKernelSize - 1));
    });
    Vals inputs;
    for (int token = 0; token < kSpanLength; ++token)
      inputs.push_back(convolution.loadInput(first + min(token, count - 1)));
    Val last = run.count - precedingCount - 1;
    Vals vec4s;
    for (int token = 0; token < kSpanLength; ++token) {
      vec4s.push_back(convolution.advance(inputs[token]));
      emitIf(isActive & equal(last, token), [&] { convolution.storeWindow(); });
    }
    for (Val &vec4 : vec4s)
      if (normalises) {
        Val sumOfSquares =
            reduceLanes(select(isActive, reduce(vec4 * vec4, add), 0.0), add);
        vec4 *= select(equal(thread.warp, 0), layer.getKeyScale(sumOfSquares),
                       layer.getQueryScale(sumOfSquares));
      }
    emitIf(isActive, [&] {
      for (auto [token, vec4] : llvm::enumerate(vec4s))
        store(vec4, warpRows + 4 * column + token * rowBytes);
    });
  }

  void storeValues(Val head) {
    convolve(layer.getValueColumn(head), layer.valueSize, /*normalises=*/false);
    emitWarpBarrier();
    for (int tile = 0; tile < layer.valueSize / 8; ++tile) {
      auto loadPair = [&](int odd) {
        return load(f32(2),
                    warpRows +
                        getAccumulatorToken(thread, 2 * (tile % 2) + odd) *
                            rowBytes +
                        8 * thread.groupId + tile / 2 * 64);
      };
      Val even = loadPair(0), odd = loadPair(1);
      store(
          concat({even[0], odd[0], even[1], odd[1]}),
          workspace.getValueAddress(span, head, ChunkWorkspace::Values + tile));
    }
  }

  /// Of the keys (0) or the queries (1): a chunk of token 8 * `half` + g.
  Val loadFragment(Val which, int chunk, int half) const {
    Val position = rows + (which * kSpanLength + thread.groupId) * rowBytes +
                   32 * thread.indexInGroup +
                   (8 * half * rowBytes + 4 * kChunkSize * chunk);
    return toHalves(
        concat({load(f32(4), position), load(f32(4), position + 16)}));
  }

  void storeKeys() {
    for (int index = 0; index < 2 * workspace.chunkCount; ++index)
      store(loadFragment(thread.warp, index / 2, index % 2),
            workspace.getKeyAddress(span, keyHead, ChunkWorkspace::Keys,
                                    thread.warp * (2 * workspace.chunkCount) +
                                        index));
    // Column g of a chunk's tile j is its value 8 (g / 2) + 2j + g % 2.
    for (int chunk = 0; chunk < workspace.chunkCount; ++chunk) {
      Vals values;
      for (int element = 0; element < 8; ++element) {
        Val column = thread.groupId / 2 * 8 + thread.groupId % 2 +
                     4 * thread.warp + (chunk * kChunkSize + element / 4 * 2);
        values.push_back(load(
            f32(), rows + getAccumulatorToken(thread, element % 4) * rowBytes +
                       4 * column));
      }
      store(toHalves(concat(values)),
            workspace.getKeyAddress(span, keyHead,
                                    ChunkWorkspace::KeysTransposed,
                                    2 * chunk + thread.warp));
    }
  }

  /// `gram[which][half]` is the keys or the queries times 8 of the keys.
  void computeGramMatrices() {
    gram.assign(2, Vals(2, constant(f32(4), 0)));
    for (int chunk = 0; chunk < workspace.chunkCount; ++chunk) {
      std::array<Vals, 2> parts;
      for (int index = 0; index < 4; ++index)
        parts[index / 2].push_back(loadFragment(index / 2, chunk, index % 2));
      for (int word : {0, 2})
        for (auto [rows, accumulators] : llvm::zip(parts, gram))
          for (auto [keys, sum] : llvm::zip(parts[0], accumulators))
            sum = multiplyAdd(concat({rows[0][word], rows[1][word],
                                      rows[0][word + 1], rows[1][word + 1]}),
                              slice(keys, word, 2), sum);
    }
  }

  void solve(Val head) {
    // Lanes t and t + 16 have token t; a token past the end has no effect.
    Val token = thread.lane % kSpanLength;
    Elemental elemental(kernel);
    Index index{first + min(token, count - 1), head};
    auto read = [&](mlir::Value tensor) {
      return select(token < count, elemental.compute(tensor, index), 0.0);
    };
    Val beta = read(layer.op.getBeta());
    // The logarithm of the decay. Clamping it where f32 cannot tell the decay
    // from 0 keeps the prefix sums finite and their differences exact.
    Val decay = read(layer.op.getDecay());
    decay = select(decay < -30.0, -30.0, decay);
    for (int distance = 1; distance < kSpanLength; distance *= 2)
      decay += select(token >= distance,
                      shuffle(decay, max(token - distance, 0)), 0.0);
    Vals columns;
    for (int element = 0; element < 4; ++element)
      columns.push_back(shuffle(decay, getAccumulatorToken(thread, element)));
    auto storeFragment = [&](ChunkWorkspace::Value kind, Val value) {
      store(value, workspace.getValueAddress(span, head, int{kind}));
    };
    storeFragment(ChunkWorkspace::Decays, exp(concat(columns)));
    storeFragment(ChunkWorkspace::TailDecays,
                  exp(shuffle(decay, kSpanLength - 1) - concat(columns)));

    constexpr int kMatrixRowBytes = 4 * (kSpanLength + 4);
    auto getPairAddress = [&](int band, int half) {
      return warpRows + thread.groupId * kMatrixRowBytes +
             8 * thread.indexInGroup + (8 * band * kMatrixRowBytes + 32 * half);
    };
    Vals scores;
    for (int band : {0, 1}) {
      Val row = thread.groupId + 8 * band;
      Val rowDecay = shuffle(decay, row), rowBeta = shuffle(beta, row);
      for (int half : {0, 1}) {
        Vals pair;
        for (int odd : {0, 1}) {
          Val causalDecay =
              select(getAccumulatorToken(thread, 2 * half + odd) <= row,
                     exp(rowDecay - columns[2 * half + odd]), 0.0);
          pair.push_back(gram[0][half][2 * band + odd] * causalDecay * rowBeta);
          scores.push_back(gram[1][half][2 * band + odd] * causalDecay);
        }
        store(concat(pair), getPairAddress(band, half));
      }
    }
    storeFragment(ChunkWorkspace::ScoresP, toHalves(concat(scores)));
    emitWarpBarrier();

    // Each lane computes its token's column of T by forward substitution.
    Vals column;
    for (int row = 0; row < kSpanLength; ++row) {
      Val sum = select(equal(token, row), beta, 0.0), vec4;
      for (int previous = 0; previous < row; ++previous) {
        if (previous % 4 == 0)
          vec4 =
              load(f32(4), warpRows + (row * kMatrixRowBytes + 4 * previous));
        sum = fma(-vec4[previous % 4], column[previous], sum);
      }
      column.push_back(sum);
    }
    emitWarpBarrier();
    emitIf(thread.lane < kSpanLength, [&] {
      for (auto [row, value] : llvm::enumerate(column))
        store(value, warpRows + 4 * token + row * kMatrixRowBytes);
    });
    emitWarpBarrier();
    Vals pairs;
    for (int element = 0; element < 4; ++element)
      pairs.push_back(load(f32(2), getPairAddress(element / 2, element % 2)));
    storeFragment(ChunkWorkspace::InverseT, toHalves(concat(pairs)));
  }

  Kernel &kernel;
  const GatedDeltaLayer &layer;
  Thread thread;
  ChunkWorkspace workspace;
  Val keyHead, span;
  SequenceRun run;
  /// The run's tokens before the span; and the span's first token and length.
  Val precedingCount, first, count;
  int valueWarpCount;
  /// Each warp has a row of f32 for each token, padded against bank conflicts.
  int64_t rowBytes;
  Val rows, warpRows;
  std::vector<Vals> gram;
};

/// Rows g and g + 8 of the warp's MMA tile are rows 2g and 2g + 1 of its 16.
/// Each fragment is reloaded with the next span's as soon as it is used.
class ScanEmitter {
public:
  ScanEmitter(Kernel &kernel, const GatedDeltaLayer &layer, Val runIndex)
      : layer(layer), workspace(kernel, layer),
        tile(kernel.getBlockId(0) * (kernel.getThreadCount() / kWarpSize) +
             thread.warp),
        head(kernel.getBlockId(1)), keyHead(layer.getKeyHead(head)),
        run(SequenceRun::loadRun(kernel, layer, runIndex)),
        outputs(getOutputBuffer(kernel, layer)),
        state(layer.keySize / 8, constant(f32(4), 0)),
        keys(3, Vals(2 * workspace.chunkCount)),
        values(ChunkWorkspace::Values + 2) {}

  void emit() {
    emitIf(
        run.isSequenceStart, {state}, [] {},
        [&] {
          forEachPair([&](Val &low, Val &high, Val offset) {
            Val even = load(f32(4), run.from + offset);
            Val odd = load(f32(4), run.from + offset + 4 * layer.keySize);
            low = concat({slice(even, 0, 2), slice(odd, 0, 2)});
            high = concat({slice(even, 2, 2), slice(odd, 2, 2)});
          });
        });
    waitForInputs();
    for (auto kind : {ChunkWorkspace::Keys, ChunkWorkspace::Queries,
                      ChunkWorkspace::KeysTransposed})
      reload(kind, run.firstSpan);
    reloadValues(run.firstSpan);
    Val spanCount = (run.count + (kSpanLength - 1)) / kSpanLength;
    emitFor(0, spanCount, 1, {state, keys, values}, [&](Val index) {
      advance(index * kSpanLength,
              run.firstSpan + min(index + 1, spanCount - 1));
    });
    forEachPair([&](Val &low, Val &high, Val offset) {
      for (int odd : {0, 1})
        store(concat({slice(low, 2 * odd, 2), slice(high, 2 * odd, 2)}),
              run.to + offset + odd * 4 * layer.keySize);
    });
  }

private:
  /// Two tiles of 8 columns hold four values of each of a lane's rows.
  void forEachPair(function_ref<void(Val &low, Val &high, Val offset)> body) {
    Val start = head * layer.getMatrixBytes() +
                (16 * tile + 2 * thread.groupId) * (4 * layer.keySize) +
                32 * thread.indexInGroup;
    for (size_t pair = 0; 2 * pair < state.size(); ++pair)
      body(state[2 * pair], state[2 * pair + 1],
           start + 4 * (pair / 2 * kChunkSize + pair % 2 * 4));
  }

  void reload(ChunkWorkspace::Key kind, Val span) {
    for (auto [index, fragment] : llvm::enumerate(keys[kind]))
      fragment =
          load(i32(4), workspace.getKeyAddress(span, keyHead, kind, index));
  }

  void reloadValues(Val span) {
    for (auto [index, fragment] : llvm::enumerate(values))
      fragment = load(index < ChunkWorkspace::Decays ? i32(4) : f32(4),
                      workspace.getValueAddress(span, head,
                                                index < ChunkWorkspace::Values
                                                    ? Val(index)
                                                    : 2 * tile + index));
  }

  /// S times the keys or the queries, for each half of the tokens.
  Vals multiplyState(const Vals &rounded, ChunkWorkspace::Key kind) const {
    Vals accumulators(2, constant(f32(4), 0));
    for (auto [kStep, a] : llvm::enumerate(rounded))
      for (auto [half, sum] : llvm::enumerate(accumulators))
        sum = multiplyAdd(
            a, slice(keys[kind][kStep / 2 * 2 + half], kStep % 2 * 2, 2), sum);
    return accumulators;
  }

  /// Broadcasts a scale for each of a lane's tokens over one half's
  /// accumulators.
  static Val broadcastScales(Val factors, int half) {
    return concat({slice(factors, 2 * half, 2), slice(factors, 2 * half, 2)});
  }

  void advance(Val precedingCount, Val next) {
    const Vals current = values;
    reloadValues(next);
    Vals rounded;
    for (size_t position = 0; position < state.size(); position += 2)
      rounded.push_back(toOperandA(state[position], state[position + 1]));
    Vals errors = multiplyState(rounded, ChunkWorkspace::Keys);
    reload(ChunkWorkspace::Keys, next);
    Vals results = multiplyState(rounded, ChunkWorkspace::Queries);
    reload(ChunkWorkspace::Queries, next);
    // Without this barrier ptxas moves those loads to the end of the span.
    emitBlockBarrier();

    Val decays = current[ChunkWorkspace::Decays];
    for (int half : {0, 1})
      errors[half] = fma(errors[half], -broadcastScales(decays, half),
                         current[ChunkWorkspace::Values + half]);
    Val error = toOperandA(errors[0], errors[1]);
    Vals deltas, decayedDeltas;
    for (int half : {0, 1}) {
      deltas.push_back(multiplyAdd(
          error, slice(current[ChunkWorkspace::InverseT], 2 * half, 2),
          constant(f32(4), 0)));
      decayedDeltas.push_back(
          deltas.back() *
          broadcastScales(current[ChunkWorkspace::TailDecays], half));
    }

    Val spanDecay = shuffle(decays[3], 3);
    Val decayedDelta = toOperandA(decayedDeltas[0], decayedDeltas[1]);
    for (auto [index, accumulators] : llvm::enumerate(state))
      accumulators =
          multiplyAdd(decayedDelta,
                      slice(keys[ChunkWorkspace::KeysTransposed][index / 2],
                            index % 2 * 2, 2),
                      accumulators * spanDecay);
    reload(ChunkWorkspace::KeysTransposed, next);

    Val delta = toOperandA(deltas[0], deltas[1]);
    for (int half : {0, 1})
      results[half] = multiplyAdd(
          delta, slice(current[ChunkWorkspace::ScoresP], 2 * half, 2),
          results[half] * broadcastScales(decays, half));
    for (int element = 0; element < 4; ++element) {
      Val token = precedingCount + getAccumulatorToken(thread, element),
          accumulators = results[element / 2];
      emitIf(token < run.count, [&] {
        store(
            concat({accumulators[element % 2], accumulators[2 + element % 2]}),
            outputs +
                extendToI64(run.first + token) * (4 * getRowSize(layer.op)) +
                4 * (head * layer.valueSize + 16 * tile + 2 * thread.groupId));
      });
    }
  }

  const GatedDeltaLayer &layer;
  Thread thread;
  ChunkWorkspace workspace;
  Val tile, head, keyHead;
  SequenceRun run;
  Val outputs;
  Vals state;
  std::vector<Vals> keys;
  Vals values;
};

void emitHeadNorms(FusionKernelBuilder &kernels, const GatedDeltaLayer &layer) {
  int warpCount = getVectorWidth(layer.valueHeadCount, 8);
  kernels.addKernel("delta_norm", warpCount * kWarpSize, [&](Kernel &kernel) {
    kernel.setGrid(getPrefillAxis(Symbol::Tokens),
                   layer.valueHeadCount / warpCount);
    emitKernelPrologue(kernel);
    emitIfPrefill(kernel, Symbol::Tokens, 0, [&](Val token) {
      waitForInputs();
      Val column = getOutputColumn(layer);
      Val head = kernel.getBlockId(1) * warpCount + Thread().warp;
      Val vec4 =
          load(f32(4), getOutputBuffer(kernel, layer) +
                           extendToI64(token) * (4 * getRowSize(layer.op)) +
                           4 * (head * layer.valueSize + column));
      Elemental elemental(kernel);
      yieldHead(kernel, layer, token, head, vec4,
                layer.computeGate(elemental, token, head, column, 4));
    });
  });
}

} // namespace

graph::GatedDeltaConfigAttr selectGatedDeltaConfig(graph::GatedDeltaOp op,
                                                   const Tuning &tuning) {
  const GatedDeltaLayer layer(op);
  const int64_t tokenCount = getMaxRowCount(op);
  auto getTuned = [&](TuningKey key, int64_t value) {
    return tuning.get(key, value, std::to_string(tokenCount));
  };
  const auto recurrent =
      getRecurrentConfig(op, getTuned(TuningKey::DeltaWarps, 8));
  // Span boundaries depend on how a sequence was batched.
  if (getPolicy(op).batchInvariant ||
      tokenCount <= getTuned(TuningKey::DeltaMaxRecurrentTokens, kSpanLength))
    return recurrent;
  const int warpCount = 2 + std::min<int>(layer.valueHeadsPerKeyHead,
                                          PrepareEmitter::kMaxValueWarpCount);
  return graph::GatedDeltaConfigAttr::get(
      op.getContext(), kSpanLength, warpCount,
      getVectorWidth(layer.valueSize / 16,
                     getTuned(TuningKey::DeltaScanWarps, 2)),
      getTuned(TuningKey::DeltaMinBlocksPerSm, 16 / warpCount),
      recurrent.getWarps());
}

void emitGatedDeltaChunked(FusionKernelBuilder &kernels) {
  const GatedDeltaLayer layer(kernels.getFirstOp<graph::GatedDeltaOp>());
  const auto config = kernels.getConfig<graph::GatedDeltaConfigAttr>();
  kernels.addKernel(
      "delta_prepare", config.getWarps() * kWarpSize, [&](Kernel &kernel) {
        kernel.setGrid(layer.keyHeadCount, getPrefillAxis(Symbol::Spans));
        kernel.setMinBlocksPerSm(config.getMinBlocksPerSm());
        emitKernelPrologue(kernel);
        emitIfPrefill(kernel, Symbol::Spans, 1, [&](Val span) {
          PrepareEmitter(kernel, layer, span).emit();
        });
      });
  const int64_t tileCount = layer.valueSize / 16;
  const int warpCount = config.getScanWarps();
  kernels.addKernel("delta_scan", warpCount * kWarpSize, [&](Kernel &kernel) {
    kernel.setGrid(tileCount / warpCount, layer.valueHeadCount,
                   getPrefillAxis(Symbol::Runs));
    emitKernelPrologue(kernel);
    emitIfPrefill(kernel, Symbol::Runs, 2,
                  [&](Val run) { ScanEmitter(kernel, layer, run).emit(); });
  });
  emitHeadNorms(kernels, layer);
  emitGatedDeltaRecurrent(kernels);
}

} // namespace rlx::cuda
