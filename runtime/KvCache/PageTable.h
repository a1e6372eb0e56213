#pragma once

#include "runtime/Format/Step.h"
#include "runtime/KvCache/BlockPool.h"

#include <span>

namespace rlx {

/// Maps each sequence to its KV cache pages, for a context, which has no prefix
/// cache.
class PageTable {
public:
  PageTable(int32_t sequenceCount, int32_t pageCount)
      : sequencePages(sequenceCount), pool(pageCount) {}

  static int64_t getPageCount(int64_t tokenCount);

  std::span<const int32_t> getPages(int32_t sequence) const {
    return sequencePages[sequence];
  }
  int64_t getFreePageCount() const { return pool.getAvailableCount(); }
  /// The additional pages that `sequence` needs for `tokenCount` tokens.
  int64_t getMissingPageCount(int32_t sequence, int64_t tokenCount) const;
  /// Allocates those pages, or as many as are free.
  void grow(int32_t sequence, int64_t tokenCount);
  /// Releases the pages beyond `tokenCount` tokens.
  void shrink(int32_t sequence, int64_t tokenCount);
  /// Makes an empty `sequence` reference the first `count` pages of `source`.
  void share(int32_t sequence, int32_t source, size_t count);
  /// Whether `sequence` has a page at `index` that another sequence references.
  bool isShared(int32_t sequence, size_t index) const {
    return index < sequencePages[sequence].size() &&
           pool.getReferenceCount(sequencePages[sequence][index]) > 1;
  }

private:
  std::vector<std::vector<int32_t>> sequencePages;
  BlockPool pool;
};

} // namespace rlx
