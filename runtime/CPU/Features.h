#pragma once

#include <string_view>

namespace rlx::cpu {

/// Whether this processor and its operating system run code of `variant`.
bool canRun(std::string_view variant);

} // namespace rlx::cpu
