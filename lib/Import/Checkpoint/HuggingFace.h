// The parts of a Hugging Face model's directory.
#pragma once

#include "lib/Import/Checkpoint/Checkpoint.h"
#include "runtime/Support/MappedFile.h"

namespace rlx {

/// Records the files that are read through it.
struct Directory {
  std::filesystem::path path;
  std::vector<std::filesystem::path> files;

  /// True for a dangling link too, so that it is reported and not skipped.
  bool has(const std::string &name) const;
  std::shared_ptr<const MappedFile> map(const std::string &name);
  /// Empty if there is no such file.
  Metadata readJson(const std::string &name);
};

/// Reads model.safetensors or the shards that its index lists. The weights must
/// be floats, or u8 if `allowsU8`.
WeightStore readLanguageModelWeights(Directory &directory, bool isMultimodal,
                                     bool allowsU8);

/// The blob for a `Tokenizer`, or nothing if the directory has no tokenizer.
std::vector<std::byte>
buildHuggingFaceTokenizer(Directory &directory, std::vector<int64_t> stopTokens,
                          std::optional<int64_t> embeddings);

} // namespace rlx
