#include "runtime/KvCache/SlidingWindow.h"

#include "runtime/KvCache/PageTable.h"

#include <algorithm>

namespace rlx {

int32_t SlidingWindow::getFirstIndex(int32_t position) const {
  return std::max(position - window + 1, 0) / step::kPageTokens;
}

int32_t SlidingWindow::getPage(int32_t index) const {
  return index >= beginIndex && index < getEndIndex()
             ? pages[index - beginIndex]
             : PrefixCache::kNone;
}

int32_t SlidingWindow::getMissingCount(int32_t length) const {
  if (window == 0)
    return 0;
  const int64_t maxHeldCount = PageTable::getPageCount(window) + 1;
  return std::max<int64_t>(
      0, std::min(PageTable::getPageCount(length) - getEndIndex(),
                  maxHeldCount - std::ssize(pages)));
}

void SlidingWindow::releaseBefore(int32_t index) {
  for (; !pages.empty() && beginIndex < index; ++beginIndex) {
    pool.release(pages.front());
    pages.pop_front();
  }
  beginIndex = std::max(beginIndex, index);
}

void SlidingWindow::releaseFrom(int32_t index) {
  for (; !pages.empty() && getEndIndex() > index; pages.pop_back())
    pool.release(pages.back());
}

void SlidingWindow::protectPrefix(int32_t length) {
  const int32_t endIndex = std::min(length / step::kPageTokens, getEndIndex());
  for (int32_t index = std::max(getFirstIndex(length), beginIndex);
       index < endIndex; ++index)
    pool.protect(getPage(index));
}

} // namespace rlx
