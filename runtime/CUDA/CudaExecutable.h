#pragma once

#include "runtime/CUDA/GraphTracker.h"
#include "runtime/CUDA/Kernels.h"

#include <set>

namespace rlx::cuda {

/// State shared by the executables of one queue.
struct StreamState {
  const Gpu &gpu;
  const Kernels &kernels;
  const fb::PlanT &plan;
  const LoadOptions &options;
  Owned<Stream> stream;
  /// Of each executable that has run often enough for a graph.
  std::set<const GraphTracker *> trackers;
  /// Only the lifetime counts and the last error.
  GraphStatistics history;
};

/// Launches a program's kernels: from a graph if it repeats and one is live,
/// and otherwise directly, with the same result.
class CudaExecutable : public Executable {
public:
  /// Needs a `Scope`.
  CudaExecutable(StreamState &queue, std::vector<Launch> launches,
                 bool isRepeated);
  ~CudaExecutable() override { queue.trackers.erase(&tracker); }

  void run() override;
  std::vector<Interval> profile() override;

private:
  struct KernelCall {
    Function function;
    LaunchConfig config;
    std::vector<void *> parameters;
  };

  void launch(KernelCall &call, bool isDependentLaunch) const;
  void launchAll();
  void capture();
  bool countRunAndCheckGraphUse();
  bool tryGraphLaunch();

  StreamState &queue;
  const Gpu &gpu;
  std::vector<Launch> launches;
  std::vector<KernelCall> calls;
  int remainingDirectRunCount;
  GraphTracker tracker;
  Owned<GraphExec> graph;
};

} // namespace rlx::cuda
