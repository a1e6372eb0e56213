#include "runtime/KvCache/PrefixCache.h"

#include <random>
#include <xxhash.h>

namespace rlx {

PrefixCache::PrefixCache(std::array<int32_t, 3> blockCounts)
    : pools([&] {
        auto makePool = [&](Kind kind) {
          return BlockPool(blockCounts[kind], [this, kind](int32_t block) {
            detach(kind, block);
          });
        };
        return std::array{makePool(Page), makePool(WindowPage),
                          makePool(State)};
      }()) {}

size_t PrefixCache::KeyHash::operator()(const std::string &key) const {
  static const uint64_t seed = std::random_device()();
  return XXH3_64bits_withSeed(key.data(), key.size(), seed);
}

std::string PrefixCache::makeKey(uint64_t parentId,
                                 std::span<const int32_t> tokens,
                                 std::string_view cacheNamespace) {
  std::string key(reinterpret_cast<const char *>(&parentId), sizeof parentId);
  key.append(reinterpret_cast<const char *>(tokens.data()),
             tokens.size_bytes());
  if (parentId == kRoot)
    key += cacheNamespace;
  return key;
}

PrefixCache::Node *PrefixCache::find(const std::string &key) {
  const auto found = nodes.find(key);
  return found == nodes.end() ? nullptr : &found->second;
}

PrefixCache::Node *PrefixCache::findOwner(Kind kind, int32_t block) const {
  const auto found = owners[kind].find(block);
  return found == owners[kind].end() ? nullptr : found->second;
}

PrefixCache::Node &PrefixCache::insert(std::string key, int32_t page) {
  const auto [entry, isNew] = nodes.try_emplace(std::move(key));
  Node &node = entry->second;
  if (isNew) {
    node = {.id = ++lastId, .key = &entry->first};
    attach(node, Page, page);
  }
  return node;
}

bool PrefixCache::attach(Node &node, Kind kind, int32_t block) {
  if (node.blocks[kind] != kNone || !owners[kind].emplace(block, &node).second)
    return false;
  node.blocks[kind] = block;
  pools[kind].setCached(block, true);
  return true;
}

void PrefixCache::detach(Kind kind, int32_t block) {
  Node *node = findOwner(kind, block);
  if (!node)
    return;
  owners[kind].erase(block);
  node->blocks[kind] = kNone;
  pools[kind].setCached(block, false);
  if (kind != Page)
    return;
  for (const Kind other : {WindowPage, State})
    detach(other, node->blocks[other]);
  nodes.erase(nodes.find(*node->key));
}

} // namespace rlx
