// Between the C API's structures and the runtime's.
#pragma once

#include "runtime/API/Boundary.h"

#include <cstring>

namespace rlx {

/// The result refers to `statistics`.
rlx_graph_gauge toGraphGauge(const GraphStatistics &statistics);
ExecutorOptions toExecutorOptions(const rlx_context_options &values);
/// Throws `Error` for a value that is out of range.
step::Sampling toSampling(const rlx_sampling &values);

/// Copies a structure that starts with its size. The fields that an older
/// caller lacks are zero, and those that this version lacks must be.
template <typename Struct>
Struct readSizedStruct(const Struct *source) {
  if (source->size < sizeof source->size)
    fail("a structure's size is {}; set it to its sizeof", source->size);
  const std::span bytes(reinterpret_cast<const char *>(source), source->size);
  const size_t knownSize = std::min(bytes.size(), sizeof(Struct));
  if (std::ranges::any_of(bytes.subspan(knownSize), std::identity()))
    fail({.hint = "use a newer librlx"},
         "a structure has fields that this version does not know");
  Struct result{};
  std::memcpy(&result, source, knownSize);
  return result;
}

} // namespace rlx
