#include "runtime/KvCache/SequenceCache.h"

#include "runtime/KvCache/PageTable.h"

#include <algorithm>

namespace rlx {

using step::kPageTokens;

SequenceCache::SequenceCache(PrefixCache &cache, LayerKinds layers,
                             CacheUpdates &updates, Options options)
    : cache(cache), pagePool(cache.getPool(PrefixCache::Page)), layers(layers),
      updates(updates), options(std::move(options)),
      window(cache, layers.window), state(cache) {}

SequenceCache::~SequenceCache() {
  if (isCorrupt)
    for (int32_t index = 0; index < std::ssize(pages); ++index) {
      if (pagePool.getReferenceCount(pages[index]) > 1)
        continue;
      cache.detach(PrefixCache::Page, pages[index]);
      updates.clearedPages.push_back(pages[index]);
      if (const int32_t page = window.getPage(index);
          page != PrefixCache::kNone &&
          cache.getPool(PrefixCache::WindowPage).getReferenceCount(page) == 1)
        updates.clearedWindowPages.push_back(page);
    }
  window.protectPrefix(cachedPageCount * kPageTokens);
  state.release();
  releasePagesFrom(0);
}

/// The last page goes first, so that eviction shortens a prefix from its end.
void SequenceCache::releasePagesFrom(int32_t index) {
  window.releaseFrom(index);
  for (; std::ssize(pages) > index; pages.pop_back())
    pagePool.release(pages.back());
}

std::array<int32_t, 2>
SequenceCache::getMissingCounts(int32_t finalLength) const {
  return {std::max<int32_t>(0, PageTable::getPageCount(finalLength) -
                                   std::ssize(pages)),
          window.getMissingCount(finalLength)};
}

void SequenceCache::publishPage(int32_t index) {
  updates.pageEntries.push_back(
      {options.slot, index, pages[index], std::max(window.getPage(index), 0)});
}

std::string SequenceCache::makeKey(uint64_t parentId, int32_t index,
                                   std::span<const int32_t> tokens) const {
  return PrefixCache::makeKey(parentId,
                              tokens.subspan(index * kPageTokens, kPageTokens),
                              options.cacheNamespace.value_or(""));
}

std::optional<std::string>
SequenceCache::getNextKey(std::span<const int32_t> tokens) const {
  if (!options.cacheNamespace ||
      std::ssize(tokens) < (cachedPageCount + 1) * kPageTokens)
    return std::nullopt;
  return makeKey(lastNodeId, cachedPageCount, tokens);
}

void SequenceCache::skipCachedPrefix(std::span<const int32_t> tokens) {
  if (!options.cacheNamespace)
    return;
  std::vector<const PrefixCache::Node *> nodes;
  size_t usableCount = 0;
  // The window pages from this index on are held or cached.
  int32_t firstWindowIndex = window.getBeginIndex();
  for (int32_t index = cachedPageCount;
       (index + 1) * kPageTokens <= std::ssize(tokens); ++index) {
    const PrefixCache::Node *node = cache.find(
        makeKey(nodes.empty() ? lastNodeId : nodes.back()->id, index, tokens));
    if (!node)
      break;
    nodes.push_back(node);
    const int32_t end = (index + 1) * kPageTokens;
    if (node->blocks[PrefixCache::WindowPage] == PrefixCache::kNone)
      firstWindowIndex = index + 1;
    if ((layers.window == 0 || window.getFirstIndex(end) >= firstWindowIndex) &&
        (!layers.isRecurrent ||
         node->blocks[PrefixCache::State] != PrefixCache::kNone))
      usableCount = nodes.size();
    else
      branchPosition = std::max(branchPosition, end);
  }
  if (usableCount == 0)
    return;

  releasePagesFrom(cachedPageCount);
  scheduledLength = length = (cachedPageCount + usableCount) * kPageTokens;
  window.releaseBefore(window.getFirstIndex(length));
  for (const PrefixCache::Node *node : std::span(nodes).first(usableCount)) {
    pagePool.retain(pages.emplace_back(node->blocks[PrefixCache::Page]));
    if (layers.window > 0 && cachedPageCount >= window.getBeginIndex()) {
      const int32_t page = node->blocks[PrefixCache::WindowPage];
      cache.getPool(PrefixCache::WindowPage).retain(page);
      window.append(page);
    }
    lastNodeId = node->id;
    publishPage(cachedPageCount++);
  }
  window.protectPrefix(length);
  if (layers.isRecurrent)
    state.loadCheckpoint(*nodes[usableCount - 1]);
}

int32_t SequenceCache::getMaxRunLength() const {
  int64_t availableCount = pagePool.getAvailableCount();
  if (layers.window > 0)
    availableCount = std::min<int64_t>(
        availableCount,
        cache.getPool(PrefixCache::WindowPage).getAvailableCount());
  int64_t end = std::min<int64_t>(
      INT32_MAX, (std::ssize(pages) + availableCount) * kPageTokens);
  if (layers.isRecurrent && options.cacheNamespace)
    for (const int32_t checkpoint : getCheckpoints())
      if (checkpoint > scheduledLength)
        end = std::min<int64_t>(end, checkpoint);
  return end - scheduledLength;
}

bool SequenceCache::hasState(bool isTentative) const {
  if (!layers.isRecurrent)
    return true;
  return isTentative
             ? scheduledLength > 0 &&
                   cache.getPool(PrefixCache::State).getAvailableCount() > 0
             : state.canBeginRun();
}

int32_t SequenceCache::allocatePage(PrefixCache::Kind kind) {
  const int32_t page = cache.getPool(kind).allocate();
  if (options.clearsPages)
    (kind == PrefixCache::Page ? updates.clearedPages
                               : updates.clearedWindowPages)
        .push_back(page);
  return page;
}

StateTransition SequenceCache::beginRun(int32_t count, bool isTentative) {
  // While a run that ends a page is in flight, its checkpoint is not yet saved.
  const bool preservesSource =
      isTentative || (options.cacheNamespace && scheduledLength > length &&
                      scheduledLength % kPageTokens == 0);
  scheduledLength += count;
  while (std::ssize(pages) < PageTable::getPageCount(scheduledLength)) {
    pages.push_back(allocatePage(PrefixCache::Page));
    if (layers.window > 0)
      window.append(allocatePage(PrefixCache::WindowPage));
    publishPage(pages.size() - 1);
  }
  return layers.isRecurrent ? state.beginRun(preservesSource)
                            : StateTransition();
}

void SequenceCache::cacheFullPages(std::span<const int32_t> tokens) {
  tokens = tokens.first(std::min<size_t>(length, tokens.size()));
  while (std::optional<std::string> key = getNextKey(tokens)) {
    const int32_t index = cachedPageCount++;
    PrefixCache::Node &node = cache.insert(std::move(*key), pages[index]);
    lastNodeId = node.id;
    // Another sequence computed it first. Holding that page keeps the chain.
    if (const int32_t page = node.blocks[PrefixCache::Page];
        page != pages[index]) {
      pagePool.retain(page);
      pagePool.release(std::exchange(pages[index], page));
      publishPage(index);
    }
    if (layers.window > 0)
      cache.attach(node, PrefixCache::WindowPage, window.getPage(index));
  }
}

void SequenceCache::endRun(StateTransition run, int32_t count,
                           std::span<const int32_t> tokens) {
  length += count;
  cacheFullPages(tokens);
  if (layers.isRecurrent) {
    if (PrefixCache::Node *node =
            length == cachedPageCount * kPageTokens
                ? cache.findOwner(PrefixCache::Page, pages[cachedPageCount - 1])
                : nullptr)
      state.saveCheckpoint(*node, run, length == scheduledLength,
                           std::ranges::contains(getCheckpoints(), length));
    state.endRun(run);
  }
  if (layers.window == 0)
    return;
  for (const int32_t checkpoint : getCheckpoints())
    if (checkpoint > length - count)
      window.protectPrefix(checkpoint);
  // What the last full page's prefix needs stays, for the next turn.
  window.releaseBefore(window.getFirstIndex(length - length % kPageTokens));
}

void SequenceCache::endPartialRun(StateTransition run, int32_t acceptedCount,
                                  std::span<const int32_t> tokens) {
  scheduledLength = length + (layers.isRecurrent ? 0 : acceptedCount);
  if (layers.isRecurrent)
    state.revertRun(run);
  else
    endRun(run, acceptedCount, tokens);
}

void SequenceCache::markCorrupt() {
  isCorrupt = true;
  options.cacheNamespace.reset();
}

} // namespace rlx
