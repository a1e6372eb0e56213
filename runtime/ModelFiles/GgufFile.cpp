#include "runtime/ModelFiles/GgufFile.h"

#include <nlohmann/json.hpp>

namespace rlx {
namespace {

using Json = nlohmann::json;

constexpr uint32_t kString = 8, kArray = 9;
constexpr uint64_t kMaxKeyCount = 1 << 16;
constexpr uint64_t kMaxTensorCount = 1 << 18;
/// Over all arrays. The largest real vocabularies have about 1.3 million.
constexpr uint64_t kMaxArrayElementCount = 1 << 23;
constexpr uint64_t kMaxDepth = 8;
constexpr uint64_t kMaxRank = 4;
constexpr uint64_t kMaxTensorSize = uint64_t{1} << 48;
constexpr int64_t kMaxShardCount = 9999;
constexpr std::string_view kCorruptHint =
    "; it is corrupt, so download it again as a binary file";

std::string_view asText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char *>(bytes.data()), bytes.size()};
}

void checkMagic(std::span<const std::byte> bytes) {
  std::string_view text = asText(bytes);
  if (text.starts_with("GGUF"))
    return;
  rejectFailedDownload(bytes);
  for (std::string_view magic : {"lmgg", "fmgg", "tjgg", "algg"})
    if (text.starts_with(magic))
      fail({.hint = "download a GGUF of the model"},
           "it is in the old GGML format, not GGUF");
  fail({.hint = "name a GGUF file or a Hugging Face model's directory"},
       "it is not a GGUF file");
}

class HeaderReader {
public:
  explicit HeaderReader(std::span<const std::byte> bytes)
      : file(asText(bytes)) {}

  void read(GgufFile &out) {
    readBytes(4);
    checkVersion(readNumber<uint32_t>());
    uint64_t tensorCount =
        checkLimit(readNumber<uint64_t>(), kMaxTensorCount, "tensors");
    uint64_t keyCount =
        checkLimit(readNumber<uint64_t>(), kMaxKeyCount, "keys");
    const uint64_t firstKey = position;
    for (uint64_t index = 0; index < keyCount; ++index) {
      skipValue(kString);
      skipValue(readNumber<uint32_t>());
    }
    position = firstKey;
    Json metadata = Json::object();
    for (uint64_t index = 0; index < keyCount; ++index) {
      std::string key = readString();
      if (!metadata.emplace(key, readValue(readNumber<uint32_t>())).second)
        fail("the key '{}' appears twice{}", key, kCorruptHint);
    }
    out.metadata = Metadata(std::move(metadata));
    for (uint64_t index = 0; index < tensorCount; ++index)
      out.tensors.push_back(readTensorInfo());

    out.alignment =
        out.metadata.find<int64_t>("general.alignment").value_or(32);
    if (out.alignment == 0 || out.alignment > UINT32_MAX)
      fail("'general.alignment' is {}{}", static_cast<int64_t>(out.alignment),
           kCorruptHint);
    for (GgufTensor &tensor : out.tensors) {
      if (tensor.offset % out.alignment != 0)
        fail("tensor '{}' starts at {}, which is not a multiple of the "
             "alignment, "
             "{}{}",
             tensor.name, tensor.offset, out.alignment, kCorruptHint);
      tensor.offset +=
          (position + out.alignment - 1) / out.alignment * out.alignment;
    }
  }

private:
  static void checkVersion(uint32_t version) {
    if (version != 0 && (version & 0xffff) == 0)
      fail({.hint = "download the little-endian one"},
           "it is a big-endian GGUF");
    if (version != 2 && version != 3)
      fail({.hint = "convert the model again"},
           "it is GGUF version {}, and only 2 and 3 are supported", version);
  }

  static uint64_t checkLimit(uint64_t count, uint64_t limit,
                             const char *description) {
    if (count > limit)
      fail("its header claims {} {}, past the limit of {}{}", count,
           description, limit, kCorruptHint);
    return count;
  }

  std::string_view readBytes(uint64_t size) {
    if (size > file.size() - position)
      fail({.hint = "download it again"},
           "it is truncated or corrupt: its header needs {} bytes at offset "
           "{}, but the file has {} bytes",
           size, position, file.size());
    position += size;
    return file.substr(position - size, size);
  }

  template <typename T>
  T readNumber() {
    T result;
    readBytes(sizeof(T)).copy(reinterpret_cast<char *>(&result), sizeof(T));
    return result;
  }

  std::string readString() {
    return std::string(readBytes(readNumber<uint64_t>()));
  }

  bool readBool() {
    const int byte = readNumber<uint8_t>();
    if (byte > 1)
      fail("a bool before offset {} is {}{}", position, byte, kCorruptHint);
    return byte;
  }

  Json readScalar(uint32_t type) {
    // clang-format off
    switch (type) {
    case 0: return readNumber<uint8_t>();
    case 1: return readNumber<int8_t>();
    case 2: return readNumber<uint16_t>();
    case 3: return readNumber<int16_t>();
    case 4: return readNumber<uint32_t>();
    case 5: return readNumber<int32_t>();
    case 6: return readNumber<float>();
    case 7: return readBool();
    case kString: return readString();
    case 10: return readNumber<uint64_t>();
    case 11: return readNumber<int64_t>();
    case 12: return readNumber<double>();
    default: fail("a value before offset {} has the unknown type {}{}", position, type, kCorruptHint);
    }
    // clang-format on
  }

  /// Checks a value against the limits, without allocating.
  void skipValue(uint32_t type, uint64_t depth = 1) {
    if (type == kString) {
      readBytes(readNumber<uint64_t>());
    } else if (type != kArray) {
      readScalar(type);
    } else {
      checkLimit(depth, kMaxDepth, "levels of arrays");
      auto elementType = readNumber<uint32_t>();
      uint64_t count = checkLimit(readNumber<uint64_t>(), kMaxArrayElementCount,
                                  "array elements");
      arrayElementCount = checkLimit(arrayElementCount + count,
                                     kMaxArrayElementCount, "array elements");
      while (count-- > 0)
        skipValue(elementType, depth + 1);
    }
  }

  /// `skipValue` must have checked the value.
  Json readValue(uint32_t type) {
    if (type != kArray)
      return readScalar(type);
    auto elementType = readNumber<uint32_t>();
    Json::array_t array(readNumber<uint64_t>());
    for (Json &element : array)
      element = readValue(elementType);
    return array;
  }

  GgufTensor readTensorInfo() {
    GgufTensor result{.name = readString()};
    result.shape.resize(
        checkLimit(readNumber<uint32_t>(), kMaxRank, "dimensions"));
    uint64_t elementCount = 1;
    for (size_t axis = result.shape.size(); axis-- > 0;) {
      auto size = readNumber<uint64_t>();
      if (size == 0 || size > kMaxTensorSize / elementCount)
        fail("tensor '{}' has a dimension of {}{}", result.name, size,
             kCorruptHint);
      elementCount *= size;
      result.shape[axis] = static_cast<int64_t>(size);
    }
    result.type = readNumber<uint32_t>();
    result.offset =
        checkLimit(readNumber<uint64_t>(), kMaxTensorSize, "bytes of tensors");
    return result;
  }

  std::string_view file;
  uint64_t position = 0;
  uint64_t arrayElementCount = 0;
};

/// `index` is 0-based, and the number in the name is 1-based.
std::string getShardSuffix(int64_t index, int64_t count) {
  return formatText("-{:05}-of-{:05}.gguf", index + 1, count);
}

std::vector<GgufFile> readAllShards(const GgufFile &file) {
  int64_t count = file.metadata.find<int64_t>("split.count").value_or(1);
  if (count <= 1)
    return {file};
  auto shardIndex = file.metadata.get<int64_t>("split.no");
  if (count > kMaxShardCount || shardIndex < 0 || shardIndex >= count)
    fail("its 'split.no' is {} and its 'split.count' {}{}", shardIndex, count,
         kCorruptHint);
  std::string stem = file.mapping->path().string();
  std::string suffix = getShardSuffix(shardIndex, count);
  if (!stem.ends_with(suffix))
    fail({.hint = "rename it"},
         "it is shard {} of {}, so its name must end in '{}' for the others to "
         "be found",
         shardIndex + 1, count, suffix);
  stem.resize(stem.size() - suffix.size());

  auto tensorCount = file.metadata.get<int64_t>("split.tensors.count");
  std::vector<GgufFile> shards;
  int64_t foundCount = 0;
  for (int64_t index = 0; index < count; ++index) {
    std::string name = stem + getShardSuffix(index, count);
    if (std::error_code error; !std::filesystem::exists(name, error))
      fail({.hint = formatText("download all {}", count)},
           "its shard {} is missing", name);
    const GgufFile &shard =
        shards.emplace_back(index == shardIndex ? file : readGguf(name));
    if (shard.metadata.find<int64_t>("split.no") != index ||
        shard.metadata.find<int64_t>("split.tensors.count") != tensorCount)
      fail({.hint = "download the shards again"},
           "{} is not shard {} of the same model", name, index + 1);
    foundCount += std::ssize(shard.tensors);
  }
  if (foundCount != tensorCount)
    fail({.hint = "download the shards again"},
         "its shards hold {} tensors, but 'split.tensors.count' is {}",
         foundCount, tensorCount);
  return shards;
}

} // namespace

void rejectFailedDownload(std::span<const std::byte> bytes) {
  std::string_view text = asText(bytes).substr(0, 256);
  if (text.empty())
    fail({.hint = "download it again"}, "it is empty");
  if (text.starts_with("version https://git-lfs"))
    fail({.hint = "run 'git lfs pull'"},
         "it is a Git LFS pointer, not the file itself");
  for (std::string_view tag : {"<!DOCTYPE html", "<!doctype html", "<html"})
    if (text.contains(tag))
      fail({.hint = "use the download link (on Hugging Face, /resolve/ in "
                    "place of /blob/)"},
           "it is an HTML page, not the file itself");
}

GgufFile readGguf(const std::filesystem::path &path) {
  return withErrorFile(path, [&] {
    GgufFile file{std::make_shared<MappedFile>(path)};
    checkMagic(file.mapping->bytes());
    HeaderReader(file.mapping->bytes()).read(file);
    return file;
  });
}

std::vector<GgufFile> readGgufShards(const std::filesystem::path &path) {
  return withErrorFile(path, [&] { return readAllShards(readGguf(path)); });
}

} // namespace rlx
