#include "runtime/KvCache/RecurrentStateCheckpoints.h"

#include <algorithm>
#include <utility>

namespace rlx {
namespace {

using step::kPageTokens;
using step::kStatePeriod;

/// A chat template may rewrite the generation prompt, which is the last few
/// tokens of the previous prompt.
constexpr int32_t kTailTokenCount = 8;

} // namespace

StateTransition RecurrentStateCheckpoints::beginRun(int32_t start,
                                                    int32_t end) {
  const int32_t sourceBuffer = rotatingBuffers[start % kStatePeriod];
  if (std::exchange(isRewound, false) || end - start > 1) {
    std::swap(rotatingBuffers[start % kStatePeriod], checkpointBuffer);
    checkpointLength = start;
  }
  return {sourceBuffer, rotatingBuffers[end % kStatePeriod]};
}

void RecurrentStateCheckpoints::recordWrite(int32_t end) {
  if (config.ringPageCount > 0)
    oldestValidPage = std::max(oldestValidPage, (end - 1) / kPageTokens + 1 -
                                                    config.ringPageCount);
}

int32_t RecurrentStateCheckpoints::rewind(int32_t length,
                                          int32_t requestedLength) {
  if (requestedLength == length)
    return length;
  int32_t retainedLength = requestedLength;
  if (config.isRecurrent)
    retainedLength = checkpointLength <= requestedLength ? checkpointLength : 0;
  if (std::max(retainedLength - config.window + 1, 0) / kPageTokens <
      oldestValidPage)
    retainedLength = 0;
  if (retainedLength == 0)
    oldestValidPage = 0;
  // The checkpoint becomes the current state, until the next run checkpoints it
  // again.
  std::swap(rotatingBuffers[retainedLength % kStatePeriod], checkpointBuffer);
  checkpointLength = 0;
  isRewound = retainedLength > 0;
  hasPartialRewind = requestedLength > 0;
  return retainedLength;
}

int32_t RecurrentStateCheckpoints::getTailLength() const {
  return config.isRecurrent && hasPartialRewind ? kTailTokenCount : 0;
}

} // namespace rlx
