// A model for testing the runtime without the compiler. Its kernels are C++
// functions of this process, and its logits hash the whole history as read back
// through the page table, so any error in a step's inputs changes them.
#pragma once

#include "lib/Artifact/ArtifactWriter.h"
#include "runtime/CPU/ThreadPool.h"

namespace rlx::test {

constexpr int32_t kVocabularySize = 97;
constexpr int32_t kTrainedContext = 4096;
/// These two are never sampled. Fed last, the first makes the logits NaN, and
/// the second makes a kernel write past a buffer.
constexpr int32_t kNanToken = kVocabularySize - 1;
constexpr int32_t kOverrunToken = kVocabularySize - 2;

/// The model's logits after `history`.
std::vector<float> getExpectedLogits(std::span<const int32_t> history);

struct Kernel {
  std::string_view name;
  cpu::Kernel function;
  /// The last is a 32-bit scalar and the others are addresses.
  int argumentCount;
};
std::span<const Kernel> getFakeKernels();

/// The parts of an artifact, for a test to change before it writes them. The
/// CPU's plan leaves sampling to the host; those for sm_80 and sm_90a sample.
struct FakeModel {
  FakeModel();
  /// Adds a matrix of random bytes, and returns them.
  std::span<const std::byte> addWeight(const std::string &name,
                                       const Encoding &encoding, int64_t rows,
                                       int64_t columns, bool inPanels);
  void write(const std::filesystem::path &path,
             const WriteOptions &options = {}) const;

  CompiledModel compiled;
  WeightStore weights;
  fb::ModelT metadata;
};

/// A path in a directory of its own, which is removed with this.
class TemporaryFile {
public:
  TemporaryFile();
  explicit TemporaryFile(const FakeModel &model) : TemporaryFile() {
    model.write(path);
  }
  TemporaryFile(const TemporaryFile &) = delete;
  TemporaryFile &operator=(const TemporaryFile &) = delete;
  ~TemporaryFile() { std::filesystem::remove_all(path.parent_path()); }

  std::string read() const;
  void write(std::string_view bytes) const;

  std::filesystem::path path;
};

} // namespace rlx::test
