#pragma once

#include <atomic>
#include <filesystem>
#include <string>

namespace rlx::tool {

/// The digest in lower-case hexadecimal. If `isCancelled` becomes true, it
/// returns early with a meaningless value.
std::string computeFileSha256(const std::filesystem::path &path,
                              const std::atomic<bool> &isCancelled = false);

} // namespace rlx::tool
