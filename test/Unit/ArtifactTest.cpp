#include "test/Support/Fakes/RuntimeFixture.h"

#include <catch2/catch.hpp>
#include <cstring>
#include <random>

using namespace rlx;
using namespace rlx::test;
using Catch::Contains;

namespace {

bool throwsError(const auto &action) {
  try {
    action();
    return false;
  } catch (const Error &) {
    return true;
  }
}

/// Changes the manifest, and updates its checksum.
void editManifest(
    const TemporaryFile &file, const std::function<void(fb::ManifestT &)> &edit,
    void (*editBytes)(uint8_t *) = [](uint8_t *) {}) {
  std::string bytes = file.read();
  Header header;
  std::memcpy(&header, bytes.data(), sizeof header);
  fb::ManifestT manifest = Artifact(file.path).getManifest();
  edit(manifest);
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(fb::Manifest::Pack(builder, &manifest));
  std::span packed(builder.GetBufferPointer(), builder.GetSize());
  editBytes(packed.data());
  header.manifestSize = packed.size();
  header.manifestChecksum = computeChecksum(std::as_bytes(packed));
  bytes.resize(header.manifestOffset);
  bytes.append(packed.begin(), packed.end());
  std::memcpy(bytes.data(), &header, sizeof header);
  file.write(bytes);
}

} // namespace

TEST_CASE("weights of every encoding round-trip bit for bit") {
  FakeModel model;
  for (const Encoding &encoding : getAllEncodings())
    for (int64_t rows : {1, 16, 37})
      for (bool inPanels : {false, true})
        model.addWeight(std::to_string(model.weights.size()), encoding, rows,
                        encoding.isFloat() ? 171 : 3 * encoding.blockSize,
                        inPanels);
  // Its panels straddle the pieces that the writer builds.
  model.addWeight("long", *findEncoding("gguf_q8_0"), 2001, 4128, true);
  TemporaryFile file;
  model.write(file.path, {.threads = 2, .segmentBytes = 64 << 10});

  const Artifact artifact(file.path);
  artifact.verify(2);
  for (const auto &[name, source] : model.weights) {
    std::string dumped;
    artifact.dumpWeight(*artifact.findWeight(name), [&](auto bytes) {
      dumped.append(reinterpret_cast<const char *>(bytes.data()), bytes.size());
    });
    CAPTURE(name, source.encoding->name);
    REQUIRE(dumped.size() == source.bytes.size());
    CHECK(std::memcmp(dumped.data(), source.bytes.data(), dumped.size()) == 0);
  }

  TemporaryFile secondFile;
  model.write(secondFile.path, {.threads = 1, .segmentBytes = 64 << 10});
  CHECK((secondFile.read() == file.read()));
}

TEST_CASE("each encoding keeps the stored order of format version 1") {
  auto [name, expectedChecksum] = GENERATE(table<std::string, uint32_t>(
      {{"f32", 0x1920f26c},         {"f16", 0xc1c123ce},
       {"bf16", 0xc1c123ce},        {"gguf_q8_0", 0xcd274d03},
       {"gguf_q4_0", 0xae2155c9},   {"gguf_q4_1", 0xd58bef1d},
       {"gguf_q5_0", 0xabbcd97},    {"gguf_q5_1", 0x9d737992},
       {"gguf_q2_k", 0xe4599e58},   {"gguf_q3_k", 0x5ec307aa},
       {"gguf_q4_k", 0x52de3e0c},   {"gguf_q5_k", 0x62338880},
       {"gguf_q6_k", 0x702ec987},   {"gguf_iq4_nl", 0xae2155c9},
       {"gguf_iq4_xs", 0xc117d70d}, {"gguf_mxfp4", 0x66a71244},
       {"gguf_tq1_0", 0xc890397b},  {"gguf_tq2_0", 0x8751d16},
       {"gguf_q1_0", 0xf01d3b5e},   {"gguf_q2_0", 0xabbcc513}}));
  const Encoding &encoding = *findEncoding(name);
  const PanelLayout layout{&encoding, 17, 512};
  std::vector<std::byte> rows(layout.getStoredBytes(false)),
      panels(layout.bytes());
  std::minstd_rand random;
  std::ranges::generate(rows, [&] { return std::byte(random() >> 8); });
  toStoredOrder(encoding, rows);
  for (int64_t panel = 0; panel < layout.getPanelCount(); ++panel)
    layout.pack(rows.data(), panel, &panels[panel * layout.getPanelBytes()]);
  CAPTURE(name);
  CHECK(static_cast<uint32_t>(computeChecksum(panels)) == expectedChecksum);
}

TEST_CASE("a plan may have more tables than FlatBuffers allows by default") {
  FakeModel model;
  auto &dispatches = model.compiled.targets[0].plan.programs[0]->dispatches;
  auto &arguments = dispatches[0]->arguments;
  while (arguments.size() <= 1'000'000)
    arguments.push_back(std::make_unique<fb::ArgumentT>());
  const TemporaryFile file(model);
  CHECK_NOTHROW(Artifact(file.path).verify(1));
}

TEST_CASE("a flipped bit anywhere fails verification") {
  const TemporaryFile file{FakeModel()};
  const std::string original = file.read();
  for (size_t offset = 0; offset < original.size();
       offset += offset < sizeof(Header) ? 1 : 23) {
    std::string bytes = original;
    bytes[offset] ^= 1 << offset % 8;
    file.write(bytes);
    CAPTURE(offset);
    REQUIRE(throwsError([&] { Artifact(file.path).verify(1); }));
  }
}

TEST_CASE("loading checks just the sections that it loads") {
  const std::string backend = GENERATE("cpu", "cuda");
  const RuntimeFixture original;
  const fb::TargetT &target =
      *original.artifact.getManifest().targets[backend == "cpu" ? 0 : 2];
  for (const auto &section : original.artifact.getManifest().sections) {
    if (section->size == 0)
      continue;
    std::string bytes = original.file.read();
    bytes[section->offset + section->size / 2] ^= 4;
    const TemporaryFile file;
    file.write(bytes);
    const Artifact artifact(file.path);
    const bool isLoaded =
        section->kind == kWeightsSection ||
        (section->kind != "ptx" &&
         original.artifact.findSection(target, section->kind) == section.get());
    CAPTURE(backend, section->kind);
    CHECK(isLoaded == throwsError([&] {
            backend == "cpu" ? cpu::load(artifact, {})
                             : cuda::load(artifact, {}, original.driver.table);
          }));
  }
}

TEST_CASE("errors identify a truncated or foreign file") {
  const TemporaryFile file{FakeModel()};
  const std::string original = file.read();
  std::string newer = original;
  newer[offsetof(Header, version)] = 2;
  auto [bytes, message] = GENERATE_COPY(table<std::string, std::string>(
      {{"", "not an rlx artifact"},
       {"GGUF....", "it is a GGUF"},
       {original.substr(0, 20), "truncated within its header"},
       {original.substr(0, 1000), "truncated: expected"},
       {original + "x", "expected"},
       {newer, "format version 2"}}));
  file.write(bytes);
  CHECK_THROWS_WITH(Artifact(file.path),
                    Contains(file.path) && Contains(message));
}

TEST_CASE("an unknown section is skipped unless it is required") {
  FakeModel model;
  model.compiled.targets[0].payloads.push_back({"future", "bytes"});
  const TemporaryFile file(model);
  const Artifact artifact(file.path);
  Generator(*cpu::load(artifact, {})).decode(2);
  editManifest(file, [](fb::ManifestT &manifest) {
    for (auto &section : manifest.sections)
      section->required |= section->kind == "future";
  });
  CHECK_THROWS_WITH(Artifact(file.path), Contains("'future' sections"));
}

TEST_CASE("a manifest with an out-of-range value is rejected") {
  using Manifest = fb::ManifestT;
  auto edit = GENERATE(
      as<std::function<void(Manifest &)>>(),
      [](Manifest &manifest) { manifest.sections.back()->size = UINT64_MAX; },
      [](Manifest &manifest) { manifest.sections[1]->offset = 0; },
      [](Manifest &manifest) {
        manifest.sections[1]->expanded_size = UINT64_MAX;
      },
      [](Manifest &manifest) { manifest.sections.back()->checksums.clear(); },
      [](Manifest &manifest) { manifest.weights[0]->rows = INT64_MAX; },
      [](Manifest &manifest) { manifest.weights[0]->offset = 1 << 20; },
      [](Manifest &manifest) { manifest.weights[0]->section = 99; },
      [](Manifest &manifest) { manifest.targets[0]->sections.push_back(99); },
      [](Manifest &manifest) {
        manifest.model->sampling = std::make_unique<fb::RecommendationT>();
        manifest.model->sampling->repetition_penalty = 0;
      },
      [](Manifest &manifest) { manifest.model.reset(); });
  const TemporaryFile file{FakeModel()};
  editManifest(file, edit);
  CHECK_THROWS_WITH(Artifact(file.path), Contains("corrupt"));
}

TEST_CASE("a manifest with a misaligned vector is rejected") {
  const TemporaryFile file{FakeModel()};
  editManifest(
      file,
      [](fb::ManifestT &manifest) { manifest.weights[0]->shape = {1, 0}; },
      [](uint8_t *bytes) {
        // Half of the first item becomes the length.
        const auto *weight = reinterpret_cast<const flatbuffers::Table *>(
            flatbuffers::GetRoot<fb::Manifest>(bytes)->weights()->Get(0));
        auto *offset =
            bytes + (weight->GetAddressOf(fb::Weight::VT_SHAPE) - bytes);
        flatbuffers::WriteScalar(offset,
                                 flatbuffers::ReadScalar<uint32_t>(offset) + 4);
      });
  CHECK_THROWS_WITH(Artifact(file.path), Contains("manifest is malformed"));
}

TEST_CASE("an invalid plan leaves no file") {
  FakeModel model;
  model.compiled.targets[0].plan.programs[0]->dispatches[0]->kernel = 9;
  const TemporaryFile file;
  CHECK_THROWS_WITH(model.write(file.path), Contains("names no kernel"));
  CHECK(std::filesystem::is_empty(file.path.parent_path()));
}

TEST_CASE("truncation during a read gives zeros and then an error") {
  const TemporaryFile file{FakeModel()};
  const std::string original = file.read();
  const Artifact artifact(file.path);
  const volatile std::byte *weight =
      artifact.getWeightAddress(*artifact.findWeight("bias"));
  file.write("");
  CHECK(std::byte(weight[7]) == std::byte{0});
  // The mapping stays invalid even if the file is restored.
  file.write(original);
  CHECK_THROWS_WITH(artifact.checkUnmodified(),
                    Contains("truncated while in use"));
}

TEST_CASE("uploaded weights do not depend on the file") {
  RuntimeFixture fixture;
  Generator generator(fixture.load("cuda"));
  fixture.file.write("");
  CHECK_NOTHROW(generator.decode(3, true));
}
