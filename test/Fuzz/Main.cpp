// rlx-fuzz --target=NAME [libFuzzer's flags] [inputs or directories of them]
#include "runtime/Support/Error.h"
#include "test/Fuzz/Targets.h"

#include <fstream>
#include <iostream>
#include <map>

namespace rlx::fuzz {
namespace {

void (*target)(std::string_view);
/// A target that rejects every input tests little.
size_t acceptedCount = 0;

const std::map<std::string_view, decltype(target)> kTargets = {
    {"--target=import", importFile},
    {"--target=header", importHeader},
    {"--target=directory", importDirectory},
    {"--target=tokenizer", importTokenizer},
    {"--target=tensors", readTensors},
    {"--target=artifact", readArtifact},
    {"--target=plan", readPlan},
    {"--target=template", renderTemplate},
    {"--target=reply", parseOutput},
    {"--target=http", parseHttp},
    {"--target=schema", compileSchema},
    {"--target=regex", compileRegex},
    {"--target=ebnf", compileEbnf},
    {"--target=text", tokenizeText},
    {"--target=request", serveRequest}};

} // namespace

std::filesystem::path writeFile(const std::string &name,
                                std::string_view bytes) {
  std::filesystem::remove(name);
  std::ofstream(name, std::ios::binary) << bytes;
  return name;
}

extern "C" int LLVMFuzzerInitialize(int *, char ***argv) {
  target = kTargets.at((*argv)[1]);
  std::atexit([] { std::cerr << "accepted " << acceptedCount << "\n"; });
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  try {
    target({data, size});
    ++acceptedCount;
  } catch (const Error &) { // NOLINT(bugprone-empty-catch)
  }
  return 0;
}

} // namespace rlx::fuzz
