// What all schedules of `rlx.gated_delta` share.
#pragma once

#include "lib/Codegen/Elemental/Elemental.h"

namespace rlx::codegen {

/// The sizes of a layer's state, which is f32: each value head's matrix, in the
/// target's own order, and then for each version the convolution's last inputs,
/// oldest first. The versions share the matrices, so the block that writes an
/// element of one must be the only one that reads it.
struct GatedDeltaLayout {
  explicit GatedDeltaLayout(graph::DeltaStateType type);

  int64_t getMatrixBytes() const { return 4 * keySize * valueSize; }
  int64_t getWindowBytes() const {
    return 4 * (convKernelSize - 1) * channelCount;
  }
  /// What a run reads, and also what it writes.
  int64_t getVersionBytes() const {
    return valueHeadCount * getMatrixBytes() + getWindowBytes();
  }
  int64_t getStateBytes() const;
  Extent getBytes() const;

  /// The first channel of a head in `qkv`.
  Val getQueryColumn(Val keyHead) const { return keyHead * keySize; }
  Val getKeyColumn(Val keyHead) const {
    return (keyHead + keyHeadCount) * keySize;
  }
  Val getValueColumn(Val head) const {
    return head * valueSize + 2 * keyHeadCount * keySize;
  }

  int64_t keyHeadCount, keySize, valueHeadCount, valueSize, convKernelSize,
      channelCount;
  /// The number of value heads per key head.
  int64_t valueHeadsPerKeyHead;
};

class GatedDeltaLayer : public GatedDeltaLayout {
public:
  explicit GatedDeltaLayer(graph::GatedDeltaOp op);

  Val getKeyHead(Val head) const;
  /// The index of a value head among those of its key head, and the inverse.
  Val getIndexInGroup(Val head) const;
  Val getValueHead(Val keyHead, Val indexInGroup) const;

  /// The normalisation scales of a key, a query and a head's output, from their
  /// sums of squares.
  Val getKeyScale(Val sumOfSquares) const;
  Val getQueryScale(Val sumOfSquares) const;
  Val getOutputScale(Val sumOfSquares) const;

  /// Gamma times the gate, starting at `column` of a head.
  Val computeGate(Elemental &elemental, Val token, Val head, Val column,
                  int width) const;

  /// An op's getters are not const.
  mutable graph::GatedDeltaOp op;
};

/// The tokens of one sequence in a step, and the versions of its state. Loading
/// one reads only inputs of the step.
struct SequenceRun {
  /// Loads the step's `index`-th run.
  static SequenceRun loadRun(Kernel &kernel, const GatedDeltaLayer &layer,
                             Val index);

  /// Loads from `from` or `windowFrom`, or gives zeros at a sequence's start.
  Val loadState(int width, Val address) const;

  Val first, count, firstSpan;
  /// Whether the run starts its sequence, so that `from` is undefined.
  Val isSequenceStart;
  /// The matrices, which may be the same, and the convolution's windows.
  Val from, to, windowFrom, windowTo;
};

/// The causal convolution of `width` channels, one token at a time.
class Convolution {
public:
  /// Starts before the run's first token. It loads nothing that the step
  /// computes.
  Convolution(Kernel &kernel, const GatedDeltaLayer &layer,
              const SequenceRun &run, Val column, int width);

  Val loadInput(Val token) const;
  /// Consumes the next token's input, and returns the activated output.
  Val advance(Val input);
  /// Stores the window for the next run.
  void storeWindow() const;

  /// The last inputs, oldest first.
  Vals window;

private:
  Val getWindowOffset(size_t tap) const;

  Kernel &kernel;
  const GatedDeltaLayer &layer;
  SequenceRun run;
  Val column;
  int width;
  Vals weights;
};

} // namespace rlx::codegen
