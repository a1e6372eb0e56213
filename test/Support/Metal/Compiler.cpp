#include "test/Support/Metal/Compiler.h"

#include "runtime/Support/Error.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <filesystem>
#include <fstream>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

namespace rlx::emulator {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxSlotCount = 31;

/// clang ignores Metal's attributes, so this checks them. Returns the argument
/// that the kernel's entry point passes for the parameter.
std::string bindParameter(Kernel &kernel, const std::string &text) {
  std::string slot = std::to_string(kernel.isScalar.size());
  if (text.contains("[[buffer(" + slot + ")]]") &&
      kernel.isScalar.size() < kMaxSlotCount) {
    kernel.isScalar.push_back(text.contains("constant "));
    return (text.contains("constant ") ? "*(constant uint *)"
                                       : "(device uchar *)") +
           ("slots[" + slot + "]");
  }
  if (text.contains("[[threadgroup(0)]]")) {
    kernel.hasThreadgroupMemory = true;
    return "memory";
  }
  if (text.contains("uint3 ") &&
      text.contains("[[threadgroup_position_in_grid]]"))
    return "uint3{ids[0], ids[1], ids[2]}";
  if (text.contains("uint3 ") &&
      text.contains("[[thread_position_in_threadgroup]]"))
    return "uint3{ids[3], 0, 0}";
  fail("kernel {} has an invalid parameter:{}", kernel.name, text);
}

/// Finds the kernels, and returns the source of an `Entry` for each.
std::string generateEntryPoints(const std::string &source,
                                std::map<std::string, Kernel> &kernels) {
  const std::string kernelPrefix = "kernel void ";
  std::string entries;
  for (size_t offset = source.find(kernelPrefix); offset != std::string::npos;
       offset = source.find(kernelPrefix, offset + 1)) {
    size_t first = offset + kernelPrefix.size(), open = source.find('(', first);
    std::string name = source.substr(first, open - first), arguments;
    Kernel &kernel = kernels[name] = {name};
    std::istringstream parameters(
        source.substr(open + 1, source.find('{', open) - open - 1));
    for (std::string text; std::getline(parameters, text, ',');)
      arguments +=
          (arguments.empty() ? "" : ", ") + bindParameter(kernel, text);
    entries += "extern \"C\" void enter_" + name +
               "(thread ulong *slots, threadgroup uchar *memory, thread uint "
               "*ids) { " +
               name + "(" + arguments + "); }\n";
  }
  return entries;
}

/// Works in `directory`, so that messages have short names.
void runClang(const fs::path &directory) {
  std::vector<const char *> arguments = {
      RLX_CLANG, "-x", "clcpp", "-cl-std=clc++2021", "-cl-no-stdinc", "-Xclang",
      "-cl-ext=-all,+cl_khr_fp16", "-I", RLX_SHADING, "-Werror",
      "-Wno-unknown-attributes", "-ferror-limit=1", "-fno-caret-diagnostics",
      "-march=x86-64-v3", "-gline-tables-only",
      // Without it, GCC's sanitiser finds no line for a fault.
      "-fdebug-info-for-profiling", "-fsanitize=address,alignment",
      "-fno-sanitize-recover=all", "-fno-sanitize-address-use-after-scope",
      "-fsanitize-address-outline-instrumentation", "-mllvm", "-asan-stack=0",
      "-mllvm", "-asan-globals=0", "-O0", "-fPIC", "-shared", "-nostdlib",
      "-fuse-ld=lld", "-o", "kernels.so", "entries.metal", nullptr};

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addchdir_np(&actions, directory.c_str());
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "log",
                                   O_WRONLY | O_CREAT, 0600);
  pid_t child = 0;
  int status = posix_spawn(&child, RLX_CLANG, &actions, nullptr,
                           const_cast<char **>(arguments.data()), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (status != 0)
    fail("{}", "cannot run " RLX_CLANG);
  if (waitpid(child, &status, 0) == child && status == 0)
    return;
  std::ifstream log(directory / "log");
  std::string line;
  while (std::getline(log, line) && !line.contains("error"))
    ;
  fail("{}", line);
}

struct TemporaryDirectory {
  explicit TemporaryDirectory(const fs::path &parent) {
    std::string pattern = parent / "rlx-msl-XXXXXX";
    if (!mkdtemp(pattern.data()))
      fail("{}: {}", pattern, describeErrno());
    path = pattern;
  }
  TemporaryDirectory(const TemporaryDirectory &) = delete;
  TemporaryDirectory &operator=(const TemporaryDirectory &) = delete;
  ~TemporaryDirectory() { fs::remove_all(path); }
  fs::path path;
};

} // namespace

std::map<std::string, Kernel> compileKernels(const std::string &source) {
  std::map<std::string, Kernel> kernels;
  const std::string entries = generateEntryPoints(source, kernels);
  const char *cache = std::getenv("RLX_EMULATOR_CACHE");
  TemporaryDirectory workDirectory(cache ? cache : fs::temp_directory_path());
  fs::path library = (cache ? cache : workDirectory.path) /
                     (std::to_string(std::hash<std::string>()(source)) + ".so");
  if (!fs::exists(library)) {
    std::ofstream(workDirectory.path / "kernels.metal") << source;
    std::ofstream(workDirectory.path / "entries.metal")
        << "#include \"kernels.metal\"\n"
        << entries;
    runClang(workDirectory.path);
    fs::rename(workDirectory.path / "kernels.so", library);
  }
  void *handle = dlopen(library.c_str(), RTLD_NOW);
  if (!handle)
    fail("{}", dlerror());
  for (auto &[name, kernel] : kernels)
    kernel.entry =
        reinterpret_cast<Entry>(dlsym(handle, ("enter_" + name).c_str()));
  return kernels;
}

} // namespace rlx::emulator
