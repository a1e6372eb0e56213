#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

namespace rlx {

/// The part of a file's status that any write or truncation changes.
struct FileVersion {
  bool operator==(const FileVersion &) const = default;

  int64_t size = 0;
  /// In nanoseconds. The change time also advances on `chmod` and `rename`.
  int64_t modificationTime = 0;
  int64_t changeTime = 0;
};

/// A regular file, mapped read-only at a page boundary.
class MappedFile {
public:
  /// Throws an `Error` that names the file.
  explicit MappedFile(std::filesystem::path path);
  MappedFile(const MappedFile &) = delete;
  MappedFile &operator=(const MappedFile &) = delete;
  ~MappedFile();

  const std::filesystem::path &path() const { return filePath; }
  std::span<const std::byte> bytes() const { return mapping; }
  /// Copies with `pread`, which costs less than page faults for a single use.
  void read(size_t offset, std::span<std::byte> output) const;
  /// The current version of the open file, even if its path now names another.
  FileVersion queryVersion() const;

private:
  std::filesystem::path filePath;
  int descriptor;
  std::span<std::byte> mapping;
};

} // namespace rlx
