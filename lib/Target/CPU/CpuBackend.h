#pragma once

#include "lib/Target/Backend.h"

namespace rlx::cpu {

std::vector<codegen::Variant> getCpuVariants();

} // namespace rlx::cpu
