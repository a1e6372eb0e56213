// The row buffer, and the passes over a row that the CPU kernels share.
#pragma once

#include "lib/Codegen/Elemental/Norms.h"
#include "lib/Target/CPU/Isa.h"

namespace rlx::cpu {

using codegen::Val;
using codegen::Vals;

inline void emitRepeat(Val count, llvm::function_ref<void(Val)> body) {
  codegen::emitFor(0, count, 1, {}, body);
}

/// The maximum in one instruction. Unlike `max`, it propagates a NaN in `a`.
inline Val fastMax(Val a, Val b) { return select(a < b, b, a); }

/// `size` values of a tensor's row in the thread's scratch memory, as f32 and
/// padded with zeros.
class RowBuffer {
public:
  /// Pads to a multiple of `padding`, which is a multiple of `kLanes`.
  RowBuffer(codegen::Kernel &kernel, int64_t size, int64_t padding = kLanes);

  /// Fills the buffer. Returns the scale that the values still need: the
  /// tensor's deferred scale, or 1.
  Val fill(mlir::Value tensor, Val row, Val firstColumn) const;
  Val loadValues(Val column, int width = kLanes) const;

  const int64_t size;
  const int64_t paddedSize;

private:
  codegen::Kernel &kernel;
  Val memory;
};

/// Computes the statistics of the fusion's norms over `size` values of a row.
void emitNormStatistics(codegen::Kernel &kernel, Val row, Val firstColumn,
                        int64_t size);
/// Stores those values of each result.
void yieldRow(codegen::Kernel &kernel, mlir::ValueRange results, Val row,
              Val firstColumn, int64_t size);

} // namespace rlx::cpu
