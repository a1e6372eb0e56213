// The order of keys and values in a page.
//
// Each head has its keys and then its values, both in column blocks of 16
// lanes. A block of keys is [key size][16 positions], and one of values is [64
// positions][16 of the head's dimensions]. So both matmuls of attention run
// down a column block, with no horizontal reduction.
#pragma once

#include "lib/Codegen/Attention/KvCodec.h"
#include "lib/Codegen/Attention/Paging.h"
#include "lib/Target/CPU/RowKernels.h"
#include "runtime/Format/Step.h"

namespace rlx::cpu {

/// The size of one row of a column block.
constexpr int kBlockRowBytes = 2 * kLanes;

struct KvPageLayout {
  explicit KvPageLayout(graph::KvCacheType cache)
      : headCount(cache.getHeadCount()), keySize(cache.getKeySize()),
        valueSize(cache.getValueSize()), paging(cache), codec(cache) {}

  static constexpr int kKeyBlockCount = step::kPageTokens / kLanes;
  static constexpr int kValueBlockBytes = step::kPageTokens * kBlockRowBytes;

  int64_t getValueBlockCount() const {
    return codegen::ceilDiv(valueSize, kLanes);
  }
  int64_t getKeyBlockBytes() const { return keySize * kBlockRowBytes; }
  int64_t getValuesOffset() const {
    return kKeyBlockCount * getKeyBlockBytes();
  }
  int64_t getHeadBytes() const {
    return getValuesOffset() + getValueBlockCount() * kValueBlockBytes;
  }
  int64_t getPageBytes() const { return headCount * getHeadBytes(); }

  /// The address of a head in the `page`-th page of a token's sequence.
  Val getHeadAddress(codegen::Kernel &kernel, mlir::Value cache, Val token,
                     Val page, Val head) const;

  int64_t headCount;
  int64_t keySize, valueSize;
  codegen::Paging paging;
  codegen::KvCodec codec;
};

} // namespace rlx::cpu
