#include "runtime/Support/OutputFile.h"

#include "runtime/Support/Error.h"

#include <charconv>
#include <climits>
#include <fcntl.h>
#include <poll.h>
#include <random>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <utility>

namespace rlx {
namespace {

namespace fs = std::filesystem;

/// Linux's limit for one path.
constexpr int kMaxSymbolicLinkCount = 40;
constexpr size_t kCopyBufferBytes = size_t{1} << 20;

/// N if `path` is `/dev/fd/N` or `/proc/self/fd/N`, else -1.
int parseDescriptorPath(const fs::path &path) {
  std::error_code error;
  if (path.parent_path() != fs::canonical("/dev/fd", error) &&
      path.parent_path() != fs::canonical("/proc/self/fd", error))
    return -1;
  const std::string name = path.filename();
  int descriptor = -1;
  const char *end = name.data() + name.size();
  return std::from_chars(name.data(), end, descriptor).ptr == end ? descriptor
                                                                  : -1;
}

/// Follows symbolic links, dangling ones too, but not a descriptor's link to
/// the file that it has open.
fs::path resolveDestination(const fs::path &path) {
  std::error_code error;
  fs::path resolved = fs::absolute(path, error);
  for (int count = 0; !error && count < kMaxSymbolicLinkCount; ++count) {
    resolved = fs::weakly_canonical(resolved.parent_path(), error) /
               resolved.filename();
    if (error)
      break;
    if (std::error_code ignored; parseDescriptorPath(resolved) >= 0 ||
                                 !fs::is_symlink(resolved, ignored))
      return resolved;
    resolved = resolved.parent_path() / fs::read_symlink(resolved, error);
  }
  fail({.file = path, .hint = "check the path"}, "cannot write it: {}",
       error ? error.message() : "too many levels of symbolic links");
}

/// Whether the destination is written in place and not replaced.
bool isStream(const fs::path &destination) {
  std::error_code error;
  return parseDescriptorPath(destination) >= 0 ||
         fs::is_other(destination, error);
}

bool isSameRegularFile(const fs::path &left, const fs::path &right) {
  std::error_code error;
  return fs::is_regular_file(left, error) && fs::equivalent(left, right, error);
}

/// Gives `descriptor` the owner, mode and ACL of `source`, if that exists.
void copyPermissions(const fs::path &source, int descriptor) {
  struct stat status{};
  if (stat(source.c_str(), &status) != 0)
    return;
  mode_t mode = status.st_mode & ACCESSPERMS;
  // The group's permissions must not pass to a different group.
  if (fchown(descriptor, status.st_uid, status.st_gid) != 0 &&
      fchown(descriptor, static_cast<uid_t>(-1), status.st_gid) != 0)
    mode &= ~S_IRWXG;
#ifdef __linux__
  constexpr const char *kAclName = "system.posix_acl_access";
  std::vector<char> acl(XATTR_SIZE_MAX);
  const ssize_t aclSize =
      getxattr(source.c_str(), kAclName, acl.data(), acl.size());
  if (aclSize < 0)
    fremovexattr(descriptor, kAclName);
  else if (fsetxattr(descriptor, kAclName, acl.data(), aclSize, 0) != 0)
    mode &= ~S_IRWXG;
#endif
  // This fails only on a file system that has no modes.
  fchmod(descriptor, mode);
}

/// Makes a rename durable. Some file systems cannot, which loses no old data.
void syncDirectory(const fs::path &directory) {
  if (const int descriptor = open(directory.c_str(), O_RDONLY | O_CLOEXEC);
      descriptor >= 0) {
    fsync(descriptor);
    close(descriptor);
  }
}

} // namespace

OutputFile::OutputFile(fs::path outputPath)
    : path(std::move(outputPath)), destination(resolveDestination(path)) {
  std::error_code error;
  if (fs::is_directory(destination, error))
    fail({.file = path, .hint = "name a file to write"}, "it is a directory");
  try {
    if (isStream(destination)) {
      openStream(parseDescriptorPath(destination));
      createStagingFile(fs::temp_directory_path());
      return;
    }
    // A rename would replace even a write-protected file.
    if (faccessat(AT_FDCWD, destination.c_str(), W_OK, AT_EACCESS) != 0 &&
        errno != ENOENT)
      failToWrite();
    createStagingFile(destination.parent_path());
    copyPermissions(destination, stagingDescriptor);
  } catch (...) {
    release();
    throw;
  }
}

OutputFile::~OutputFile() { release(); }

void OutputFile::release() {
  for (const int descriptor : {stagingDescriptor, streamDescriptor})
    if (descriptor >= 0)
      close(descriptor);
  if (hasTemporaryPath)
    unlink(temporaryPath.c_str());
}

void OutputFile::openStream(int inheritedDescriptor) {
  // A duplicate shares the file offset, which reopening the path would reset.
  streamDescriptor =
      inheritedDescriptor >= 0
          ? fcntl(inheritedDescriptor, F_DUPFD_CLOEXEC, 0)
          : open(destination.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY);
  if (streamDescriptor < 0)
    failToWrite();
  if ((fcntl(streamDescriptor, F_GETFL) & O_ACCMODE) == O_RDONLY)
    fail({.file = path, .hint = "name a file to write"},
         "it is open for reading only");
}

void OutputFile::createStagingFile(const fs::path &directory) {
  temporaryPath =
      directory / (".rlx-" + std::to_string(std::random_device()()));
  std::error_code error;
  // An existing destination may be private, and its mode is copied afterwards.
  const mode_t mode = fs::exists(destination, error) ? 0600 : 0666;
#ifdef O_TMPFILE
  stagingDescriptor =
      open(directory.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
  if (stagingDescriptor >= 0)
    return;
#endif
  // macOS and network file systems have no unnamed files.
  stagingDescriptor =
      open(temporaryPath.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode);
  if (stagingDescriptor < 0)
    failToWrite();
  hasTemporaryPath = true;
}

void OutputFile::write(size_t offset, std::span<const std::byte> bytes) const {
  for (size_t written = 0; written < bytes.size();) {
    const ssize_t count =
        pwrite(stagingDescriptor, &bytes[written], bytes.size() - written,
               static_cast<off_t>(offset + written));
    if (count < 0)
      failToWrite();
    written += count;
  }
#ifdef __linux__
  // Starts writeback now, so that it overlaps the work before `commit`.
  if (streamDescriptor < 0 && bytes.size() >= kCopyBufferBytes)
    sync_file_range(stagingDescriptor, static_cast<off_t>(offset),
                    std::ssize(bytes), SYNC_FILE_RANGE_WRITE);
#endif
}

fs::path OutputFile::getStagingPath() const {
  return hasTemporaryPath
             ? temporaryPath
             : fs::path("/proc/self/fd") / std::to_string(stagingDescriptor);
}

void OutputFile::commit() {
  if (streamDescriptor >= 0)
    copyToStream();
  else
    replaceDestination();
}

void OutputFile::copyToStream() const {
  std::vector<std::byte> buffer(kCopyBufferBytes);
  for (off_t offset = 0;;) {
    const ssize_t readCount =
        pread(stagingDescriptor, buffer.data(), buffer.size(), offset);
    if (readCount == 0)
      return;
    const ssize_t writtenCount =
        readCount < 0 ? -1
                      : ::write(streamDescriptor, buffer.data(), readCount);
    if (writtenCount >= 0) {
      offset += writtenCount;
    } else if (errno == EAGAIN) {
      pollfd request{.fd = streamDescriptor, .events = POLLOUT};
      poll(&request, 1, -1);
    } else if (errno != EINTR) {
      failToWrite();
    }
  }
}

void OutputFile::replaceDestination() {
  // Otherwise a crash after the rename could leave an empty file.
  if (fsync(stagingDescriptor) != 0 && errno != EINVAL && errno != ENOTSUP)
    failToWrite();
  // `linkat` cannot replace a file, so the new one is named and then renamed.
  if (!hasTemporaryPath &&
      linkat(AT_FDCWD, getStagingPath().c_str(), AT_FDCWD,
             temporaryPath.c_str(), AT_SYMLINK_FOLLOW) != 0)
    failToWrite();
  hasTemporaryPath = true;
  // A network file system may report a full disk only on `close`.
  if (close(std::exchange(stagingDescriptor, -1)) != 0 ||
      rename(temporaryPath.c_str(), destination.c_str()) != 0)
    failToWrite();
  hasTemporaryPath = false;
  syncDirectory(destination.parent_path());
}

void OutputFile::failToWrite() const {
  const std::string cause = describeErrno();
  fail({.code = ErrorCode::SystemFailure,
        .file = path,
        .hint = "choose a writable path with enough free space"},
       "cannot write it: {}", cause);
}

void checkOutputPaths(const std::vector<fs::path> &outputs,
                      const std::vector<fs::path> &inputs) {
  std::vector<fs::path> earlierDestinations;
  for (const fs::path &output : outputs) {
    if (output.empty())
      continue;
    const ErrorDetails details{.file = output,
                               .hint = "name another file to write"};
    for (const fs::path &input : inputs)
      if (isSameRegularFile(output, input))
        fail(details, "it is the input {}", input);
    const fs::path destination = resolveDestination(output);
    // Streams are appended to, so any number of outputs may share one.
    for (const fs::path &earlier : earlierDestinations)
      if (!(isStream(destination) && isStream(earlier)) &&
          (destination == earlier || isSameRegularFile(destination, earlier)))
        fail(details, "it is also the output {}", earlier);
    if (!isStream(destination) && (isSameRegularFile(output, "/dev/stdout") ||
                                   isSameRegularFile(output, "/dev/stderr")))
      fail(details, "standard output or standard error is redirected to it");
    earlierDestinations.push_back(destination);
  }
}

} // namespace rlx
