#pragma once

#include <cstdint>

namespace rlx {

/// Increases in the child of each `fork` after the first call. It is one atomic
/// load, so it can be called in every step.
uint64_t getForkGeneration();

/// Records the process that constructed it.
class ProcessOwner {
public:
  /// Whether this is a copy in a forked child, where the parent's threads do
  /// not exist and any lock that they held stays locked.
  bool isInherited() const { return generation != getForkGeneration(); }

private:
  uint64_t generation = getForkGeneration();
};

} // namespace rlx
