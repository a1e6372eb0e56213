#include "runtime/Support/MappedFile.h"

#include "runtime/Support/Error.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace rlx {
namespace {

std::span<std::byte> mapDescriptor(const std::string &name, int descriptor) {
  struct stat status{};
  if (descriptor < 0 || fstat(descriptor, &status) != 0)
    fail({.file = name, .hint = "check the path"}, "cannot open it: {}",
         describeErrno());
  if (!S_ISREG(status.st_mode))
    fail({.file = name, .hint = "name a regular file"}, "it is a {}",
         S_ISDIR(status.st_mode) ? "directory" : "stream");
  auto size = static_cast<size_t>(status.st_size);
  if (size == 0)
    return {};
  void *start = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
  if (start == MAP_FAILED)
    fail({.code = ErrorCode::ResourceExhausted, .file = name},
         "cannot map its {} bytes: {}", size, describeErrno());
  return {static_cast<std::byte *>(start), size};
}

} // namespace

MappedFile::MappedFile(std::filesystem::path path)
    : filePath(std::move(path)),
      // Opening a named pipe would otherwise wait for a writer.
      descriptor(open(filePath.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  try {
    mapping = mapDescriptor(filePath, descriptor);
  } catch (...) {
    close(descriptor);
    throw;
  }
}

MappedFile::~MappedFile() {
  if (!mapping.empty())
    munmap(mapping.data(), mapping.size());
  close(descriptor);
}

void MappedFile::read(size_t offset, std::span<std::byte> output) const {
  while (!output.empty()) {
    ssize_t count = pread(descriptor, output.data(), output.size(),
                          static_cast<off_t>(offset));
    if (count <= 0)
      fail({.code = ErrorCode::SystemFailure, .file = filePath},
           "cannot read it: {}",
           count == 0 ? "it was truncated while in use" : describeErrno());
    offset += count;
    output = output.subspan(count);
  }
}

FileVersion MappedFile::queryVersion() const {
  struct stat status{};
  if (fstat(descriptor, &status) != 0)
    fail({.code = ErrorCode::SystemFailure, .file = filePath},
         "cannot read its status: {}", describeErrno());
  auto toNanoseconds = [](const timespec &time) {
    return time.tv_sec * int64_t{1'000'000'000} + time.tv_nsec;
  };
#ifdef __APPLE__
  return {status.st_size, toNanoseconds(status.st_mtimespec),
          toNanoseconds(status.st_ctimespec)};
#else
  return {status.st_size, toNanoseconds(status.st_mtim),
          toNanoseconds(status.st_ctim)};
#endif
}

} // namespace rlx
