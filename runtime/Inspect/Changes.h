#pragma once

#include "runtime/Format/Artifact.h"
#include "runtime/Support/Json.h"

namespace rlx {

/// Verifies both, and returns the JSON of `diff --json`.
Json compareArtifacts(const Artifact &before, const Artifact &after);

} // namespace rlx
