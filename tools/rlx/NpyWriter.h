#pragma once

#include "runtime/Support/OutputFile.h"

#include <fmt/format.h>

namespace rlx::tool {

/// Streams a float32 matrix to a NumPy file.
class NpyWriter {
public:
  NpyWriter(const std::string &path, size_t columnCount)
      : file(path), columnCount(columnCount) {}

  void append(std::span<const float> rows) {
    file.write(kHeaderBytes + valueCount * sizeof(float), std::as_bytes(rows));
    valueCount += rows.size();
  }

  void commit() {
    // The magic, version 1.0, and the length of the rest of the header.
    std::string header("\x93NUMPY\x01\x00\x76\x00", 10);
    header += fmt::format(
        "{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {})}}",
        valueCount / columnCount, columnCount);
    header.resize(kHeaderBytes - 1, ' ');
    file.write(0, header + '\n');
    file.commit();
  }

private:
  static constexpr size_t kHeaderBytes = 128;

  OutputFile file;
  size_t columnCount;
  size_t valueCount = 0;
};

} // namespace rlx::tool
