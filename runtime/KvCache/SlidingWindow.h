#pragma once

#include "runtime/KvCache/PrefixCache.h"

#include <deque>

namespace rlx {

/// One sequence's pages of sliding-window attention: a range of page indices,
/// which follows the sequence's end. With a window of 0 it is always empty.
class SlidingWindow {
public:
  SlidingWindow(PrefixCache &cache, int32_t window)
      : pool(cache.getPool(PrefixCache::WindowPage)), window(window) {}

  /// The index of the first page that the token at `position` attends to.
  int32_t getFirstIndex(int32_t position) const;
  int32_t getBeginIndex() const { return beginIndex; }
  int32_t getEndIndex() const { return beginIndex + std::ssize(pages); }
  /// PrefixCache::kNone outside the range.
  int32_t getPage(int32_t index) const;
  /// The pages that it must still allocate for a sequence of `length` tokens,
  /// not counting a long run's.
  int32_t getMissingCount(int32_t length) const;

  /// Takes over a reference to `page`.
  void append(int32_t page) { pages.push_back(page); }
  /// Releases the pages before `index`, where the range then starts.
  void releaseBefore(int32_t index);
  /// Releases the pages from `index` on.
  void releaseFrom(int32_t index);
  /// Protects from eviction those of its pages that a prefix of `length` tokens
  /// needs.
  void protectPrefix(int32_t length);

private:
  BlockPool &pool;
  int32_t window;
  int32_t beginIndex = 0;
  std::deque<int32_t> pages;
};

} // namespace rlx
