#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>
#include <vector>

namespace rlx {

/// An output that appears atomically. Writes go to an unnamed staging file, so
/// a killed process leaves the previous file intact and no temporary file.
///
/// `commit` renames the staging file over a regular file, whose permissions it
/// keeps, or copies it to a pipe, a device or an inherited descriptor such as
/// `/dev/stdout`. Symbolic links are followed.
class OutputFile {
public:
  explicit OutputFile(std::filesystem::path path);
  OutputFile(const OutputFile &) = delete;
  OutputFile &operator=(const OutputFile &) = delete;
  ~OutputFile();

  /// Thread-safe. Gaps read as zero.
  void write(size_t offset, std::span<const std::byte> bytes) const;
  void write(size_t offset, std::string_view text) const {
    write(offset, std::as_bytes(std::span(text)));
  }
  /// A path that opens the staging file, until `commit`.
  std::filesystem::path getStagingPath() const;
  void commit();

private:
  void openStream(int inheritedDescriptor);
  void createStagingFile(const std::filesystem::path &directory);
  void copyToStream() const;
  void replaceDestination();
  void release();
  [[noreturn]] void failToWrite() const;

  std::filesystem::path path;
  /// `path` with its symbolic links resolved.
  std::filesystem::path destination;
  std::filesystem::path temporaryPath;
  bool hasTemporaryPath = false;
  int stagingDescriptor = -1;
  /// -1 if the destination is a regular file.
  int streamDescriptor = -1;
};

/// Throws if one of a command's `outputs` is the same file as an input, as
/// another output, or as redirected standard output or standard error. Empty
/// paths are ignored.
void checkOutputPaths(const std::vector<std::filesystem::path> &outputs,
                      const std::vector<std::filesystem::path> &inputs);

} // namespace rlx
