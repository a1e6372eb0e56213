#include "runtime/API/ArtifactTokenizer.h"
#include "runtime/Core/ContextSizes.h"
#include "runtime/Inspect/Report.h"
#include "runtime/ModelFiles/Safetensors.h"
#include "test/Fuzz/Targets.h"

#include <cstring>

namespace rlx::fuzz {
namespace {

template <typename Table>
const Table *getVerifiedRoot(std::string_view bytes) {
  const auto *data = reinterpret_cast<const uint8_t *>(bytes.data());
  return flatbuffers::Verifier(data, bytes.size()).VerifyBuffer<Table>()
             ? flatbuffers::GetRoot<Table>(data)
             : nullptr;
}

/// Otherwise a checksum would stop nearly every input.
void repairChecksums(std::string &bytes) {
  Header header;
  if (bytes.size() < sizeof header)
    return;
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.manifestOffset > bytes.size() ||
      header.manifestOffset % kSectionAlignment != 0)
    return;
  const auto checksumRange = [&](size_t offset, size_t size) {
    return computeChecksum(std::as_bytes(std::span(
        std::string_view(bytes).substr(std::min(offset, bytes.size()), size))));
  };
  const std::string original = bytes.substr(header.manifestOffset);
  if (const auto *manifest = getVerifiedRoot<fb::Manifest>(original);
      manifest && manifest->sections())
    for (const fb::Section *section : *manifest->sections())
      if (section->checksums() && section->checksums()->size() == 1) {
        const uint64_t sum = checksumRange(section->offset(), section->size());
        const ptrdiff_t offset =
            reinterpret_cast<const char *>(section->checksums()->Data()) -
            original.data();
        std::memcpy(&bytes[header.manifestOffset + offset], &sum, sizeof sum);
      }
  header.manifestSize = bytes.size() - header.manifestOffset;
  header.manifestChecksum =
      checksumRange(header.manifestOffset, header.manifestSize);
  std::memcpy(bytes.data(), &header, sizeof header);
}

} // namespace

void readTensors(std::string_view bytes) {
  const MappedFile file(writeFile("tensors", bytes));
  for (const SafeTensor &tensor : readSafetensors(file))
    computeChecksum(tensor.bytes);
}

void readArtifact(std::string_view bytes) {
  std::string repaired(bytes);
  repairChecksums(repaired);
  const Artifact artifact(writeFile("artifact", repaired));
  std::vector<std::byte> tables;
  if (const std::optional<Tokenizer> tokenizer =
          readTokenizer(artifact, tables))
    for (const int32_t token :
         tokenizer->encode("<s>a ~~ é", {.special = true}))
      StreamDecoder(*tokenizer).push(token);
  toIndentedJson(describeArtifact(artifact));
  for (const auto &weight : artifact.getManifest().weights)
    artifact.dumpWeight(*weight, computeChecksum);
  artifact.verify(1, nullptr);
}

/// In an artifact it is compressed, which few changes survive.
void readPlan(std::string_view bytes) {
  const auto *table = getVerifiedRoot<fb::Plan>(bytes);
  if (!table)
    return;
  fb::PlanT plan;
  table->UnPackTo(&plan);
  checkPlan(plan, [](std::string_view) { return true; });
  if (const auto limits = computeLimits(plan, 512, {.sequenceCount = 3}, 1000))
    Executor::computeRequiredBytes(plan, *limits, {});
}

} // namespace rlx::fuzz
