// A warp's fragment of a weight: `tileK` consecutive columns of one panel, held
// in registers in their stored form.
//
// Lane (g, t) has rows 2g and 2g + 1, which MMA ops take as their rows g and g
// + 8. Of every 16 quantised values it has the four from 4t on, and it has the
// scales of the t-th quarter of the fragment. One load reads 256 consecutive
// bytes.
#pragma once

#include "lib/Codegen/GPU/Warp.h"
#include "runtime/Format/Panels.h"

#include <map>

namespace rlx::codegen::gpu {

/// A value of a group dequantises to scale * (q - zero) - min.
struct GroupScale {
  Val scale;
  /// Null if the encoding has none.
  Val min;
};

class WeightFragment {
public:
  /// The columns of one MMA step; half as many for F32.
  static constexpr int kStepColumnCount = 16;

  /// Starts loading fragment `index` of a panel. Past the end of the matrix it
  /// loads another part of it, so the activations there must be zero.
  WeightFragment(const PanelLayout &layout, Val panel, int tileK, Val index,
                 int64_t indexLimit);

  /// Starts loading another fragment into the registers whose last use is in
  /// steps [`first`, `end`).
  void reload(Val panel, Val index, int first = 0,
              int end = std::numeric_limits<int>::max());

  /// The same for the registers whose first use is in those steps.
  void loadForSteps(Val panel, Val index, int first, int end);

  /// The number of values that share a scale, at most a quarter of the
  /// fragment.
  int getGroupSize() const;
  /// The scale of the `group`-th group in this lane's quarter, for row 2g +
  /// `row`.
  GroupScale getGroupScale(int group, int row);
  /// This lane's four quantised values of a step, for row 2g + `row`, times
  /// 2^`shift`.
  Val decodeValues(int step, int row, int shift = 0);
  /// The shift at which the step's values need only a mask.
  int getMaskOnlyShift(int step) const;
  /// For a float encoding: word 4 * `index` + t of both rows.
  Val getFloatWords(int index);

  /// Converts the scales for `getMmaOperand`. Call it for each new fragment.
  void prepareMmaOperands();
  /// A step as the four words of an MMA's A operand. For a quantised encoding,
  /// the first two hold values 4t and 4t + 2, and the others 4t + 1 and 4t + 3.
  Vals getMmaOperand(int step);

  const Encoding &encoding;
  /// The loaded words, which a loop must carry.
  Vals words;

private:
  struct Source {
    Val tile;
    Val laneOffset;
    int offset;
    /// In words; 0 for a half word.
    int width;
    int lastStep;
    int firstStep = lastStep;
  };
  Val getWord(int key, const Source &source);
  Val loadWord(const Source &source, Val panel, Val index) const;
  const Vec4Fields &getStepFields(int step) const;
  /// Whether each value of the step is one contiguous bit field.
  bool isContiguousField(int step) const;
  /// Lane t decodes the t-th of four entries that differ only in their fields'
  /// offsets.
  Val decodeLaneVec4(const PackedIntegers &integers,
                     llvm::ArrayRef<Vec4Fields> vec4s, int tile, int lastStep,
                     int row, int shift = 0);
  Val decodeScale(const PackedIntegers &integers, int group, int row);

  PanelLayout layout;
  int tileK;
  Val firstPanel, firstIndex;
  bool needsClamp;

  Thread thread;
  std::map<int, size_t> wordIndices;
  std::vector<Source> sources;
  /// Both rows' scales and offsets as f16, for each group of the quarter.
  std::vector<GroupScale> packedScales;
  /// The same for the current group, shuffled from the lane that holds it.
  int shuffledGroup = -1;
  GroupScale shuffled;
};

/// Zero in a matmul kernel, whose grid has no z axis. ptxas cannot fold it.
inline Val createOpaqueZero() { return make<kernel::BlockIdOp>(2).getResult(); }

/// An estimate of the registers that a fragment occupies.
int estimateFragmentRegisters(const Encoding &encoding, int tileK);

} // namespace rlx::codegen::gpu
