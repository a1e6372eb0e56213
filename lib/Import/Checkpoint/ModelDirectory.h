#pragma once

#include <filesystem>

namespace rlx {

/// Throws unless `file`, with symbolic links resolved, belongs to the model
/// whose main file is `modelFile`: it is below that file's directory, beside
/// that file's link target, or a blob of the same Hugging Face cache.
///
/// Call it for a file whose bytes are copied to the artifact without being
/// parsed. A downloaded model could otherwise link to any private file.
void requireInModelDirectory(const std::filesystem::path &file,
                             const std::filesystem::path &modelFile);

} // namespace rlx
