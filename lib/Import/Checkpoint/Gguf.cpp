#include "lib/Import/Checkpoint/Checkpoint.h"
#include "runtime/ModelFiles/GgufFile.h"
#include "runtime/ModelFiles/GgufVocabulary.h"

#include <algorithm>

namespace rlx {
namespace {

constexpr uint32_t kBitNetType = 36;
/// A later version may change the block layouts. Earlier ones predate GGUF.
constexpr int64_t kQuantisationVersion = 2;

void rejectNonModelFile(const Metadata &metadata) {
  if (auto kind = metadata.find<std::string>("general.type");
      kind == "adapter" || kind == "imatrix" || kind == "mmproj")
    fail({.hint = "name a GGUF of a whole model"},
         "its 'general.type' is '{}', so it is not a model", *kind);
  if (auto version = metadata.find<int64_t>("general.quantization_version");
      version > kQuantisationVersion)
    fail({.hint = "use another GGUF of the model"},
         "its 'general.quantization_version' is {}, and only {} is supported",
         *version, kQuantisationVersion);
}

std::string formatGgufType(uint32_t type) {
  // clang-format off
  static const std::map<uint32_t, std::string> names = {
      {0, "F32"}, {1, "F16"}, {2, "Q4_0"}, {3, "Q4_1"}, {6, "Q5_0"},
      {7, "Q5_1"}, {8, "Q8_0"}, {9, "Q8_1"}, {10, "Q2_K"}, {11, "Q3_K"},
      {12, "Q4_K"}, {13, "Q5_K"}, {14, "Q6_K"}, {15, "Q8_K"}, {16, "IQ2_XXS"},
      {17, "IQ2_XS"}, {18, "IQ3_XXS"}, {19, "IQ1_S"}, {20, "IQ4_NL"},
      {21, "IQ3_S"}, {22, "IQ2_S"}, {23, "IQ4_XS"}, {24, "I8"}, {25, "I16"},
      {26, "I32"}, {27, "I64"}, {28, "F64"}, {29, "IQ1_M"}, {30, "BF16"},
      {34, "TQ1_0"}, {35, "TQ2_0"}, {kBitNetType,
       "I2_S (BitNet's dialect of GGUF)"},
      {39, "MXFP4"}, {40, "NVFP4"}, {41, "Q1_0"}, {42, "Q2_0"}};
  // clang-format on
  if (auto found = names.find(type); found != names.end())
    return found->second;
  return "type " + std::to_string(type) +
         (type >= 31 && type <= 33
              ? " (a pre-packed Q4_0 that GGUF has dropped; use plain Q4_0)"
              : "");
}

void rejectUnsupportedTypes(const std::vector<GgufFile> &shards) {
  std::set<uint32_t> types;
  for (const GgufFile &shard : shards)
    for (const GgufTensor &tensor : shard.tensors)
      if (!findGgufEncoding(tensor.type))
        types.insert(tensor.type);
  if (types.empty())
    return;
  std::vector<std::string> unsupported, supported;
  for (uint32_t type : types)
    unsupported.push_back(formatGgufType(type));
  for (const Encoding &encoding : getAllEncodings())
    supported.push_back(formatGgufType(encoding.ggufType));
  fail({.hint = formatText("use a quantisation made only of {}",
                           formatList(supported))},
       "these encodings are not supported: {}", formatList(unsupported));
}

uint64_t getByteCount(const GgufTensor &tensor) {
  const Encoding &encoding = *findGgufEncoding(tensor.type);
  int64_t columns = tensor.shape.empty() ? 1 : tensor.shape.back();
  if (!encoding.isFloat() && columns % encoding.blockSize != 0)
    fail({.hint = "quantise the model again"},
         "tensor '{}' has rows of {} values, but {} needs a multiple of {}",
         tensor.name, columns, formatGgufType(tensor.type), encoding.blockSize);
  int64_t elementCount = 1;
  for (int64_t size : tensor.shape)
    elementCount *= size;
  return encoding.getRowBytes(elementCount);
}

/// Writers leave only padding between tensors, so any other gap means that the
/// writer defined an encoding differently.
void checkExtents(const GgufFile &file) {
  for (size_t index = 0; index + 1 < file.tensors.size(); ++index) {
    const GgufTensor &tensor = file.tensors[index];
    uint64_t size = getByteCount(tensor);
    uint64_t availableBytes = file.tensors[index + 1].offset - tensor.offset;
    if (availableBytes < size || availableBytes >= size + file.alignment)
      fail({.hint = "it is corrupt or in a fork's format, so download another"},
           "tensor '{}' takes {} bytes as {}, but the file gives it {}",
           tensor.name, size, formatGgufType(tensor.type), availableBytes);
  }
  if (file.tensors.empty())
    return;
  uint64_t end = file.tensors.back().offset + getByteCount(file.tensors.back());
  if (end > file.mapping->bytes().size())
    fail({.hint = "download it again"},
         "it is truncated: it should have {} bytes, but has {}", end,
         file.mapping->bytes().size());
}

void addTensors(GgufFile &file, WeightStore &tensors) {
  std::ranges::sort(file.tensors, {}, &GgufTensor::offset);
  checkExtents(file);
  for (const GgufTensor &tensor : file.tensors) {
    WeightData data{
        findGgufEncoding(tensor.type), tensor.shape,
        file.mapping->bytes().subspan(tensor.offset, getByteCount(tensor)),
        file.mapping};
    if (!tensors.emplace(tensor.name, std::move(data)).second)
      fail({.hint = "convert the model again"}, "tensor '{}' appears twice",
           tensor.name);
  }
}

} // namespace

Checkpoint readGgufCheckpoint(const std::filesystem::path &path,
                              ArchitectureCheck check,
                              std::string_view preTokenizer) {
  std::vector<GgufFile> shards = readGgufShards(path);
  Checkpoint checkpoint;
  const Metadata &metadata = checkpoint.config = shards.front().metadata;
  rejectNonModelFile(metadata);
  checkpoint.architecture = metadata.get<std::string>("general.architecture");
  // BitNet's dialect also has its own architecture names, but the error about
  // its tensor type is more helpful.
  if (!std::ranges::contains(shards.front().tensors, kBitNetType,
                             &GgufTensor::type))
    check(checkpoint.format, checkpoint.architecture);
  rejectUnsupportedTypes(shards);
  for (GgufFile &shard : shards)
    withErrorFile(checkpoint.files.emplace_back(shard.mapping->path()),
                  [&] { addTensors(shard, checkpoint.tensors); });
  if (checkpoint.tensors.empty())
    fail({.hint = "name a GGUF with the model's weights"},
         "it holds no tensors");
  checkpoint.name = metadata.find<std::string>("general.name").value_or("");
  convertOllamaLayout(checkpoint);
  checkpoint.tokenizer = buildGgufTokenizer(metadata, preTokenizer);
  return checkpoint;
}

} // namespace rlx
