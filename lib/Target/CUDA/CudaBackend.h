#pragma once

#include "lib/Target/Backend.h"

namespace rlx::cuda {

std::vector<codegen::Variant> getCudaVariants();

} // namespace rlx::cuda
