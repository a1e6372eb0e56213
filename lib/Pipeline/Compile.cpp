#include "lib/Pipeline/Compile.h"

#include "lib/Pipeline/Phases.h"
#include "lib/Pipeline/Receipts.h"
#include "lib/Pipeline/SerialisePlan.h"
#include "lib/Pipeline/Variants.h"
#include "lib/Transforms/PassResources.h"
#include "runtime/Format/Container.h"
#include "runtime/Support/Error.h"

#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

#include <future>
#include <mutex>

using namespace mlir;

namespace rlx {
namespace {

/// Records the first error of any thread, to be thrown after MLIR has returned.
class Diagnostics {
public:
  explicit Diagnostics(MLIRContext *context)
      : handler(context, [this](Diagnostic &diagnostic) {
          // The engine calls one handler at a time.
          if (!text.empty() ||
              diagnostic.getSeverity() != DiagnosticSeverity::Error)
            return;
          if (auto name = diagnostic.getLocation()->findInstanceOf<NameLoc>())
            text = name.getName().str() + ": ";
          text += diagnostic.str();
        }) {}

  void check(LogicalResult result) const {
    if (failed(result))
      fail("cannot compile the model: {}", text);
  }

private:
  std::string text;
  ScopedDiagnosticHandler handler;
};

/// What the phases of one `compile` share.
struct Compilation {
  WeightPassContext &weightContext;
  const CompileOptions &options;
  const codegen::Tuning &tuning;
  Diagnostics diagnostics;
};

std::string printModule(ModuleOp module) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  module.print(stream, OpPrintingFlags().assumeVerified());
  return text;
}

std::vector<StoredWeight> listWeights(ModuleOp module) {
  std::vector<StoredWeight> weights;
  llvm::StringSet<> seen;
  module.walk([&](graph::WeightOp op) {
    if (!seen.insert(op.getName()).second)
      return;
    const std::optional<ArrayRef<int64_t>> tableShape = op.getTableShape();
    weights.push_back({op.getName().str(),
                       tableShape.value_or(graph::getShape(op)), op.getPanels(),
                       op.getNote().value_or("").str(),
                       tableShape.has_value()});
  });
  return weights;
}

bool containsPhase(ArrayRef<Phase> phases, StringRef name) {
  return llvm::any_of(phases,
                      [&](const Phase &phase) { return phase.name == name; });
}

/// Runs consecutive phases on one module, and dumps the IR after each.
class PhaseRunner {
public:
  /// `variant` is empty for the graph's phases.
  PhaseRunner(const Compilation &compilation, const std::string &variant)
      : compilation(compilation), options(compilation.options),
        variant(variant),
        phaseNumber(variant.empty() ? 0 : getGraphPhases().size()) {}

  /// Stops after `options.lastPhase`.
  void runPhases(ModuleOp module, ArrayRef<Phase> phases) {
    std::string targetOptions = "target=" + variant;
    if (!options.tuning.empty())
      targetOptions += " tune=" + llvm::join(options.tuning, ",");
    for (const Phase &phase : phases) {
      if (!phase.isEnabled ||
          compilation.weightContext.switches.*phase.isEnabled)
        runPass(module, phase.name, phase.takesTarget ? targetOptions : "");
      dumpModule(module, phase.name);
      if (phase.name == options.lastPhase)
        return;
    }
  }

  /// Returns a lowered copy of the kernels of a planned module.
  OwningOpRef<ModuleOp>
  lowerKernels(ModuleOp planned, const codegen::Backend::Lowering &lowering) {
    OwningOpRef<ModuleOp> kernels = ModuleOp::create(planned.getLoc());
    for (auto kernel : planned.getOps<func::FuncOp>())
      kernels->push_back(kernel.clone());
    runPass(*kernels, lowering.pass, lowering.options);
    dumpModule(*kernels, lowering.pass);
    return kernels;
  }

private:
  void runPass(ModuleOp module, StringRef name, StringRef passOptions) const {
    PassManager passes(module.getContext());
    if (!options.reproducer.empty())
      passes.enableCrashReproducerGeneration(options.reproducer);
    auto reportError = [&](const Twine &message) -> LogicalResult {
      return module.emitError(message);
    };
    compilation.diagnostics.check(PassInfo::lookup(name)->addToPipeline(
        passes, passOptions, reportError));
    compilation.diagnostics.check(passes.run(module));
  }

  void dumpModule(ModuleOp module, StringRef phase) {
    std::string suffix = variant.empty() ? "" : "." + variant;
    std::ranges::replace(suffix, ':', '-');
    ++phaseNumber;
    if (options.dump)
      options.dump(formatText("{:02}-{}{}", phaseNumber, phase, suffix),
                   printModule(module));
  }

  const Compilation &compilation;
  const CompileOptions &options;
  std::string variant;
  size_t phaseNumber;
};

CompiledTarget compileVariant(ModuleOp graph, const Compilation &compilation,
                              const codegen::Variant &variant) {
  const CompileOptions &options = compilation.options;
  OwningOpRef<ModuleOp> module = graph.clone();
  PhaseRunner runner(compilation, getFullName(variant));
  runner.runPhases(*module, getTargetPhases());
  CompiledTarget result{std::string(variant.backend),
                        std::string(variant.name)};
  if (options.lastPhase.empty()) {
    const std::unique_ptr<codegen::Backend> backend =
        variant.create(compilation.tuning);
    codegen::TargetCode code = backend->translate(
        *runner.lowerKernels(*module, backend->getLowering()),
        {options.ptxas, options.xcrun});
    result.plan = serialisePlan(*module, code.entryOffsets);
    result.payloads = std::move(code.payloads);
    result.payloads.push_back(
        {std::string(kReceiptsSection), writeReceipts(*module)});
  }
  result.payloads.push_back({"mlir", printModule(*module)});
  return result;
}

void checkLastPhase(const std::string &name) {
  if (name.empty() || containsPhase(getGraphPhases(), name) ||
      containsPhase(getTargetPhases(), name))
    return;
  SmallVector<StringRef> names;
  for (auto phases : {getGraphPhases(), getTargetPhases()})
    for (const Phase &phase : phases)
      names.push_back(phase.name);
  fail({.hint = formatText("name one of {}", llvm::join(names, ", "))},
       "there is no phase '{}'", name);
}

} // namespace

std::unique_ptr<MLIRContext> createContext() {
  DialectRegistry registry;
  registerDialects(registry);
  auto context = std::make_unique<MLIRContext>(registry);
  context->loadAllAvailableDialects();
  context->printOpOnDiagnostic(false);
  return context;
}

CompiledModel compile(ModuleOp graph, WeightPassContext &weightContext,
                      const CompileOptions &options) {
  std::vector<codegen::Variant> variants = selectVariants(options.targets);
  registerPasses();
  auto &resources = transforms::PassResources::get(graph.getContext());
  const codegen::Tuning &tuning = resources.getTuning(options.tuning);
  resources.setWeightContext(&weightContext);
  const llvm::scope_exit resetContext(
      [&] { resources.setWeightContext(nullptr); });
  checkLastPhase(options.lastPhase);
  freezePolicy(graph, options.policy);
  const Compilation compilation{weightContext, options, tuning,
                                Diagnostics(graph.getContext())};
  const auto start = std::chrono::steady_clock::now();
  PhaseRunner(compilation, "").runPhases(graph, getGraphPhases());
  weightContext.seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
          .count();
  CompiledModel model{.weights = listWeights(graph),
                      .graph = printModule(graph),
                      .policy = toJson(options.policy)};
  if (containsPhase(getGraphPhases(), options.lastPhase))
    return {.stoppedAt = std::move(model.graph)};

  if (options.onWeights && options.lastPhase.empty())
    options.onWeights(model.weights);
  std::mutex mutex;
  size_t doneCount = 0;
  std::vector<std::future<CompiledTarget>> jobs;
  jobs.reserve(variants.size());
  for (const codegen::Variant &variant : variants)
    jobs.push_back(std::async(std::launch::async, [&] {
      CompiledTarget target = compileVariant(graph, compilation, variant);
      std::scoped_lock lock(mutex);
      if (options.progress)
        options.progress(++doneCount, variants.size());
      return target;
    }));
  for (auto &pending : jobs)
    model.targets.push_back(pending.get());
  if (options.lastPhase.empty())
    tuning.checkAllUsed();
  else
    for (const CompiledTarget &target : model.targets)
      model.stoppedAt += (model.stoppedAt.empty() ? "" : "// -----\n") +
                         target.payloads.back().bytes;
  return model;
}

} // namespace rlx
