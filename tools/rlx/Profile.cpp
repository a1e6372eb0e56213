#include "tools/rlx/Profile.h"

#include "runtime/Support/Json.h"
#include "tools/rlx/Console.h"
#include "tools/rlx/Session.h"

#include <fmt/format.h>

namespace rlx::tool {

Profile::Profile(const std::string &tracePath) {

  if (!tracePath.empty())
    trace.emplace(tracePath);
}

void Profile::appendToTrace(std::string_view text) {
  trace->write(traceBytes, text);
  traceBytes += text.size();
}

void Profile::record(const rlx_dispatch &dispatch) {
  if (isPaused)
    return;
  ProgramTotals &program = programs[std::string(fromC(dispatch.program))];
  if (dispatch.index == 0) {
    ++program.stepCount;
    stepStart += endInStep;
  }
  endInStep = dispatch.start + dispatch.duration;

  KernelTotals &totals = program.kernels[std::string(fromC(dispatch.kernel))];
  if (totals.callCount++ == 0)
    totals.label = fromC(dispatch.label);
  totals.seconds += dispatch.duration;
  totals.bytes += dispatch.used_bytes + dispatch.state_bytes;
  if (!trace)
    return;
  appendToTrace((traceBytes == 0 ? "[" : ",") +
                toCompactJson({{"name", fromC(dispatch.kernel)},
                               {"cat", fromC(dispatch.program)},
                               {"ph", "X"},
                               {"pid", 0},
                               {"tid", 0},
                               {"ts", (stepStart + dispatch.start) * 1e6},
                               {"dur", dispatch.duration * 1e6},
                               {"args",
                                {{"program", fromC(dispatch.program)},
                                 {"label", fromC(dispatch.label)},
                                 {"weight_bytes", dispatch.used_bytes},
                                 {"state_bytes", dispatch.state_bytes}}}}) +
                "\n");
}

void Profile::logTable(const std::string &name, const ProgramTotals &program) {
  std::vector<std::pair<std::string, KernelTotals>> kernels(
      program.kernels.begin(), program.kernels.end());
  std::ranges::sort(kernels, std::greater(),
                    [](const auto &entry) { return entry.second.seconds; });
  double seconds = 0;
  for (const auto &[kernel, totals] : kernels)
    seconds += totals.seconds;
  std::vector<std::vector<std::string>> rows = {{"kernel", "calls", "us/call",
                                                 "us/step", "share", "MB/call",
                                                 "GB/s", "first use"}};
  for (const auto &[kernel, totals] : kernels)
    rows.push_back(
        {kernel, std::to_string(totals.callCount),
         fmt::format("{:.1f}", totals.seconds * 1e6 / totals.callCount),
         fmt::format("{:.1f}", totals.seconds * 1e6 / program.stepCount),
         fmt::format("{:.1f}%", 100 * totals.seconds / seconds),
         totals.bytes
             ? fmt::format("{:.2f}", totals.bytes / 1e6 / totals.callCount)
             : "-",
         totals.bytes
             ? fmt::format("{:.1f}", totals.bytes / 1e9 / totals.seconds)
             : "-",
         totals.label});
  logInfo(fmt::format("program {}: {} steps, {:.1f} us each\n{}", name,
                      program.stepCount, seconds * 1e6 / program.stepCount,
                      formatTable("<>>>>>><", rows)));
}

void Profile::report() {
  for (const auto &[name, program] : programs)
    logTable(name, program);
  if (!trace)
    return;
  appendToTrace(traceBytes == 0 ? "[]\n" : "]\n");
  trace->commit();
}

} // namespace rlx::tool
