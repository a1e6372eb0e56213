#pragma once

#include "runtime/Text/Tables.h"

#include <string_view>
#include <vector>

namespace rlx {

/// Applies BPE to words, and appends the result to `tokens`.
class WordEncoder {
public:
  WordEncoder(const fb::TokenizerTables &tables, std::vector<int32_t> &tokens)
      : tables(tables), tokens(tokens) {}

  void encode(std::string_view word);

private:
  /// Nodes are indexed by the offset of their first byte in the word.
  struct Node {
    int32_t symbol;
    int32_t previous;
    int32_t next;
    /// Of the merge with the next node, or kNone.
    int32_t rank;
    int32_t result;
  };

  int32_t findSymbol(std::string_view piece) const;
  void enqueueMerge(int32_t offset);
  void applyMerges(std::string_view word);
  void emitSymbol(int32_t symbol, std::string_view piece);

  const fb::TokenizerTables &tables;
  std::vector<int32_t> &tokens;
  /// The index in `tokens` of the current word's first token.
  size_t wordStart = 0;
  std::vector<Node> nodes;
  /// A heap of rank << 32 | node: the lowest rank first, then the leftmost.
  std::vector<uint64_t> queue;
};

} // namespace rlx
