#pragma once

#include "lib/Pipeline/Compile.h"
#include "lib/Weights/WeightStore.h"
#include "runtime/Format/Artifact_generated.h"
#include "runtime/Support/OutputFile.h"

#include <atomic>
#include <future>

namespace rlx {

struct ArtifactContents {
  const CompiledModel &compiled;
  const fb::ModelT &model;
  /// Empty if the model has no vocabulary.
  std::span<const std::byte> tokenizer;
  /// Asked for last, so that the sources can be hashed meanwhile.
  std::function<fb::ProvenanceT()> provenance = [] {
    return fb::ProvenanceT();
  };
  fb::StatsT stats;
};

struct WriteOptions {
  int threads = 1;
  /// Keeps a segment within one Metal buffer. A larger weight gets its own.
  size_t segmentBytes = size_t{1} << 30;
  /// Called during `finish` with bytes of weights, from any thread but one at a
  /// time.
  std::function<void(size_t done, size_t total)> progress;
};

/// Streams an artifact to `file`, in bounded memory. The bytes depend on the
/// weights, the contents and `segmentBytes` alone.
class ArtifactWriter {
public:
  /// Starts writing the weights, on other threads.
  ArtifactWriter(const std::vector<StoredWeight> &stored,
                 const WeightStore &weights, const OutputFile &file,
                 WriteOptions options = {});
  ArtifactWriter(const ArtifactWriter &) = delete;
  ArtifactWriter &operator=(const ArtifactWriter &) = delete;
  /// Gives up on the weights that are not yet written.
  ~ArtifactWriter() { isAbandoned = true; }

  /// Waits for the weights, and writes the rest.
  void finish(const ArtifactContents &contents);

private:
  using Bytes = std::span<const std::byte>;

  fb::SectionT &startSection(std::string_view kind, size_t alignment);
  void resize(fb::SectionT &section, size_t size);
  fb::SectionT &addSection(std::string_view kind, Bytes bytes);
  fb::SectionT &addCompressed(std::string_view kind, std::string_view bytes);
  void addTarget(const CompiledTarget &compiled);
  void placeWeight(const StoredWeight &stored);
  void buildPiece(size_t section, size_t start,
                  std::span<std::byte> piece) const;
  void writeWeights();

  const WeightStore &weights;
  const OutputFile &file;
  const WriteOptions options;
  fb::ManifestT manifest;
  size_t end;
  size_t segmentUsed = 0;
  std::atomic<bool> isFinishing = false, isAbandoned = false;
  /// Last, since it waits for its thread when it is destroyed.
  std::future<void> writing;
};

} // namespace rlx
