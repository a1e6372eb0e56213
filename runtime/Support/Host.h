// The host resources that this process may use.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

namespace rlx {

/// Cores in the affinity mask, or fewer under a cgroup's quota.
int getAllowedCoreCount();
/// Bytes of physical memory, or fewer under a cgroup's limit.
int64_t getAllowedMemoryBytes();
/// For messages: "1.5 GiB".
std::string describeBytes(int64_t bytes);

/// Calls `body(index, thread)` for each index below `count`, on up to
/// `threadCount` threads of which the caller is thread 0. The first exception
/// ends the loop and is thrown again here.
void parallelFor(size_t count, int threadCount,
                 const std::function<void(size_t, int)> &body);

} // namespace rlx
