#pragma once

#include <cstdint>

namespace rlx {

/// How many more bytes of writable memory this process can map, under
/// `ulimit -v`, `ulimit -d` and strict overcommit. INT64_MAX if none applies.
int64_t getMappableBytes();

} // namespace rlx
