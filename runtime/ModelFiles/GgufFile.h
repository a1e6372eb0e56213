// The GGUF container: keys, a table of tensors, and their bytes.
#pragma once

#include "runtime/ModelFiles/Metadata.h"
#include "runtime/Support/MappedFile.h"

namespace rlx {

struct GgufTensor {
  std::string name;
  uint32_t type;
  /// Outermost first.
  std::vector<int64_t> shape;
  /// From the start of the file. Not yet checked against its size.
  uint64_t offset;
};

struct GgufFile {
  std::shared_ptr<const MappedFile> mapping;
  Metadata metadata;
  std::vector<GgufTensor> tensors;
  uint64_t alignment = 0;
};

/// Reads one file's header. Throws an `Error` that names the file.
GgufFile readGguf(const std::filesystem::path &path);

/// All shards of the model, in order; `path` may name any of them. The first
/// holds the model's metadata. A file that is not split is its only shard.
std::vector<GgufFile> readGgufShards(const std::filesystem::path &path);

/// Throws if `bytes` are empty, a Git LFS pointer or an HTML page.
void rejectFailedDownload(std::span<const std::byte> bytes);

} // namespace rlx
