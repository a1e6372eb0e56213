// Running other programs, and the files that they read and write.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

#include <string>

namespace rlx {

/// A file that only its owner may read, and that is deleted with this object.
/// The constructors throw `Error`.
class TemporaryFile {
public:
  /// An anonymous file in memory, which not even SIGKILL leaves behind.
  explicit TemporaryFile(llvm::StringRef contents = "");
  /// A named file: `prefix`, six random characters and `suffix`.
  TemporaryFile(const std::string &prefix, const std::string &suffix,
                llvm::StringRef contents = "");
  TemporaryFile(const TemporaryFile &) = delete;
  ~TemporaryFile();

  std::string read() const;

  std::string path;

private:
  void writeContents(llvm::StringRef contents) const;

  int descriptor;
  bool isNamed = false;
};

/// Returns nothing on success, and otherwise the cause and the program's
/// output.
std::optional<std::string>
runProgram(llvm::StringRef program, llvm::ArrayRef<llvm::StringRef> arguments);

} // namespace rlx
