#pragma once

#include "lib/Target/Backend.h"

namespace rlx {

/// The variants that `targets` name ("cuda", "cuda:sm_90a"), or all if it is
/// empty, each once and in a fixed order. Throws `Error`.
std::vector<codegen::Variant>
selectVariants(std::span<const std::string> targets);

/// "cuda:sm_90a"
std::string getFullName(const codegen::Variant &variant);

} // namespace rlx
