#include "runtime/Support/AddressSpace.h"

#include <algorithm>
#include <fstream>
#include <string>
#include <sys/resource.h>

namespace rlx {

/// The value of a line such as "VmSize: 12 kB". 0 if there is none.
static int64_t readProcBytes(const char *path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);)
    if (line.starts_with(key))
      return std::stoll(line.substr(key.size())) * 1024;
  return 0;
}

int64_t getMappableBytes() {
  int64_t bytes = INT64_MAX;
  for (const auto &[resource, usageKey] :
       {std::pair(RLIMIT_AS, "VmSize:"), std::pair(RLIMIT_DATA, "VmData:")})
    if (rlimit limit{};
        getrlimit(resource, &limit) == 0 && limit.rlim_cur < INT64_MAX)
      bytes = std::min(bytes, static_cast<int64_t>(limit.rlim_cur) -
                                  readProcBytes("/proc/self/status", usageKey));
  // In this mode the kernel ignores MAP_NORESERVE.
  if (std::ifstream("/proc/sys/vm/overcommit_memory").get() == '2')
    bytes =
        std::min(bytes, readProcBytes("/proc/meminfo", "CommitLimit:") -
                            readProcBytes("/proc/meminfo", "Committed_AS:"));
  return std::max<int64_t>(bytes, 0);
}

} // namespace rlx
