#include "runtime/Text/WordEncoder.h"

#include "runtime/Support/Utf8.h"

#include <functional>

namespace rlx {

using tables::kNone;

int32_t WordEncoder::findSymbol(std::string_view piece) const {
  const auto &slots = *tables.by_piece();
  uint32_t found = tables::findSlot(
      tables::hashPiece(piece), slots.size(), [&](uint32_t slot) {
        return slots[slot] == kNone ||
               tables::getPiece(tables, slots[slot]) == piece;
      });
  return found < slots.size() ? slots[found] : kNone;
}

/// Queues the merge of the node at `offset` with its successor, if there is
/// one.
void WordEncoder::enqueueMerge(int32_t offset) {
  Node &node = nodes[offset];
  node.rank = kNone;
  if (node.next == std::ssize(nodes))
    return;
  int32_t left = node.symbol, right = nodes[node.next].symbol;
  const auto &slots = *tables.merges();
  uint32_t found = tables::findSlot(
      tables::hashPair(left, right), slots.size(), [&](uint32_t slot) {
        const fb::Merge &merge = *slots[slot];
        return merge.left() == kNone ||
               (merge.left() == left && merge.right() == right);
      });
  if (found == slots.size() || slots[found]->left() == kNone ||
      slots[found]->rank() < 0)
    return;
  node.rank = slots[found]->rank();
  node.result = slots[found]->result();
  queue.push_back(static_cast<uint64_t>(node.rank) << 32 | offset);
  std::ranges::push_heap(queue, std::greater());
}

void WordEncoder::applyMerges(std::string_view word) {
  auto size = static_cast<int32_t>(word.size());
  bool isByteLevel = tables.byte_level();
  nodes.resize(size);
  for (int32_t offset = 0, previous = kNone; offset < size;) {
    int32_t length = isByteLevel ? 1 : utf8::first(word.substr(offset)).size;
    int32_t symbol =
        isByteLevel
            ? tables.byte_tokens()->Get(static_cast<uint8_t>(word[offset]))
            : findSymbol(word.substr(offset, length));
    nodes[offset] = {symbol, previous, offset + length};
    previous = offset;
    offset += length;
  }
  for (int32_t offset = 0; offset < size; offset = nodes[offset].next)
    enqueueMerge(offset);

  while (!queue.empty()) {
    std::ranges::pop_heap(queue, std::greater());
    auto rank = static_cast<int32_t>(queue.back() >> 32);
    auto offset = static_cast<int32_t>(queue.back());
    queue.pop_back();
    Node &node = nodes[offset];
    if (node.rank != rank) // Another merge made this entry stale.
      continue;
    nodes[node.next].rank = kNone;
    node.symbol = node.result;
    node.next = nodes[node.next].next;
    if (node.next < size)
      nodes[node.next].previous = offset;
    enqueueMerge(offset);
    if (node.previous != kNone)
      enqueueMerge(node.previous);
  }
}

void WordEncoder::emitSymbol(int32_t symbol, std::string_view piece) {
  auto isToken = [&](int32_t id) {
    return static_cast<uint32_t>(id) < tables.kinds()->size();
  };
  if (isToken(symbol))
    return tokens.push_back(symbol);
  // A byte with no token is dropped, as it was when the model was trained.
  for (unsigned char byte : piece) {
    const int32_t token = tables.byte_tokens()->Get(byte);
    if (!isToken(token))
      continue;
    // Without byte fallback, the whole character becomes the unknown token.
    const bool isUnknown = tables.kinds()->Get(token) == fb::PieceKind::Control;
    if (!isUnknown || !tables.fuse_unknown() || tokens.size() == wordStart ||
        tokens.back() != token)
      tokens.push_back(token);
    if (isUnknown)
      return;
  }
}

void WordEncoder::encode(std::string_view word) {
  wordStart = tokens.size();
  if (tables.ignore_merges())
    if (int32_t symbol = findSymbol(word); symbol != kNone)
      return emitSymbol(symbol, word);
  applyMerges(word);
  for (int32_t offset = 0; offset < std::ssize(word);
       offset = nodes[offset].next)
    emitSymbol(nodes[offset].symbol,
               word.substr(offset, nodes[offset].next - offset));
}

} // namespace rlx
