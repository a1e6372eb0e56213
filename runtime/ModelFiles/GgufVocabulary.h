#pragma once

#include <cstddef>
#include <filesystem>
#include <string_view>
#include <vector>

namespace rlx {

class Metadata;

/// The blob for a `Tokenizer`, or nothing if `tokenizer.ggml.model` is "none".
/// A non-empty `preTokenizer` overrides the file's.
std::vector<std::byte> buildGgufTokenizer(const Metadata &metadata,
                                          std::string_view preTokenizer);

/// The same from a GGUF that need hold only a vocabulary. Throws `Error` if it
/// has none.
std::vector<std::byte> readGgufTokenizer(const std::filesystem::path &path,
                                         std::string_view preTokenizer = {});

} // namespace rlx
