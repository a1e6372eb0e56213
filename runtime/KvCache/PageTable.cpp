#include "runtime/KvCache/PageTable.h"

#include <algorithm>

namespace rlx {

int64_t PageTable::getPageCount(int64_t tokenCount) {
  return (tokenCount + step::kPageTokens - 1) / step::kPageTokens;
}

int64_t PageTable::getMissingPageCount(int32_t sequence,
                                       int64_t tokenCount) const {
  return std::max<int64_t>(0, getPageCount(tokenCount) -
                                  std::ssize(sequencePages[sequence]));
}

void PageTable::grow(int32_t sequence, int64_t tokenCount) {
  while (getMissingPageCount(sequence, tokenCount) > 0 &&
         getFreePageCount() > 0)
    sequencePages[sequence].push_back(pool.allocate());
}

void PageTable::shrink(int32_t sequence, int64_t tokenCount) {
  for (std::vector<int32_t> &pages = sequencePages[sequence];
       std::ssize(pages) > getPageCount(tokenCount); pages.pop_back())
    pool.release(pages.back());
}

void PageTable::share(int32_t sequence, int32_t source, size_t count) {
  for (const int32_t page : getPages(source).first(count))
    pool.retain(sequencePages[sequence].emplace_back(page));
}

} // namespace rlx
