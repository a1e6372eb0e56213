#pragma once

#include "runtime/Format/Artifact_generated.h"
#include "runtime/Support/MappedFile.h"
#include "tools/rlxc/Bake.h"

#include <atomic>
#include <filesystem>
#include <future>

namespace rlx::tool {

/// Records the inputs, tools and options of a bake. It hashes the sources in
/// the background.
class ProvenanceRecorder {
public:
  /// `ptxas` is a path, or empty if none is used.
  ProvenanceRecorder(const BakeOptions &options, const std::string &ptxas,
                     std::vector<std::filesystem::path> sources);
  ~ProvenanceRecorder() { isCancelled = true; }

  /// Waits for the hashes. Throws if a source was modified since construction.
  /// Call it once.
  fb::ProvenanceT finish();

private:
  fb::ProvenanceT provenance;
  std::vector<std::pair<std::filesystem::path, FileVersion>> sourceVersions;
  std::atomic<bool> isCancelled = false;
  std::future<void> hashing;
};

} // namespace rlx::tool
