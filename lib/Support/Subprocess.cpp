#include "lib/Support/Subprocess.h"

#include "runtime/Support/Error.h"

#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/Signals.h"

#include <fcntl.h>
#include <filesystem>
#include <sys/mman.h>
#include <unistd.h>

using namespace llvm;

namespace rlx {

TemporaryFile::TemporaryFile(StringRef contents)
    : descriptor(memfd_create("rlxc", MFD_CLOEXEC)) {
  path =
      std::filesystem::canonical("/proc/self/fd") / std::to_string(descriptor);
  writeContents(contents);
}

TemporaryFile::TemporaryFile(const std::string &prefix,
                             const std::string &suffix, StringRef contents)
    : path(prefix + "XXXXXX" + suffix),
      descriptor(mkostemps(path.data(), suffix.size(), O_CLOEXEC)),
      isNamed(true) {
  writeContents(contents);
  sys::RemoveFileOnSignal(path);
}

TemporaryFile::~TemporaryFile() {
  close(descriptor);
  if (isNamed)
    unlink(path.c_str());
}

void TemporaryFile::writeContents(StringRef contents) const {
  const std::error_code error =
      descriptor < 0 ? errnoAsErrorCode()
                     : sys::writeFileWithEncoding(path, contents);
  if (!error)
    return;
  if (descriptor >= 0 && isNamed)
    unlink(path.c_str());
  fail({.code = ErrorCode::SystemFailure, .file = path},
       "cannot write a temporary file there: {}", error.message());
}

std::string TemporaryFile::read() const {
  auto buffer = MemoryBuffer::getFile(path);
  return buffer ? (*buffer)->getBuffer().str() : "";
}

std::optional<std::string> runProgram(StringRef program,
                                      ArrayRef<StringRef> arguments) {
  TemporaryFile log;
  SmallVector<StringRef> commandLine{program};
  append_range(commandLine, arguments);
  std::string errorMessage;
  if (!sys::ExecuteAndWait(program, commandLine, std::nullopt,
                           {StringRef(), log.path, log.path}, 0, 0,
                           &errorMessage))
    return std::nullopt;
  return StringRef(errorMessage + log.read()).trim().str();
}

} // namespace rlx
