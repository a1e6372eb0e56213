#include "lib/Import/Checkpoint/ModelDirectory.h"

#include "runtime/Support/Error.h"

#include <algorithm>

namespace rlx {
namespace {

namespace fs = std::filesystem;

fs::path resolve(const fs::path &path) {
  std::error_code error;
  fs::path resolved = fs::canonical(path, error);
  if (error)
    fail({.file = path}, "cannot open it: {}", error.message());
  return resolved;
}

bool isBelow(const fs::path &path, const fs::path &directory) {
  return std::ranges::mismatch(directory, path).in1 == directory.end();
}

/// CACHE/models--NAME/snapshots/REVISION links to CACHE/models--NAME/blobs,
/// which may link to CACHE/blobs.
bool isCacheBlob(const fs::path &path, fs::path directory) {
  for (; directory.has_relative_path(); directory = directory.parent_path()) {
    const fs::path repository = directory.parent_path();
    if (directory.filename() == "snapshots" &&
        repository.filename().string().starts_with("models--"))
      return isBelow(path, repository / "blobs") ||
             isBelow(path, repository.parent_path() / "blobs");
  }
  return false;
}

} // namespace

void requireInModelDirectory(const fs::path &file, const fs::path &modelFile) {
  const fs::path target = resolve(file);
  const fs::path directory = resolve(fs::absolute(modelFile).parent_path());
  if (!isBelow(target, directory) && !isCacheBlob(target, directory) &&
      target.parent_path() != resolve(modelFile).parent_path())
    fail({.file = file, .hint = "if that is intended, copy the file there"},
         "it resolves to {}, outside the model's directory", target);
}

} // namespace rlx
