#pragma once

#include <filesystem>
#include <string>

namespace rlx::tool {

/// Returns `input` as a local path. hf://OWNER/REPOSITORY[@REVISION]/FILE and
/// its other shards are downloaded to the user's cache, unless the copies there
/// are current or the hub is unavailable.
std::filesystem::path fetchInput(const std::string &input);

} // namespace rlx::tool
