#include "lib/Target/Metal/Metallib.h"

#include "lib/Support/Subprocess.h"
#include "runtime/Support/Error.h"

#include "llvm/ADT/STLExtras.h"

#include <filesystem>

namespace rlx::metal {

std::string compileMetallib(const std::string &xcrun,
                            const std::string &source) {
  // Apple's tools recognise a file by its suffix.
  const std::string stem = std::filesystem::temp_directory_path() / "rlxc-";
  TemporaryFile input(stem, ".metal", source), object(stem, ".air"),
      output(stem, ".metallib");
  auto run = [&](const std::vector<llvm::StringRef> &arguments) {
    if (auto errorMessage = runProgram(xcrun, arguments))
      fail({.hint =
                "install Xcode's Metal toolchain, or use --metal-format msl"},
           "{} failed to run {}: {}", xcrun, arguments[2].str(), *errorMessage);
  };
  std::vector<llvm::StringRef> compile = {"-sdk", "macosx", "metal"};
  llvm::append_range(compile, kCompilerOptions);
  llvm::append_values(compile, "-c", input.path, "-o", object.path);
  run(compile);
  run({"-sdk", "macosx", "metallib", object.path, "-o", output.path});
  std::string library = output.read();
  if (!library.starts_with("MTLB"))
    fail({.hint = "name Apple's xcrun with --xcrun, or use --metal-format msl"},
         "{} wrote no metallib", xcrun);
  return library;
}

} // namespace rlx::metal
