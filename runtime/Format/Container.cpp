#include "runtime/Format/Container.h"

#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
// The same functions, on the processor's widest vectors.
#include <xxh_x86dispatch.h>
#else
#include <xxhash.h>
#endif

namespace rlx {

uint64_t computeChecksum(std::span<const std::byte> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

PanelLayout getPanelLayout(const fb::WeightT &weight) {
  return {findEncoding(weight.encoding), weight.rows, weight.columns};
}

size_t getStoredBytes(const fb::WeightT &weight) {
  return getPanelLayout(weight).getStoredBytes(weight.in_panels);
}

} // namespace rlx
