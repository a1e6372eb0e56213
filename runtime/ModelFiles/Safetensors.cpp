#include "runtime/ModelFiles/Safetensors.h"

#include "runtime/Format/Signature.h"
#include "runtime/ModelFiles/GgufFile.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstring>

namespace rlx {
namespace {

using Integers = std::vector<int64_t>;

constexpr uint64_t kMaxHeaderBytes = 100'000'000;

std::string convertCase(std::string text, int (*convert)(int)) {
  for (char &letter : text)
    letter = convert(static_cast<unsigned char>(letter));
  return text;
}

/// Removes the header from the front of `bytes`.
Metadata consumeHeader(std::span<const std::byte> &bytes) {
  uint64_t size = UINT64_MAX;
  if (bytes.size() >= sizeof(size))
    std::memcpy(&size, bytes.data(), sizeof(size));
  if (size > kMaxHeaderBytes) {
    rejectFailedDownload(bytes);
    fail({.hint = "download it again"}, "it is not a safetensors file");
  }
  if (sizeof(size) + size > bytes.size())
    fail({.hint = "download it again"},
         "it is truncated: its header alone needs {} bytes, but it has {}",
         sizeof(size) + size, bytes.size());
  Metadata header = parseJsonObject(bytes.subspan(sizeof(size), size));
  bytes = bytes.subspan(sizeof(size) + size);
  return header;
}

struct Entry {
  SafeTensor tensor;
  Integers offsets;
};

std::vector<Entry> readEntries(const Metadata &header) {
  std::vector<Entry> entries;
  for (const std::string &name : header.keys()) {
    if (name == "__metadata__")
      continue;
    auto fields = header.get<Metadata>(name);
    Entry entry{{name,
                 convertCase(fields.get<std::string>("dtype"), std::tolower),
                 fields.get<Integers>("shape")},
                fields.get<Integers>("data_offsets")};
    if (entry.offsets.size() != 2 || entry.offsets[0] > entry.offsets[1])
      fail({.hint = "download it again"}, "tensor '{}' has bad 'data_offsets'",
           name);
    entries.push_back(std::move(entry));
  }
  std::ranges::sort(entries, {}, &Entry::offsets);
  return entries;
}

void checkSize(const SafeTensor &tensor) {
  if (!getTensorByteSize(tensor.type, {}))
    return;
  std::optional<size_t> size = getTensorByteSize(tensor.type, tensor.shape);
  if (!size)
    fail({.hint = "download it again"}, "tensor '{}' has an invalid shape: {}",
         tensor.name, describeTensor(tensor.type, tensor.shape));
  if (*size != tensor.bytes.size())
    fail({.hint = "download it again"},
         "tensor '{}' takes {} bytes, but the file gives it {}", tensor.name,
         *size, tensor.bytes.size());
}

} // namespace

std::string formatType(std::string type) {
  return convertCase(std::move(type), std::toupper);
}

std::vector<SafeTensor> readSafetensors(const MappedFile &file) {
  return withErrorFile(file.path(), [&] {
    std::span<const std::byte> data = file.bytes();
    std::vector<Entry> entries = readEntries(consumeHeader(data));
    if (!entries.empty() && entries.back().offsets[1] > std::ssize(data))
      fail({.hint = "download it again"},
           "it is truncated: it should have {} bytes, but has {}",
           file.bytes().size() - data.size() + entries.back().offsets[1],
           file.bytes().size());
    std::vector<SafeTensor> tensors;
    int64_t end = 0;
    for (auto &[tensor, offsets] : entries) {
      if (offsets[0] != end || offsets[1] > std::ssize(data))
        fail({.hint = "download it again"},
             "tensor '{}' overlaps another or follows a gap", tensor.name);
      end = offsets[1];
      tensor.bytes = data.first(end).subspan(offsets[0]);
      checkSize(tensor);
      tensors.push_back(std::move(tensor));
    }
    if (end != std::ssize(data))
      fail({.hint = "download it again"},
           "it has {} bytes after its last tensor", std::ssize(data) - end);
    return tensors;
  });
}

void writeSafetensors(std::span<const SafeTensor> tensors,
                      const OutputFile &file) {
  nlohmann::json header = nlohmann::json::object();
  size_t end = 0;
  for (const SafeTensor &tensor : tensors) {
    header[tensor.name] = {{"dtype", formatType(tensor.type)},
                           {"shape", tensor.shape},
                           {"data_offsets", {end, end + tensor.bytes.size()}}};
    end += tensor.bytes.size();
  }
  std::string text =
      header.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  const uint64_t size = (text.size() + 7) / 8 * 8;
  text.resize(size, ' ');
  file.write(0, std::as_bytes(std::span(&size, 1)));
  file.write(sizeof size, text);
  end = sizeof size + size;
  for (const SafeTensor &tensor : tensors) {
    file.write(end, tensor.bytes);
    end += tensor.bytes.size();
  }
}

} // namespace rlx
