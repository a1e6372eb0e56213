#include "lib/Artifact/ArtifactWriter.h"

#include "runtime/Format/Container.h"
#include "runtime/Format/PlanRules.h"
#include "runtime/Format/RequiredFeatures.h"
#include "runtime/Support/Error.h"
#include "runtime/Support/Host.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <numeric>
#include <set>
#include <zstd.h>

namespace rlx {
namespace {

/// What a thread builds at once. A panel on its edge is packed twice, so it is
/// many panels long.
constexpr size_t kPieceBytes = 4 * kChunkBytes;

using Bytes = std::span<const std::byte>;

Bytes toBytes(std::string_view text) { return std::as_bytes(std::span(text)); }

template <typename Native>
std::string serialise(const Native &table) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(Native::TableType::Pack(builder, &table));
  return {reinterpret_cast<const char *>(builder.GetBufferPointer()),
          builder.GetSize()};
}

void hashChunks(Bytes bytes, uint64_t *out) {
  for (size_t at = 0; at < bytes.size(); at += kChunkBytes)
    *out++ = computeChecksum(
        bytes.subspan(at, std::min(kChunkBytes, bytes.size() - at)));
}

/// Some rows, with their blocks' bits as they are stored.
const std::byte *storedRows(const WeightData &source, int64_t first,
                            int64_t count, std::vector<std::byte> &buffer) {
  const std::byte *rows = source.read(first, count, buffer);
  if (source.encoding->serial.bytes == 0)
    return rows;
  if (rows != buffer.data())
    buffer.assign(rows, rows + count * source.getRowBytes());
  toStoredOrder(*source.encoding, buffer);
  return buffer.data();
}

/// Writes bytes [`from`, `from` + `out.size()`) of a weight's stored order.
void storeRange(const fb::WeightT &weight, const WeightData &source,
                size_t from, std::span<std::byte> out) {
  std::vector<std::byte> buffer, whole;
  if (!weight.in_panels) {
    const size_t rowBytes = source.getRowBytes(), first = from / rowBytes;
    const size_t end = divideUp(from + out.size(), rowBytes);
    std::memcpy(out.data(),
                storedRows(source, first, end - first, buffer) +
                    from % rowBytes,
                out.size());
    return;
  }
  PanelLayout layout = getPanelLayout(weight);
  const size_t panelBytes = layout.getPanelBytes();
  while (!out.empty()) {
    const int64_t first = from / panelBytes * kPanelRows;
    layout.rows = std::min<int64_t>(kPanelRows, weight.rows - first);
    const std::byte *rows = storedRows(source, first, layout.rows, buffer);
    size_t skipped = from % panelBytes;
    size_t count = std::min(panelBytes - skipped, out.size());
    if (count == panelBytes) {
      layout.pack(rows, 0, out.data());
    } else {
      whole.resize(panelBytes);
      layout.pack(rows, 0, whole.data());
      std::memcpy(out.data(), &whole[skipped], count);
    }
    from += count;
    out = out.subspan(count);
  }
}

} // namespace

ArtifactWriter::ArtifactWriter(const std::vector<StoredWeight> &stored,
                               const WeightStore &weights,
                               const OutputFile &file, WriteOptions options)
    : weights(weights), file(file), options(std::move(options)),
      end(sizeof(Header)) {
  for (const StoredWeight &weight : stored)
    placeWeight(weight);
  writing = std::async(std::launch::async, [this] { writeWeights(); });
}

void ArtifactWriter::finish(const ArtifactContents &contents) {
  isFinishing = true;
  writing.get();
  manifest.stats = std::make_unique<fb::StatsT>(contents.stats);
  manifest.model = std::make_unique<fb::ModelT>(contents.model);
  if (!contents.tokenizer.empty())
    addSection(kTokenizerSection, contents.tokenizer).required = true;
  if (contents.model.vocabulary > 0)
    addSection(kMixedStepsSection, {}).required = true;
  addCompressed(kGraphSection, contents.compiled.graph);
  if (!contents.compiled.policy.empty())
    addSection(kPolicySection, toBytes(contents.compiled.policy));
  for (const CompiledTarget &target : contents.compiled.targets)
    addTarget(target);
  manifest.provenance =
      std::make_unique<fb::ProvenanceT>(contents.provenance());

  std::string bytes = serialise(manifest);
  Header header{.manifestOffset = alignUp(end, kSectionAlignment),
                .manifestSize = bytes.size(),
                .manifestChecksum = computeChecksum(toBytes(bytes))};
  file.write(header.manifestOffset, bytes);
  file.write(0, std::as_bytes(std::span(&header, 1)));
}

fb::SectionT &ArtifactWriter::startSection(std::string_view kind,
                                           size_t alignment) {
  auto &section =
      *manifest.sections.emplace_back(std::make_unique<fb::SectionT>());
  section.kind = kind;
  section.offset = alignUp(end, alignment);
  return section;
}

void ArtifactWriter::resize(fb::SectionT &section, size_t size) {
  section.size = size;
  section.checksums.resize(divideUp(size, kChunkBytes));
  end = section.offset + size;
}

fb::SectionT &ArtifactWriter::addSection(std::string_view kind, Bytes bytes) {
  fb::SectionT &section = startSection(kind, kSectionAlignment);
  resize(section, bytes.size());
  hashChunks(bytes, section.checksums.data());
  file.write(section.offset, bytes);
  return section;
}

fb::SectionT &ArtifactWriter::addCompressed(std::string_view kind,
                                            std::string_view bytes) {
  if (bytes.empty())
    return addSection(kind, {});
  std::vector<std::byte> frame(ZSTD_compressBound(bytes.size()));
  size_t size = ZSTD_compress(frame.data(), frame.size(), bytes.data(),
                              bytes.size(), ZSTD_CLEVEL_DEFAULT);
  if (ZSTD_isError(size))
    fail("cannot compress the {}: {}", kind, ZSTD_getErrorName(size));
  fb::SectionT &section = addSection(kind, Bytes(frame).first(size));
  section.expanded_size = bytes.size();
  return section;
}

void ArtifactWriter::addTarget(const CompiledTarget &compiled) {
  std::set<std::string_view> stored;
  for (const auto &weight : manifest.weights)
    stored.insert(weight->name);
  checkPlan(compiled.plan,
            [&](std::string_view name) { return stored.contains(name); });
  auto &target =
      *manifest.targets.emplace_back(std::make_unique<fb::TargetT>());
  target.backend = compiled.backend;
  target.variant = compiled.variant;
  target.kernels = compiled.plan.kernels.size();
  target.sections.resize(1 + compiled.payloads.size());
  std::iota(target.sections.begin(), target.sections.end(),
            manifest.sections.size());
  addCompressed(kPlanSection, serialise(compiled.plan)).required = true;
  for (const Payload &payload : compiled.payloads)
    addCompressed(payload.format, payload.bytes);
}

void ArtifactWriter::placeWeight(const StoredWeight &stored) {
  const WeightData &data = weights.at(stored.name);
  auto &weight =
      *manifest.weights.emplace_back(std::make_unique<fb::WeightT>());
  weight.name = stored.name;
  weight.encoding = data.encoding->name;
  weight.shape = stored.shape;
  weight.columns = data.getColumnCount();
  weight.rows = data.getRowCount();
  weight.in_panels = stored.inPanels;
  weight.note = stored.note;
  weight.unlisted = !stored.isListed;
  assert(data.derive ||
         std::ssize(data.bytes) == data.getRowCount() * data.getRowBytes());

  size_t bytes =
      alignUp(getStoredBytes(weight) + kReadableTail, kBufferAlignment);
  if (segmentUsed == 0 || segmentUsed + bytes > options.segmentBytes) {
    startSection(kWeightsSection, kSegmentAlignment).required = true;
    segmentUsed = 0;
  }
  weight.section = manifest.sections.size() - 1;
  weight.offset = segmentUsed;
  segmentUsed += bytes;
  resize(*manifest.sections.back(), alignUp(segmentUsed, kSegmentAlignment));
}

/// Fills `piece` with the bytes of a section from `start` on.
void ArtifactWriter::buildPiece(size_t section, size_t start,
                                std::span<std::byte> piece) const {
  std::memset(piece.data(), 0, piece.size());
  for (const auto &weight : manifest.weights) {
    if (weight->section != section)
      continue;
    size_t from = std::max<size_t>(start, weight->offset);
    size_t to = std::min<size_t>(start + piece.size(),
                                 weight->offset + getStoredBytes(*weight));
    if (from < to)
      storeRange(*weight, weights.at(weight->name), from - weight->offset,
                 piece.subspan(from - start, to - from));
  }
}

void ArtifactWriter::writeWeights() {
  std::vector<std::pair<size_t, size_t>> pieces;
  size_t total = 0;
  for (size_t index = 0; index < manifest.sections.size(); ++index) {
    const fb::SectionT &section = *manifest.sections[index];
    for (size_t start = 0; start < section.size; start += kPieceBytes)
      pieces.emplace_back(index, start);
    total += section.size;
  }
  // Beyond this the file system is the limit, and more buffers only cost.
  int threads = std::min(options.threads, 16);
  std::vector<std::vector<std::byte>> buffers(threads);
  std::mutex reporting;
  size_t done = 0;
  parallelFor(pieces.size(), threads, [&](size_t index, int thread) {
    if (isAbandoned)
      return;
    auto [sectionIndex, start] = pieces[index];
    fb::SectionT &section = *manifest.sections[sectionIndex];
    std::vector<std::byte> &piece = buffers[thread];
    piece.resize(std::min<size_t>(kPieceBytes, section.size - start));
    buildPiece(sectionIndex, start, piece);
    hashChunks(piece, &section.checksums[start / kChunkBytes]);
    file.write(section.offset + start, piece);
    std::lock_guard lock(reporting);
    done += piece.size();
    if (options.progress && isFinishing)
      options.progress(done, total);
  });
}

} // namespace rlx
