#include "runtime/KvCache/BlockPool.h"

#include <cassert>

namespace rlx {

int32_t BlockPool::allocate() {
  assert(getAvailableCount() > 0);
  if (freeBlocks.empty() && std::ssize(blocks) < blockCount) {
    freeBlocks.push_back(blocks.size());
    blocks.emplace_back();
  } else if (freeBlocks.empty()) {
    const int32_t victim = std::get<2>(*evictable.begin());
    onEvict(victim);
    setCached(victim, false);
  }
  const int32_t block = freeBlocks.back();
  freeBlocks.pop_back();
  blocks[block] = {.referenceCount = 1};
  ++referencedCount;
  return block;
}

void BlockPool::retain(int32_t block) {
  if (blocks[block].referenceCount++ > 0)
    return;
  assert(blocks[block].isCached);
  evictable.erase(getEvictionKey(block));
  ++referencedCount;
}

void BlockPool::release(int32_t block) {
  assert(blocks[block].referenceCount > 0);
  if (--blocks[block].referenceCount > 0)
    return;
  --referencedCount;
  blocks[block].releaseTick = ++tick;
  if (blocks[block].isCached)
    evictable.insert(getEvictionKey(block));
  else
    freeBlocks.push_back(block);
}

void BlockPool::setCached(int32_t block, bool isCached) {
  assert(!isCached || blocks[block].referenceCount > 0);
  if (!isCached) {
    if (evictable.erase(getEvictionKey(block)))
      freeBlocks.push_back(block);
    blocks[block].isProtected = false;
  }
  blocks[block].isCached = isCached;
}

void BlockPool::protect(int32_t block) {
  assert(blocks[block].referenceCount > 0);
  blocks[block].isProtected = true;
}

} // namespace rlx
