#pragma once

namespace rlx {

/// Registers the passes that exist only for lit tests.
void registerTestPasses();

} // namespace rlx
