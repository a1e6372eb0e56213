#include "tools/rlxc/Bake.h"

#include "lib/Artifact/ArtifactWriter.h"
#include "lib/Import/Import.h"
#include "runtime/Chat/Conversation.h"
#include "runtime/Core/Device.h"
#include "runtime/Inspect/Report.h"
#include "runtime/Support/Host.h"
#include "tools/rlx/Console.h"
#include "tools/rlxc/Hub.h"
#include "tools/rlxc/Passes.h"
#include "tools/rlxc/Provenance.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/Signals.h"

#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

namespace rlx::tool {
namespace {

namespace fs = std::filesystem;

bool hasTarget(const BakeOptions &options, std::string_view backend) {
  return options.targets.empty() ||
         std::ranges::any_of(options.targets, [&](std::string_view name) {
           return name.starts_with(backend);
         });
}

/// Empty if no ptxas is needed or installed.
std::string findPtxas(const BakeOptions &options) {
  if (options.ptxas == "none" || !hasTarget(options, "cuda"))
    return {};
  if (options.ptxas)
    return *options.ptxas;
  fs::path self = llvm::sys::fs::getMainExecutable(
      "rlxc", reinterpret_cast<void *>(&findPtxas));
  fs::path bundledPtxas =
      self.parent_path().parent_path() / "libexec/rlxc/ptxas";
  return fs::exists(bundledPtxas) ? bundledPtxas : "";
}

/// Empty unless a metallib is requested.
std::string findXcrun(const BakeOptions &options) {
  if (options.metalFormat != "metallib") {
    if (!options.xcrun.empty())
      fail({.hint = "add --metal-format metallib"},
           "--xcrun is for a metallib");
    return {};
  }
  if (!hasTarget(options, "metal"))
    fail({.hint = "add metal to --target"}, "--metal-format is for Metal");
  const std::string name = options.xcrun.empty() ? "xcrun" : options.xcrun;
  auto path = llvm::sys::findProgramByName(name);
  if (!path || !llvm::sys::fs::can_execute(*path))
    fail({.hint = "name one with --xcrun, or use --metal-format msl"},
         "{}: there is no such program, and a metallib needs Apple's compiler",
         name);
  return *path;
}

/// Removes the payloads that the runtime does not load.
void stripSources(CompiledTarget &target) {
  const bool hasMetallib = target.payloads.front().format == "metallib";
  std::erase_if(target.payloads, [&](const Payload &payload) {
    return payload.format == "mlir" || (hasMetallib && payload.format == "msl");
  });
}

void logResult(const Artifact &artifact, const std::string &path,
               double seconds) {
  std::vector<std::string> targets;
  bool isCubinMissing = false;
  for (const auto &target : artifact.getManifest().targets) {
    targets.push_back(getTargetName(*target));
    isCubinMissing |= artifact.findSection(*target, "ptx") &&
                      !artifact.findSection(*target, "cubin");
  }
  logInfo(fmt::format("baked {} ({}) for {} in {:.1f} s", path,
                      describeBytes(artifact.size()), fmt::join(targets, ", "),
                      seconds));
  if (isCubinMissing)
    logWarning("the artifact holds PTX only, which the driver compiles at "
               "start; --ptxas PATH adds cubins");
}

fb::ModelT describeModel(const ImportedModel &imported) {
  fb::ModelT model;
  model.name = imported.name;
  model.architecture = imported.architecture;
  model.vocabulary = imported.vocabularySize;
  model.fixed_context = imported.hasFixedContext;
  model.trained_context = std::min<int64_t>(imported.trainedContext, INT32_MAX);
  model.sampling = std::make_unique<fb::RecommendationT>();
  model.sampling->temperature = imported.sampling.temperature;
  model.sampling->top_k = imported.sampling.topK;
  model.sampling->top_p = imported.sampling.topP;
  model.sampling->min_p = imported.sampling.minP;
  model.long_rope_threshold = imported.longRopeThreshold;
  model.sampling->repetition_penalty = imported.sampling.repetitionPenalty;
  for (auto [from, to] : {std::pair(&imported.inputs, &model.inputs),
                          std::pair(&imported.params, &model.params),
                          std::pair(&imported.outputs, &model.outputs)})
    for (const fb::TensorT &tensor : *from)
      to->push_back(std::make_unique<fb::TensorT>(tensor));
  return model;
}

/// The model still runs on raw text, so a template's failure is only a warning.
void checkChatTemplate(const ImportedModel &imported,
                       const std::string &input) {
  if (imported.tokenizer.empty())
    return;
  const Tokenizer tokenizer(imported.tokenizer);
  auto render = [&](const char *content) {
    const Json message{{"role", "user"}, {"content", content}};
    return encodeConversation(
        tokenizer, Json{{"messages", Json::array({message})}}.dump());
  };
  try {
    if (!tokenizer.getChatTemplate().empty() && render("a") == render("b a b"))
      fail({.hint = "give a raw prompt"},
           "its chat template leaves out the user's message");
  } catch (const Error &error) {
    logWarning(input + ": in a trial with one message, " + error.what());
  }
}

ImportOptions getImportOptions(const BakeOptions &options) {
  ImportOptions result{options.preTokenizer, options.weights};
  result.ignoredKeys = options.ignoredKeys;
  for (llvm::StringRef assignment : options.dimensions) {
    auto [symbol, text] = assignment.rsplit('=');
    int32_t size = 0;
    if (text.getAsInteger(10, size) || size < 0)
      fail("--dim {}: the size must be a whole number", assignment.str());
    result.dimensions[symbol.str()] = size;
  }
  return result;
}

Policy loadRoutingPolicy(const BakeOptions &options) {
  PolicySources sources{.file = options.policy, .flags = options.routes};
  for (char **entry = environ; *entry; ++entry)
    sources.environment.emplace_back(*entry);
  ResolvedPolicy resolved = resolvePolicy(sources);
  for (const std::string &difference : resolved.differences)
    logInfo("routing: " + difference);
  return resolved.policy;
}

/// Every input stays open, and some models have a file for each tensor.
void raiseOpenFileLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

/// Neither LLVM nor a tree of JSON can unwind without memory, and both abort.
void installOutOfMemoryHandler() {
  static constexpr auto end = [] {
    std::fputs("error: out of memory; allow more, or use a smaller model\n",
               stderr);
    llvm::sys::RunInterruptHandlers();
    std::_Exit(1);
  };
  std::set_new_handler(end);
  llvm::install_bad_alloc_error_handler(
      [](void *, const char *, bool) { end(); });
}

auto makeProgressCallback(ProgressBar &bar) {
  return [&bar](size_t done, size_t total) { bar.update(done, total); };
}

/// Checks and opens the outputs before the work, so that a bad path costs no
/// time.
class Outputs {
public:
  Outputs(const BakeOptions &options, std::vector<fs::path> inputPaths)
      : inputPaths(std::move(inputPaths)),
        outputPaths{options.output, options.report, options.reproducer},
        dumpDirectory(options.dumpDirectory) {
    checkOutputPaths(outputPaths, this->inputPaths);
    artifact = std::make_unique<OutputFile>(options.output);
    if (!options.report.empty())
      report.emplace(options.report);
    if (!options.reproducer.empty())
      reproducer.emplace(options.reproducer);
    if (!dumpDirectory.empty())
      fs::create_directories(dumpDirectory);
  }

  /// Null without --dump-phases-to.
  decltype(CompileOptions::dump) getDumpCallback() const {
    if (dumpDirectory.empty())
      return nullptr;
    return [this](const std::string &name, const std::string &text) {
      std::vector<fs::path> paths = outputPaths;
      paths.push_back(dumpDirectory / (name + ".mlir"));
      checkOutputPaths(paths, inputPaths);
      OutputFile file(paths.back());
      file.write(0, text);
      file.commit();
    };
  }

  /// Where MLIR writes the reproducer. Empty without --reproducer.
  std::string getReproducerPath() const {
    return reproducer ? reproducer->getStagingPath() : "";
  }

  /// Runs `work`. If it fails after writing a reproducer, commits that.
  auto commitReproducerOnFailure(const auto &work) {
    try {
      return work();
    } catch (const Error &) {
      if (reproducer && !fs::is_empty(reproducer->getStagingPath()))
        reproducer->commit();
      throw;
    }
  }

  std::unique_ptr<OutputFile> artifact;
  std::optional<OutputFile> report;

private:
  std::vector<fs::path> inputPaths;
  std::vector<fs::path> outputPaths;
  fs::path dumpDirectory;
  std::optional<OutputFile> reproducer;
};

} // namespace

void bake(const BakeOptions &options) {
  const Stopwatch watch;
  raiseOpenFileLimit();
  installOutOfMemoryHandler();
  const Policy policy = loadRoutingPolicy(options);
  std::unique_ptr<mlir::MLIRContext> context = createContext();
  ImportedModel imported = importModel(*context, fetchInput(options.input),
                                       getImportOptions(options));
  const std::string ptxas = findPtxas(options);
  const std::string xcrun = findXcrun(options);
  std::vector<fs::path> inputs = imported.files;
  inputs.insert(inputs.end(), {options.policy, ptxas, xcrun});
  Outputs outputs(options, std::move(inputs));
  checkChatTemplate(imported, options.input);
  ProvenanceRecorder provenance(options, ptxas, imported.files);
  const double importedAt = watch.seconds();

  ProgressBar compiling("compiling"), writing("writing");
  std::optional<ArtifactWriter> writer;
  auto startWriting = [&](const std::vector<StoredWeight> &weights) {
    writer.emplace(weights, imported.weights, *outputs.artifact,
                   WriteOptions{.threads = getAllowedCoreCount(),
                                .progress = makeProgressCallback(writing)});
  };
  WeightPassContext weightContext{imported.weights, chooseSwitches(options)};
  CompiledModel compiled = outputs.commitReproducerOnFailure([&] {
    return compile(*imported.graph, weightContext,
                   {.targets = options.targets,
                    .ptxas = ptxas,
                    .xcrun = xcrun,
                    .tuning = options.tuning,
                    .progress = makeProgressCallback(compiling),
                    .onWeights = startWriting,
                    .policy = policy,
                    .lastPhase = options.lastPhase,
                    .dump = outputs.getDumpCallback(),
                    .reproducer = outputs.getReproducerPath()});
  });
  if (!options.lastPhase.empty()) {
    outputs.artifact->write(0, compiled.stoppedAt);
    return outputs.artifact->commit();
  }
  if (options.stripSources)
    std::ranges::for_each(compiled.targets, stripSources);
  const double compiledAt = watch.seconds();

  writer->finish({.compiled = compiled,
                  .model = describeModel(imported),
                  .tokenizer = imported.tokenizer,
                  .provenance = [&] { return provenance.finish(); },
                  .stats = weightContext.stats});
  // The destination may be a pipe, which cannot be read back.
  const Artifact artifact(outputs.artifact->getStagingPath());
  outputs.artifact->commit();
  const double seconds = watch.seconds();

  if (outputs.report) {
    Json report = describeArtifact(artifact);
    report["timings"] = {{"import_s", importedAt},
                         {"passes_s", weightContext.seconds},
                         {"compile_s", compiledAt - importedAt},
                         {"write_s", seconds - compiledAt},
                         {"total_s", seconds}};
    outputs.report->write(0, toIndentedJson(report));
    outputs.report->commit();
  }
  logPasses(weightContext, compiled);
  logResult(artifact, options.output, seconds);
}

} // namespace rlx::tool
