#include "runtime/Format/Artifact.h"

#include "runtime/Format/PlanRules.h"
#include "runtime/Format/RequiredFeatures.h"
#include "runtime/Format/Signature.h"
#include "runtime/Support/Host.h"
#include "runtime/Support/TruncationGuard.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>
#include <zstd.h>

namespace rlx {
namespace {

/// Hundreds of times the largest real plan or module.
constexpr size_t kMaxExpandedBytes = size_t{512} << 20;
constexpr int32_t kMaxVocabularySize = 1 << 24;

/// The verifier aligns only a vector's length, which is not enough for 64-bit
/// items.
template <typename Row, typename Items>
bool areVectorsAligned(
    const flatbuffers::Vector<flatbuffers::Offset<Row>> *rows, Items items) {
  return !rows || std::all_of(rows->begin(), rows->end(), [&](const Row *row) {
    const auto *vector = (row->*items)();
    return !vector || vector->size() == 0 ||
           reinterpret_cast<uintptr_t>(vector->Data()) % 8 == 0;
  });
}

bool isAligned(const fb::Plan &) { return true; }

bool isAligned(const fb::Manifest &manifest) {
  if (const fb::Model *model = manifest.model())
    for (auto *tensors : {model->inputs(), model->params(), model->outputs()})
      if (!areVectorsAligned(tensors, &fb::Tensor::shape))
        return false;
  return areVectorsAligned(manifest.sections(), &fb::Section::checksums) &&
         areVectorsAligned(manifest.weights(), &fb::Weight::shape);
}

template <typename Table>
bool unpackTable(std::span<const std::byte> bytes,
                 typename Table::NativeTableType &output) {
  const auto *data = reinterpret_cast<const uint8_t *>(bytes.data());
  // A table and the offset that leads to it take 8 bytes, unless it is shared.
  const size_t maxDepth = 16, maxTableCount = bytes.size() / 8;
  if (bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE ||
      !flatbuffers::Verifier(data, bytes.size(), maxDepth, maxTableCount)
           .VerifyBuffer<Table>() ||
      !isAligned(*flatbuffers::GetRoot<Table>(data)))
    return false;
  flatbuffers::GetRoot<Table>(data)->UnPackTo(&output);
  return true;
}

bool startsWith(const MappedFile &file, std::string_view prefix) {
  return file.bytes().size() >= prefix.size() &&
         std::memcmp(file.bytes().data(), prefix.data(), prefix.size()) == 0;
}

bool isWithin(size_t offset, size_t size, size_t end) {
  return offset <= end && size <= end - offset;
}

} // namespace

bool hasArtifactMagic(const MappedFile &file) {
  return startsWith(file, {kMagic.data(), kMagic.size()});
}

static uint64_t hashVersion(const FileVersion &version) {
  return computeChecksum(std::as_bytes(std::span(&version, 1)));
}

/// It has no mutex, which a forked child could inherit locked.
struct Artifact::ModificationState {
  explicit ModificationState(const MappedFile &file)
      : guard(file.bytes()),
        verifiedVersionHash(hashVersion(file.queryVersion())) {}

  TruncationGuard guard;
  std::atomic<uint64_t> verifiedVersionHash;
  std::atomic<bool> isModified = false;
};

Artifact::~Artifact() = default;

Artifact::Artifact(const std::filesystem::path &path)
    : file(path), modification(std::make_unique<ModificationState>(file)) {
  readManifest();
  indexSections();
  indexWeights();
  if (!manifest.provenance || !manifest.stats || !manifest.model)
    failCorrupt("the manifest is incomplete");
  if (getModel().vocabulary < 0 || getModel().vocabulary > kMaxVocabularySize ||
      getModel().trained_context < (getModel().vocabulary > 0 ? 1 : 0))
    failCorrupt("the model's sizes are out of range");
  if (const auto &sampling = getModel().sampling)
    if (const float penalty = sampling->repetition_penalty.value_or(1);
        !std::isfinite(penalty) || penalty <= 0)
      failCorrupt("repetition_penalty={} is out of range", penalty);
  for (auto *tensors :
       {&getModel().inputs, &getModel().params, &getModel().outputs})
    for (const auto &tensor : *tensors)
      if (!getTensorByteSize(*tensor))
        failCorrupt("tensor '{}' has an invalid type or shape", tensor->name);
  for (const auto &target : manifest.targets)
    if (std::ranges::any_of(
            target->sections,
            [&](size_t index) { return index >= manifest.sections.size(); }) ||
        !findSection(*target, kPlanSection))
      failCorrupt("target {} lacks a section", target->variant);
}

void Artifact::requireLanguageModel() const {
  if (getModel().vocabulary == 0)
    fail({.file = path(), .hint = "use `run --inputs FILE --outputs FILE`"},
         "it is a general graph, which takes tensors");
}

void Artifact::throwCorruptionError(const std::string &cause) const {
  // A concurrent overwrite would be the root cause.
  if (!isChunkChecked.empty())
    checkUnmodified();
  fail({.file = path(), .hint = "copy or bake it again"},
       "the artifact is corrupt ({})", cause);
}

bool Artifact::hasOriginalContents() const {
  return std::ranges::all_of(chunks, [&](const Chunk &chunk) {
    return computeChecksum(file.bytes().subspan(chunk.offset, chunk.size)) ==
           chunk.checksum;
  });
}

void Artifact::checkUnmodified() const {
  const FileVersion version = file.queryVersion();
  // `touch`, `chmod` and a rename over the path change only the version.
  if (!modification->isModified &&
      hashVersion(version) != modification->verifiedVersionHash) {
    if (std::cmp_equal(version.size, size()) && hasOriginalContents())
      modification->verifiedVersionHash = hashVersion(version);
    else
      modification->isModified = true;
  }
  if (modification->isModified || modification->guard.hasFaulted())
    fail({.code = ErrorCode::SystemFailure,
          .file = path(),
          .hint = "open it again; to replace an artifact that is in use, "
                  "rename a new file over it"},
         "the artifact was overwritten or truncated while in use");
}

void Artifact::readManifest() {
  if (startsWith(file, "GGUF"))
    fail({.file = path(), .hint = "make one from it with `rlxc bake`"},
         "it is a GGUF, not an artifact");
  if (!hasArtifactMagic(file))
    fail({.file = path(), .hint = "make one with `rlxc bake`"},
         "it is not an rlx artifact");
  if (size() < sizeof header)
    failCorrupt("it is truncated within its header");
  std::memcpy(&header, file.bytes().data(), sizeof header);
  if (header.version != kFormatVersion)
    fail({.file = path(),
          .hint = "use a newer rlx, or bake it again with this release"},
         "it has format version {} and this program reads version {}",
         header.version, kFormatVersion);
  size_t expected = header.manifestOffset + header.manifestSize;
  if (expected != size())
    failCorrupt("{}expected {} bytes, found {}",
                expected > size() ? "it is truncated: " : "", expected, size());
  if (header.manifestOffset > size() ||
      header.manifestOffset % kSectionAlignment != 0)
    failCorrupt("the header is invalid");
  auto bytes = file.bytes().subspan(header.manifestOffset);
  if (computeChecksum(bytes) != header.manifestChecksum)
    failCorrupt("wrong checksum in the manifest");
  if (!unpackTable<fb::Manifest>(bytes, manifest))
    failCorrupt("the manifest is malformed");
}

void Artifact::indexSections() {
  size_t end = sizeof header;
  for (const auto &section : manifest.sections) {
    bool isWeights = section->kind == kWeightsSection;
    if (section->required && !isWeights && section->kind != kPlanSection &&
        section->kind != kTokenizerSection &&
        section->kind != kMixedStepsSection)
      fail({.file = path(), .hint = "use a newer rlx"},
           "it needs a reader of '{}' sections", section->kind);
    if (section->offset < end ||
        section->offset % (isWeights ? kSegmentAlignment : kSectionAlignment) ||
        !isWithin(section->offset, section->size, header.manifestOffset) ||
        section->expanded_size > (isWeights ? 0 : kMaxExpandedBytes) ||
        section->checksums.size() != divideUp(section->size, kChunkBytes))
      failCorrupt("a {} section is out of bounds or misaligned", section->kind);
    end = section->offset + section->size;
    size_t offset = section->offset;
    for (uint64_t checksum : section->checksums) {
      chunks.push_back({offset, std::min(kChunkBytes, end - offset), checksum,
                        section.get()});
      offset += kChunkBytes;
    }
  }
  isChunkChecked = std::vector<std::atomic<bool>>(chunks.size());
  for (const Chunk &chunk : chunks)
    if (chunk.section->kind == kWeightsSection)
      weightChunks.push_back(&chunk);
}

void Artifact::indexWeights() {
  for (const auto &weight : manifest.weights) {
    const Encoding *encoding = findEncoding(weight->encoding);
    if (!encoding)
      fail({.file = path(), .hint = "use a newer rlx"},
           "weight '{}' has the unknown encoding '{}'", weight->name,
           weight->encoding);
    // No encoding has 8 values a byte, which also keeps sizes from overflowing.
    auto maxValueCount = static_cast<int64_t>(size()) * 8;
    bool isValid =
        weight->rows > 0 && weight->columns > 0 &&
        weight->rows <= maxValueCount / weight->columns &&
        (encoding->isFloat() || weight->columns % encoding->blockSize == 0) &&
        weight->section < manifest.sections.size() &&
        manifest.sections[weight->section]->kind == kWeightsSection &&
        weight->offset % kBufferAlignment == 0 &&
        isWithin(weight->offset, getStoredBytes(*weight) + kReadableTail,
                 manifest.sections[weight->section]->size);
    if (!isValid || !weightsByName.emplace(weight->name, weight.get()).second)
      failCorrupt("weight '{}' is out of bounds or misaligned", weight->name);
  }
}

const fb::SectionT *Artifact::findSection(std::string_view kind) const {
  for (const auto &section : manifest.sections)
    if (section->kind == kind)
      return section.get();
  return nullptr;
}

const fb::SectionT *Artifact::findSection(const fb::TargetT &target,
                                          std::string_view kind) const {
  for (size_t index : target.sections)
    if (manifest.sections[index]->kind == kind)
      return manifest.sections[index].get();
  return nullptr;
}

const fb::WeightT *Artifact::findWeight(std::string_view name) const {
  auto found = weightsByName.find(name);
  return found == weightsByName.end() ? nullptr : found->second;
}

void Artifact::checkChunk(const Chunk &chunk, const std::byte *bytes) const {
  if (computeChecksum({bytes, chunk.size}) != chunk.checksum)
    failCorrupt("wrong checksum in a {} section, from byte {}",
                chunk.section->kind, chunk.offset);
}

std::span<const std::byte> Artifact::getCheckedBytes(size_t offset,
                                                     size_t size) const {
  auto chunk = std::ranges::partition_point(chunks, [&](const Chunk &chunk) {
    return chunk.offset + chunk.size <= offset;
  });
  for (; chunk != chunks.end() && chunk->offset < offset + size; ++chunk) {
    std::atomic<bool> &isChecked = isChunkChecked[chunk - chunks.begin()];
    if (!isChecked)
      checkChunk(*chunk, &file.bytes()[chunk->offset]);
    isChecked = true;
  }
  return file.bytes().subspan(offset, size);
}

std::span<const std::byte>
Artifact::getSectionBytes(const fb::SectionT &section) const {
  return getCheckedBytes(section.offset, section.size);
}

std::string Artifact::readSection(const fb::SectionT &section) const {
  auto bytes = getSectionBytes(section);
  std::string result(section.expanded_size, '\0');
  if (section.expanded_size == 0)
    result.assign(reinterpret_cast<const char *>(bytes.data()), bytes.size());
  else if (ZSTD_decompress(result.data(), result.size(), bytes.data(),
                           bytes.size()) != result.size())
    failCorrupt("a {} section does not decompress", section.kind);
  checkUnmodified();
  return result;
}

fb::PlanT Artifact::readPlan(const fb::TargetT &target) const {
  std::string bytes = readSection(*findSection(target, kPlanSection));
  fb::PlanT plan;
  try {
    if (!unpackTable<fb::Plan>(std::as_bytes(std::span(bytes)), plan))
      fail("it is malformed");
    checkPlan(plan, [&](std::string_view name) { return findWeight(name); });
  } catch (const Error &error) {
    failCorrupt("the plan for {}: {}", target.variant, error.what());
  }
  return plan;
}

void Artifact::dumpWeight(
    const fb::WeightT &weight,
    const std::function<void(std::span<const std::byte>)> &sink) const {
  auto bytes = getCheckedBytes(getFileOffset(weight), getStoredBytes(weight));
  PanelLayout layout = getPanelLayout(weight);
  if (!weight.in_panels && layout.encoding->serial.bytes == 0) {
    sink(bytes);
    return checkUnmodified();
  }
  std::vector<std::byte> buffer(layout.getPanelBytes());
  for (int64_t panel = 0; panel < layout.getPanelCount(); ++panel) {
    auto stored = bytes.subspan(panel * buffer.size());
    auto rows = std::span(buffer).first(
        weight.in_panels ? layout.unpack(stored.data(), panel, buffer.data())
                         : std::min(stored.size(), buffer.size()));
    if (!weight.in_panels)
      std::ranges::copy(stored.first(rows.size()), rows.begin());
    toGgufOrder(*layout.encoding, rows);
    sink(rows);
  }
  checkUnmodified();
}

void Artifact::readChunk(const Chunk &chunk, std::byte *output) const {
  file.read(chunk.offset, {output, chunk.size});
  checkChunk(chunk, output);
}

void Artifact::checkWeights(int threadCount, const Progress &progress) const {
  parallelFor(weightChunks.size(), threadCount, [&](size_t index, int thread) {
    getCheckedBytes(weightChunks[index]->offset, weightChunks[index]->size);
    if (progress && thread == 0)
      progress(index + 1, weightChunks.size());
  });
}

size_t Artifact::getFileOffset(const fb::WeightT &weight) const {
  return manifest.sections[weight.section]->offset + weight.offset;
}

const std::byte *Artifact::getWeightAddress(const fb::WeightT &weight) const {
  return &file.bytes()[getFileOffset(weight)];
}

void Artifact::verify(int threadCount, const Progress &progress) const {
  checkWeights(threadCount, progress);
  size_t end = sizeof header;
  auto checkPaddingTo = [&](size_t start) {
    for (; end < start; ++end)
      if (file.bytes()[end] != std::byte{0})
        failCorrupt("padding at byte {} is not zero", end);
  };
  for (const auto &section : manifest.sections) {
    checkPaddingTo(section->offset);
    end += getSectionBytes(*section).size();
  }
  checkPaddingTo(header.manifestOffset);
  for (const auto &target : manifest.targets)
    readPlan(*target);
  checkUnmodified();
}

} // namespace rlx
