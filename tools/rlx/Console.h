// Results go to standard output; everything else goes to standard error.
#pragma once

#include "runtime/Support/Stopwatch.h"

#include <string>
#include <string_view>
#include <vector>

namespace rlx::tool {

/// Writes and flushes a result. Throws `Error` on any failure but a closed
/// pipe.
void print(std::string_view text);
/// Whether the reader of standard output has closed the pipe.
bool isOutputClosed();

void logInfo(std::string_view message);
void logWarning(std::string_view message);
void logError(std::string_view message);

/// Escapes control characters and invalid UTF-8, which could control a
/// terminal.
std::string escapeControlCharacters(std::string_view text,
                                    bool keepNewlines = false);

/// Aligns columns. `alignment` has '<' or '>' for each.
std::string formatTable(std::string_view alignment,
                        std::vector<std::vector<std::string>> rows);

/// A progress bar that appears on a terminal after a short delay, and is erased
/// on destruction.
class ProgressBar {
public:
  explicit ProgressBar(std::string label) : label(std::move(label)) {}
  ProgressBar(const ProgressBar &) = delete;
  ProgressBar &operator=(const ProgressBar &) = delete;
  ~ProgressBar();

  void update(size_t doneCount, size_t totalCount);

private:
  std::string label;
  Stopwatch stopwatch;
  double nextDrawTime = 0.3;
};

} // namespace rlx::tool
