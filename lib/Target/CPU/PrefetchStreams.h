// Software prefetching along several address streams at once.
#pragma once

#include "lib/Target/CPU/RowKernels.h"

namespace rlx::cpu {

/// The hardware prefetcher follows each stream separately, so on Zen 3 four
/// streams give a quarter more bandwidth than one.
struct PrefetchStreams {
  Val first;
  /// The byte distance between streams.
  int64_t stride;
  int64_t count;

  /// Cache lines are numbered round-robin over the streams.
  void prefetchLine(Val line) const {
    codegen::make<kernel::PrefetchOp>(
        first + (line % count * stride + line / count * kVectorBytes));
  }

  /// Prefetches `bytes` in total; or only the `part`-th of `partCount` parts of
  /// that.
  void prefetch(int bytes, int part = 0, int partCount = 1) const {
    const int lineCount = count * codegen::ceilDiv(bytes, count * kVectorBytes);
    for (int line = lineCount * part / partCount;
         line < lineCount * (part + 1) / partCount; ++line)
      prefetchLine(line);
  }
};

} // namespace rlx::cpu
