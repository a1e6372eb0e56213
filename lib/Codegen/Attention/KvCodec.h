#pragma once

#include "dialects/Rlx/Rlx.h"
#include "lib/Codegen/Builder/Val.h"

namespace rlx::codegen {

/// Converts between f32 and the elements of a KV cache, on every target. Each
/// target has its own order of those elements within a page.
class KvCodec {
public:
  explicit KvCodec(graph::KvCacheType cache)
      : element(cache.getElementType()) {}

  int getElementBytes() const { return getByteSize(element); }
  Val encode(Val floats) const { return convert(floats, element); }
  /// The values that a reader of the cache would see.
  Val round(Val floats) const { return toFloat(encode(floats)); }
  /// Loads `width` consecutive elements as f32.
  Val loadFloats(Val address, int width) const {
    return toFloat(load(getVectorType(element, width), address));
  }

private:
  mlir::Type element;
};

} // namespace rlx::codegen
