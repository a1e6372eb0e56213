#pragma once

#include "runtime/KvCache/BlockPool.h"

#include <array>
#include <span>
#include <string>
#include <unordered_map>

namespace rlx {

/// The three pools of a model's memory, and a hash table of the prefixes whose
/// blocks they still hold. A prefix is a chain of nodes, one for each page of
/// tokens. Keys are compared whole, so a hash collision cannot mix prefixes.
class PrefixCache {
public:
  /// A page of full attention, a page of sliding-window attention, and the
  /// recurrent state after the page's last token.
  enum Kind : uint8_t { Page, WindowPage, State };
  static constexpr int32_t kNone = -1;
  /// The parent of a sequence's first page.
  static constexpr uint64_t kRoot = 0;

  struct Node {
    /// Never reused, so an evicted node's descendants cannot be found.
    uint64_t id;
    /// By kind. A node lives as long as its Page.
    std::array<int32_t, 3> blocks{kNone, kNone, kNone};
    /// Which version of its State holds the checkpoint.
    int32_t stateVersion = kNone;
    const std::string *key = nullptr;
  };

  /// The block count of each kind.
  explicit PrefixCache(std::array<int32_t, 3> blockCounts);
  PrefixCache(const PrefixCache &) = delete;
  PrefixCache &operator=(const PrefixCache &) = delete;

  BlockPool &getPool(Kind kind) { return pools[kind]; }
  const BlockPool &getPool(Kind kind) const { return pools[kind]; }

  /// `cacheNamespace` matters only below kRoot.
  static std::string makeKey(uint64_t parentId, std::span<const int32_t> tokens,
                             std::string_view cacheNamespace);
  Node *find(const std::string &key);
  /// The node that holds a block, or null.
  Node *findOwner(Kind kind, int32_t block) const;
  /// Returns the node of `key`, which is created with `page` if there is none.
  Node &insert(std::string key, int32_t page);
  /// Gives `node` a referenced block, unless it has one of that kind. Returns
  /// whether it did.
  bool attach(Node &node, Kind kind, int32_t block);
  /// Removes a block from its node, if it has one. A Page takes the node along.
  void detach(Kind kind, int32_t block);

private:
  /// Seeded, so that clients cannot choose colliding prompts.
  struct KeyHash {
    size_t operator()(const std::string &key) const;
  };

  std::array<BlockPool, 3> pools;
  std::unordered_map<std::string, Node, KeyHash> nodes;
  std::array<std::unordered_map<int32_t, Node *>, 3> owners;
  uint64_t lastId = kRoot;
};

} // namespace rlx
