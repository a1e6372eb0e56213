#pragma once

#include "lib/Target/Backend.h"

namespace rlx::metal {

std::vector<codegen::Variant> getMetalVariants();

} // namespace rlx::metal
