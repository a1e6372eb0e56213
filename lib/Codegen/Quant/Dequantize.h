// The unpacking that all schedules share, derived from an encoding's
// description. It stops at integers and their scales, so that a schedule can
// multiply bytes.
#pragma once

#include "lib/Codegen/Builder/Val.h"
#include "runtime/Format/Panels.h"

namespace rlx::codegen {

/// Loads the word at a byte offset in a block: an i32, or a vector with one row
/// per lane.
using WordLoader = llvm::function_ref<Val(int offset)>;

/// Four integers, one in each byte of the result, plus `addend`.
Val decodeVec4(const PackedIntegers &integers, const Vec4Fields &vec4,
               WordLoader word, int addend = 0);

/// Shifts each of a field's integers down by `steps` digits, so that the field
/// reads what one with a larger `from` would. Base-3 bytes shift by at most
/// three.
Val shiftField(Val word, const BitField &field, Val steps);

/// 2^(e - 128) for each i32 e, or 0 where that is subnormal.
Val decodeE8m0(Val e);

/// Byte `index` of each word, as i32.
Val extractByte(Val word, Val index, bool isSigned);

/// The f16 in the low (0) or high (1) half of each word, as f32.
Val extractHalf(Val word, int half);

/// Reads a few of a weight's values as f32. It is for gathers and element-wise
/// ops; matmuls decode whole tiles.
struct WeightReader {
  const Encoding &encoding;
  Val buffer;
  int64_t columnCount;
  bool inPanels;

  /// `width` divides `columnCount` and `column`, and is at most 4 for a
  /// quantised encoding.
  Val read(Val row, Val column, int width) const;
};

} // namespace rlx::codegen
