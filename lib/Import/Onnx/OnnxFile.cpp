// The numbers of the fields are those of onnx.proto.
#include "lib/Import/Onnx/OnnxFile.h"

#include "lib/Import/Checkpoint/ModelDirectory.h"
#include "lib/Weights/Values.h"
#include "runtime/Support/Error.h"
#include "runtime/Support/MappedFile.h"

#include <array>
#include <charconv>
#include <protozero/pbf_reader.hpp>

namespace rlx::onnx {
namespace {

namespace fs = std::filesystem;
using protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

/// An entry of two bytes in the file can take hundreds of bytes of memory.
constexpr size_t kMaxEntryCount = size_t{1} << 20;

constexpr std::array kTypes = {
    "undefined", "f32", "u8",        "i8",         "u16", "i16",
    "i32",       "i64", "string",    "bool",       "f16", "f64",
    "u32",       "u64", "complex64", "complex128", "bf16"};

// As in protobuf, a field with another wire type is skipped.
constexpr uint32_t getVarintTag(uint32_t field) {
  return protozero::tag_and_type(field, Wire::varint);
}
constexpr uint32_t getFixed32Tag(uint32_t field) {
  return protozero::tag_and_type(field, Wire::fixed32);
}
constexpr uint32_t getBytesTag(uint32_t field) {
  return protozero::tag_and_type(field, Wire::length_delimited);
}

/// These read a repeated field, packed or not, if it is the current one.
bool readRepeatedIntegers(pbf_reader &in, uint32_t field,
                          std::vector<int64_t> &out,
                          size_t maxCount = SIZE_MAX) {
  auto add = [&](int64_t value) {
    if (out.size() == maxCount)
      fail({.hint = "export the model again"},
           "a shape or an attribute has more than {} integers", maxCount);
    out.push_back(value);
  };
  if (in.tag_and_type() == getVarintTag(field))
    add(in.get_int64());
  else if (in.tag_and_type() == getBytesTag(field))
    for (int64_t value : in.get_packed_int64())
      add(value);
  else
    return false;
  return true;
}

bool readRepeatedFloats(pbf_reader &in, uint32_t field,
                        std::vector<float> &out) {
  if (in.tag_and_type() == getFixed32Tag(field))
    out.push_back(in.get_float());
  else if (in.tag_and_type() == getBytesTag(field))
    for (float value : in.get_packed_float())
      out.push_back(value);
  else
    return false;
  return true;
}

/// The last occurrence of a field applies. Empty if there is none.
protozero::data_view getField(pbf_reader in, uint32_t field) {
  protozero::data_view last("");
  while (in.next(field, Wire::length_delimited))
    last = in.get_view();
  return last;
}

std::optional<int64_t> findIntegerField(pbf_reader in, uint32_t field) {
  std::optional<int64_t> last;
  while (in.next(field, Wire::varint))
    last = in.get_int64();
  return last;
}

std::string getStringField(const pbf_reader &in, uint32_t field) {
  return getField(in, field).to_string();
}

bool isDefaultDomain(const std::string &domain) {
  return domain.empty() || domain == "ai.onnx";
}

class Reader {
public:
  explicit Reader(const fs::path &path) : file(map(path)) {}

  Model read() {
    pbf_reader in(reinterpret_cast<const char *>(file->bytes().data()),
                  file->bytes().size());
    for (const pbf_reader &set : getRepeatedField(in, 8))
      if (isDefaultDomain(getStringField(set, 1)))
        model.opset = findIntegerField(set, 2).value_or(0);
    // Protobuf merges a message's parts, so a tool may append to a graph.
    for (const pbf_reader &part : getRepeatedField(in, 7))
      readGraph(part);
    return std::move(model);
  }

private:
  void readGraph(const pbf_reader &graph) {
    if (!getRepeatedField(graph, 15).empty())
      fail({.hint = "export them as dense ones"},
           "sparse initialisers are not supported");
    if (std::string name = getStringField(graph, 2); !name.empty())
      model.name = std::move(name);
    for (const pbf_reader &node : getRepeatedField(graph, 1))
      model.nodes.push_back(readNode(node));
    for (const pbf_reader &tensor : getRepeatedField(graph, 5))
      model.initialisers.push_back(readTensor(tensor));
    for (const pbf_reader &input : getRepeatedField(graph, 11))
      model.inputs.push_back(readInput(input));
    for (const pbf_reader &output : getRepeatedField(graph, 12))
      model.outputs.push_back(getStringField(output, 1));
  }

  /// Each message of a repeated field.
  std::vector<pbf_reader> getRepeatedField(pbf_reader in, uint32_t field) {
    std::vector<pbf_reader> all;
    while (in.next(field, Wire::length_delimited)) {
      if (++entryCount > kMaxEntryCount)
        fail({.hint = "export a smaller model"},
             "it has more than {} nodes, operands, attributes and tensors",
             kMaxEntryCount);
      all.push_back(in.get_message());
    }
    return all;
  }

  Input readInput(const pbf_reader &in) {
    pbf_reader tensor(getField(pbf_reader(getField(in, 2)), 1));
    Input input{getStringField(in, 1), findIntegerField(tensor, 1).value_or(0)};
    for (const pbf_reader &shape : getRepeatedField(tensor, 2)) {
      input.shape.emplace();
      for (const pbf_reader &dimension : getRepeatedField(shape, 1))
        if (auto size = findIntegerField(dimension, 1); size >= 0)
          input.shape->emplace_back(*size);
        else
          input.shape->emplace_back(getStringField(dimension, 2));
    }
    return input;
  }

  std::shared_ptr<const MappedFile> map(const fs::path &path) {
    auto &mapped = mappings[path];
    if (!mapped) {
      mapped = std::make_shared<const MappedFile>(path);
      model.files.push_back(path);
    }
    return mapped;
  }

  void readExternal(const pbf_reader &in, Tensor &tensor) {
    std::map<std::string, std::string> keys;
    for (const pbf_reader &entry : getRepeatedField(in, 13))
      keys[getStringField(entry, 1)] = getStringField(entry, 2);
    const fs::path location = fs::path(keys["location"]).lexically_normal();
    if (location.empty() || location.is_absolute() || *location.begin() == "..")
      fail({.hint = "move it there and export again"},
           "the data of '{}' is at '{}', outside the model's directory",
           tensor.name, keys["location"]);
    const fs::path path = file->path().parent_path() / location;
    if (!mappings.contains(path))
      requireInModelDirectory(path, file->path());
    auto data = map(path);
    std::span<const std::byte> remaining = data->bytes();
    auto readSize = [&](const std::string &key, size_t size) {
      const std::string &text = keys[key];
      const char *end = text.data() + text.size();
      if (std::from_chars(text.data(), end, size).ptr != end ||
          size > remaining.size())
        fail({.hint = "download it again"}, "the data of '{}' is not within {}",
             tensor.name, data->path().string());
      return size;
    };
    remaining = remaining.subspan(readSize("offset", 0));
    tensor.data.bytes = remaining.first(readSize("length", remaining.size()));
    tensor.data.owner = data;
  }

  Tensor readTensor(const pbf_reader &message) {
    Tensor tensor{getStringField(message, 8),
                  findIntegerField(message, 2).value_or(0)};
    WeightData &data = tensor.data;
    std::vector<int64_t> integers;
    std::vector<float> floats;
    for (pbf_reader in = message; in.next();)
      if (!readRepeatedIntegers(in, 1, data.shape, kMaxEntryCount) &&
          !readRepeatedFloats(in, 4, floats) &&
          !readRepeatedIntegers(in, 5, integers) &&
          !readRepeatedIntegers(in, 7, integers) &&
          !readRepeatedIntegers(in, 11, integers))
        in.skip();
    data.encoding = findType(tensor.type);
    if (!data.encoding)
      return tensor;
    if (data.encoding->element == Element::F32 ? !integers.empty()
                                               : !floats.empty())
      fail({.hint = "export the model again"},
           "the values of '{}' are not of its type, {}", tensor.name,
           getTypeName(tensor.type));
    if (findIntegerField(message, 14) == 1) {
      readExternal(message, tensor);
    } else if (!floats.empty()) {
      data = createOwnedWeight(*data.encoding, data.shape,
                               std::as_bytes(std::span(floats)));
    } else if (!integers.empty()) {
      const size_t size = data.encoding->getRowBytes(1);
      std::vector<std::byte> bytes(integers.size() * size);
      for (size_t index = 0; index < integers.size(); ++index)
        std::memcpy(&bytes[index * size], &integers[index], size);
      data = createOwnedWeight(*data.encoding, data.shape, bytes);
    } else {
      protozero::data_view raw = getField(message, 9);
      data.bytes = std::as_bytes(std::span(raw.data(), raw.size()));
      data.owner = file;
    }
    return tensor;
  }

  Attribute readAttribute(const pbf_reader &message) {
    Attribute attribute{.text = getStringField(message, 4)};
    for (const pbf_reader &tensor : getRepeatedField(message, 5))
      attribute.tensor = readTensor(tensor);
    for (pbf_reader in = message; in.next();)
      if (!readRepeatedFloats(in, 2, attribute.floats) &&
          !readRepeatedFloats(in, 7, attribute.floats) &&
          !readRepeatedIntegers(in, 3, attribute.integers, kMaxEntryCount) &&
          !readRepeatedIntegers(in, 8, attribute.integers, kMaxEntryCount))
        in.skip();
    return attribute;
  }

  Node readNode(const pbf_reader &in) {
    const std::string domain = getStringField(in, 7);
    Node node{getStringField(in, 3),
              (isDefaultDomain(domain) ? "" : domain + ".") +
                  getStringField(in, 4)};
    for (const pbf_reader &name : getRepeatedField(in, 1))
      node.inputs.push_back(name.data().to_string());
    for (const pbf_reader &name : getRepeatedField(in, 2))
      node.outputs.push_back(name.data().to_string());
    for (const pbf_reader &attribute : getRepeatedField(in, 5))
      node.attributes[getStringField(attribute, 1)] = readAttribute(attribute);
    return node;
  }

  Model model;
  size_t entryCount = 0;
  std::map<fs::path, std::shared_ptr<const MappedFile>> mappings;
  std::shared_ptr<const MappedFile> file;
};

} // namespace

std::string getTypeName(int64_t number) {
  return static_cast<size_t>(number) < kTypes.size()
             ? kTypes[number]
             : "number " + std::to_string(number);
}

const Encoding *findType(int64_t number) {
  return findEncoding(getTypeName(number));
}

Model readModel(const fs::path &path) {
  try {
    return Reader(path).read();
  } catch (const protozero::exception &error) {
    fail({.hint = "download it again"},
         "it is a truncated or corrupt ONNX file ({})", error.what());
  }
}

} // namespace rlx::onnx
