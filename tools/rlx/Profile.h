#pragma once

#include "rlx/rlx.h"
#include "runtime/Support/OutputFile.h"

#include <map>
#include <optional>

namespace rlx::tool {

/// Collects the times of dispatches, for a table and a Chrome trace.
class Profile {
public:
  /// An empty `tracePath` means no trace.
  explicit Profile(const std::string &tracePath);

  void record(const rlx_dispatch &dispatch);
  /// Logs a table for each program, and completes the trace.
  void report();

  /// Set during a warm-up.
  bool isPaused = false;

private:
  struct KernelTotals {
    int64_t callCount = 0;
    double seconds = 0;
    /// Of weights and state.
    int64_t bytes = 0;
    /// Of its first dispatch.
    std::string label;
  };
  struct ProgramTotals {
    int64_t stepCount = 0;
    std::map<std::string, KernelTotals> kernels;
  };

  void appendToTrace(std::string_view text);
  static void logTable(const std::string &name, const ProgramTotals &program);

  std::map<std::string, ProgramTotals> programs;
  std::optional<OutputFile> trace;
  size_t traceBytes = 0;
  /// The trace has no gaps between steps.
  double stepStart = 0;
  double endInStep = 0;
};

} // namespace rlx::tool
