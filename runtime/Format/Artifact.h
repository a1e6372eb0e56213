#pragma once

#include "runtime/Format/Container.h"
#include "runtime/Format/Plan_generated.h"
#include "runtime/Support/Error.h"
#include "runtime/Support/MappedFile.h"

#include <atomic>
#include <functional>
#include <map>

namespace rlx {

/// Reads an artifact, and verifies each chunk's checksum on first access. It
/// executes no code. Thread-safe.
class Artifact {
public:
  /// Validates the header and the manifest.
  explicit Artifact(const std::filesystem::path &path);
  ~Artifact();

  std::string path() const { return file.path(); }
  size_t size() const { return file.bytes().size(); }
  const fb::ManifestT &getManifest() const { return manifest; }
  const fb::ModelT &getModel() const { return *manifest.model; }
  /// Throws if the artifact is a general graph.
  void requireLanguageModel() const;

  /// These return null if there is no match.
  const fb::SectionT *findSection(std::string_view kind) const;
  const fb::SectionT *findSection(const fb::TargetT &target,
                                  std::string_view kind) const;
  const fb::WeightT *findWeight(std::string_view name) const;

  /// A section's stored bytes, in the mapping.
  std::span<const std::byte> getSectionBytes(const fb::SectionT &section) const;
  /// A decompressed copy of a section.
  std::string readSection(const fb::SectionT &section) const;
  /// Every index and extent in the result is valid.
  fb::PlanT readPlan(const fb::TargetT &target) const;
  /// Passes a weight's bytes to `sink` in GGUF order, in one or more calls.
  void
  dumpWeight(const fb::WeightT &weight,
             const std::function<void(std::span<const std::byte>)> &sink) const;

  /// A range of the file that has its own checksum.
  struct Chunk {
    size_t offset;
    size_t size;
    uint64_t checksum;
    const fb::SectionT *section;
  };
  /// The chunks of all weight sections, by ascending offset.
  std::span<const Chunk *const> getWeightChunks() const { return weightChunks; }
  /// Copies a chunk to `output` and verifies the copy.
  void readChunk(const Chunk &chunk, std::byte *output) const;
  using Progress = std::function<void(size_t doneCount, size_t totalCount)>;
  /// Calls `progress` on the caller's thread.
  void checkWeights(int threadCount, const Progress &progress = {}) const;
  size_t getFileOffset(const fb::WeightT &weight) const;
  /// In the mapping. Call `checkWeights` first.
  const std::byte *getWeightAddress(const fb::WeightT &weight) const;

  /// Checks every byte of the file, and every plan.
  void verify(int threadCount, const Progress &progress = {}) const;
  /// Throws if the file was overwritten or truncated since it was opened. Call
  /// it after reading from the mapping and before using the result. It costs
  /// one `fstat` unless the file's status has changed.
  void checkUnmodified() const;

  template <typename... Args>
  [[noreturn]] void failCorrupt(FormatString<Args...> format,
                                const Args &...arguments) const {
    throwCorruptionError(formatText(format, arguments...));
  }

private:
  struct ModificationState;

  void readManifest();
  void indexSections();
  void indexWeights();
  void checkChunk(const Chunk &chunk, const std::byte *bytes) const;
  std::span<const std::byte> getCheckedBytes(size_t offset, size_t size) const;
  bool hasOriginalContents() const;
  [[noreturn]] void throwCorruptionError(const std::string &cause) const;

  MappedFile file;
  std::unique_ptr<ModificationState> modification;
  Header header;
  fb::ManifestT manifest;
  std::vector<Chunk> chunks;
  std::vector<const Chunk *> weightChunks;
  mutable std::vector<std::atomic<bool>> isChunkChecked;
  std::map<std::string_view, const fb::WeightT *> weightsByName;
};

/// Whether `file` starts with the artifact magic number.
bool hasArtifactMagic(const MappedFile &file);

} // namespace rlx
