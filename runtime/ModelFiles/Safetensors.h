// A safetensors file is a 64-bit length, that much JSON, and the tensors'
// bytes.
#pragma once

#include "runtime/Support/MappedFile.h"
#include "runtime/Support/OutputFile.h"

#include <vector>

namespace rlx {

struct SafeTensor {
  std::string name;
  /// In lower case, as `findEncoding` takes it.
  std::string type;
  std::vector<int64_t> shape;
  /// Their count matches the shape if the type is known. Not aligned.
  std::span<const std::byte> bytes;
};

/// A tensor's type in the file's upper-case spelling.
std::string formatType(std::string type);

/// In the order of their bytes, which stay in the mapping. Throws `Error`.
std::vector<SafeTensor> readSafetensors(const MappedFile &file);
void writeSafetensors(std::span<const SafeTensor> tensors,
                      const OutputFile &file);

} // namespace rlx
