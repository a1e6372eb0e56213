// From an imported graph to each target's plan and code.
#pragma once

#include "lib/Routing/Policy.h"
#include "lib/Target/Payload.h"
#include "runtime/Format/Plan_generated.h"

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace mlir {
class MLIRContext;
class ModuleOp;
} // namespace mlir

namespace rlx {

struct WeightPassContext;
struct StoredWeight;

struct CompileOptions {
  /// Back ends ("cuda") or variants ("cuda:sm_90a"). Empty means all.
  std::vector<std::string> targets;
  /// The program that assembles cubins. Empty means PTX only.
  std::string ptxas;
  /// The program that runs Apple's tools. Empty means MSL only.
  std::string xcrun;
  /// KEY=VALUE overrides of the cost models, for sweeps.
  std::vector<std::string> tuning;
  /// Called as targets finish, from any thread but one at a time.
  std::function<void(size_t doneCount, size_t total)> progress;
  /// Called once the weights are final, before the targets are compiled.
  std::function<void(const std::vector<StoredWeight> &)> onWeights;
  Policy policy;
  /// The phase to stop after; empty for none.
  std::string lastPhase;
  /// Receives the IR after each phase, from any thread:
  /// "12-fuse-ops.cuda-sm_80".
  std::function<void(const std::string &name, const std::string &text)> dump;
  /// Where a failing pass leaves its input and the pipeline; empty for nowhere.
  std::string reproducer;
};

struct CompiledTarget {
  std::string backend;
  std::string variant;
  fb::PlanT plan;
  std::vector<Payload> payloads;
};

/// How the artifact must hold a weight of the WeightStore.
struct StoredWeight {
  std::string name;
  /// As users see it: [K, N] for a matmul's weight.
  std::vector<int64_t> shape;
  /// In the order of Panels.h rather than GGUF's.
  bool inPanels = false;
  std::string note;
  bool isListed = true;
};

struct CompiledModel {
  /// In order of first use.
  std::vector<StoredWeight> weights;
  /// Within a back end, the variant that the most devices can run is first.
  std::vector<CompiledTarget> targets;
  /// The optimised graph, as text.
  std::string graph;
  /// As JSON.
  std::string policy;
  /// With a `lastPhase`, the IR after it, and nothing else is complete.
  std::string stoppedAt;
};

/// A context with the graph dialect loaded, for an importer to build in.
std::unique_ptr<mlir::MLIRContext> createContext();

/// Optimises `graph` in place and compiles it. Throws `Error`.
CompiledModel compile(mlir::ModuleOp graph, WeightPassContext &weightContext,
                      const CompileOptions &options);

} // namespace rlx
