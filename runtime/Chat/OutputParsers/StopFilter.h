#pragma once

#include "runtime/Support/Strings.h"

#include <utility>
#include <vector>

namespace rlx::server {

/// Truncates streamed text before the first stop string.
class StopFilter {
public:
  explicit StopFilter(std::vector<std::string> stops)
      : stops(std::move(stops)) {}

  /// The text that is now known to precede any stop string.
  std::string push(std::string_view text) {
    if (isStopped)
      return "";
    buffer += text;
    size_t stopOffset = std::string::npos;
    size_t safeSize = buffer.size();
    for (const std::string &stop : stops) {
      stopOffset = std::min(stopOffset, buffer.find(stop));
      safeSize = std::min(safeSize, findPartialMatch(buffer, stop));
    }
    isStopped = stopOffset != std::string::npos;
    return isStopped ? flush().substr(0, stopOffset)
                     : takeFront(buffer, safeSize);
  }
  std::string flush() { return std::exchange(buffer, ""); }
  bool hasStopped() const { return isStopped; }

private:
  std::vector<std::string> stops;
  std::string buffer;
  bool isStopped = false;
};

} // namespace rlx::server
