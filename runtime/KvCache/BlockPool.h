#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <tuple>
#include <vector>

namespace rlx {

/// Reference-counted indices of equal blocks of device memory: KV cache pages
/// or recurrent states. A cached block keeps its contents without references,
/// until an allocation finds no free block and evicts it.
class BlockPool {
public:
  /// `onEvict` gets each block that is about to be overwritten.
  explicit BlockPool(int32_t blockCount,
                     std::function<void(int32_t)> onEvict = nullptr)
      : blockCount(blockCount), onEvict(std::move(onEvict)) {}

  int32_t getReferencedCount() const { return referencedCount; }
  /// Free or evictable.
  int32_t getAvailableCount() const { return blockCount - referencedCount; }
  int32_t getEvictableCount() const { return evictable.size(); }
  int32_t getReferenceCount(int32_t block) const {
    return blocks[block].referenceCount;
  }
  bool isCached(int32_t block) const { return blocks[block].isCached; }
  bool isProtected(int32_t block) const { return blocks[block].isProtected; }

  /// Returns a block with one reference. One must be available.
  int32_t allocate();
  void retain(int32_t block);
  void release(int32_t block);
  /// Only a referenced block can become cached.
  void setCached(int32_t block, bool isCached);
  /// Eviction takes the least recently released block, among those that are not
  /// protected if there are any. `block` must be referenced.
  void protect(int32_t block);

private:
  struct Block {
    int32_t referenceCount = 0;
    bool isCached = false;
    bool isProtected = false;
    int64_t releaseTick = 0;
  };
  using EvictionKey = std::tuple<bool, int64_t, int32_t>;

  EvictionKey getEvictionKey(int32_t block) const {
    return {blocks[block].isProtected, blocks[block].releaseTick, block};
  }

  int32_t blockCount;
  std::function<void(int32_t)> onEvict;
  /// Those that have ever been allocated.
  std::vector<Block> blocks;
  /// A stack, so that few blocks of lazily committed memory are touched.
  std::vector<int32_t> freeBlocks;
  std::set<EvictionKey> evictable;
  int32_t referencedCount = 0;
  int64_t tick = 0;
};

} // namespace rlx
