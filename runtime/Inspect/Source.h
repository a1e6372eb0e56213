#pragma once

#include "runtime/Format/Artifact.h"

namespace rlx {

/// The definition of each function in a module of PTX, MSL or MLIR, by name, as
/// whole lines of `module`.
std::map<std::string, std::string_view>
findDefinitions(std::string_view module);

/// As `rlx_artifact_source` describes it.
std::string readSource(const Artifact &artifact, std::string_view form,
                       std::string_view variant, std::string_view kernel);

} // namespace rlx
