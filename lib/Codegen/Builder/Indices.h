// Index arithmetic that simplifies by decomposing an index into the affine sum
// that built it.
#pragma once

#include "lib/Codegen/Builder/Val.h"

namespace rlx::codegen {

/// The quotient and remainder of a non-negative i32.
///
/// Each reshape linearises coordinates and delinearises them again. For `row *
/// 96 + column`, with a column below 96, a size of 96 returns `row` and
/// `column`, and a size of 288 returns `row / 3` and `row % 3 * 96 + column`.
/// Either way, no division remains in the column's loop.
std::pair<Val, Val> divideIndex(Val index, int64_t size);

/// `index - first`, which the caller guarantees to be in [0, `size`).
/// `divideIndex` uses that bound.
Val getBoundedOffset(Val index, int64_t first, int64_t size);

/// The address of an element. The index's constant term is added last, so that
/// adjacent accesses share a base address.
Val getElementAddress(Val buffer, Val index, int bytes);

} // namespace rlx::codegen
