#include "tools/rlxc/Provenance.h"

#include "lib/Support/Subprocess.h"
#include "lib/Target/Metal/Metallib.h"
#include "runtime/Support/Error.h"
#include "tools/rlxc/Sha256.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Support/Program.h"

#include <map>
#include <set>

namespace rlx::tool {
namespace {

/// "13.0.88", from "Cuda compilation tools, release 13.0, V13.0.88".
std::string getPtxasVersion(const std::string &ptxas) {
  const TemporaryFile log;
  llvm::sys::ExecuteAndWait(ptxas, {ptxas, "--version"}, std::nullopt,
                            {"", log.path, ""});
  const std::string text = log.read();
  llvm::StringRef version =
      llvm::StringRef(text).split(", V").second.split('\n').first;
  if (version.empty())
    fail({.file = ptxas,
          .hint = "name NVIDIA's with --ptxas, or pass --ptxas none"},
         "it does not run as ptxas");
  return version.str();
}

std::vector<std::unique_ptr<fb::PairT>>
toPairs(const std::map<std::string, std::string> &map) {
  std::vector<std::unique_ptr<fb::PairT>> pairs;
  for (const auto &[key, value] : map) {
    auto &pair = *pairs.emplace_back(std::make_unique<fb::PairT>());
    pair.key = key;
    pair.value = value;
  }
  return pairs;
}

/// The last value of a key wins.
void addAssignments(const std::vector<std::string> &assignments,
                    const std::string &prefix,
                    std::map<std::string, std::string> &map) {
  for (llvm::StringRef assignment : assignments) {
    auto [key, value] = assignment.split('=');
    map[prefix + key.str()] = value;
  }
}

} // namespace

ProvenanceRecorder::ProvenanceRecorder(
    const BakeOptions &options, const std::string &ptxas,
    std::vector<std::filesystem::path> sources) {
  std::map<std::string, std::string> tools = {{"rlxc", RLX_VERSION},
                                              {"llvm", LLVM_VERSION_STRING}};
  if (!ptxas.empty())
    tools["ptxas"] = getPtxasVersion(ptxas);
  provenance.tools = toPairs(tools);

  const std::set targets(options.targets.begin(), options.targets.end());
  std::map<std::string, std::string> recordedOptions = {
      {"target", targets.empty() ? "all" : llvm::join(targets, ",")}};
  if (!options.preTokenizer.empty())
    recordedOptions["pre_tokenizer"] = options.preTokenizer;
  if (!options.ignoredKeys.empty())
    recordedOptions["ignore_key"] = llvm::join(options.ignoredKeys, ",");
  recordedOptions["opt"] = options.profile;
  for (const auto &[pass, isEnabled] : options.passes)
    recordedOptions[pass] = isEnabled ? "on" : "off";
  addAssignments(options.dimensions, "dim.", recordedOptions);
  if (options.metalFormat == "metallib")
    recordedOptions["metallib"] = llvm::join(metal::kCompilerOptions, " ");
  if (options.stripSources)
    recordedOptions["sources"] = "stripped";
  addAssignments(options.tuning, "tune.", recordedOptions);
  provenance.options = toPairs(recordedOptions);

  std::map<std::string, std::string> meta;
  addAssignments(options.meta, "", meta);
  provenance.meta = toPairs(meta);

  for (const std::filesystem::path &path : sources)
    sourceVersions.emplace_back(path, MappedFile(path).queryVersion());
  hashing = std::async(std::launch::async, [this, paths = std::move(sources)] {
    for (const std::filesystem::path &path : paths)
      provenance.sources.push_back(computeFileSha256(path, isCancelled));
  });
}

fb::ProvenanceT ProvenanceRecorder::finish() {
  hashing.get();
  for (const auto &[path, original] : sourceVersions)
    if (const FileVersion current = MappedFile(path).queryVersion();
        current.size != original.size ||
        current.modificationTime != original.modificationTime)
      fail({.code = ErrorCode::SystemFailure,
            .file = path,
            .hint = "bake it again"},
           "it was modified during the bake");
  return std::move(provenance);
}

} // namespace rlx::tool
