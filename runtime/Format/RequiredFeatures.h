// The kinds of the empty sections that make an older runtime reject an
// artifact.
#pragma once

#include <string_view>

namespace rlx {

/// A language model's plans may use the symbols States, DecodeRows and Tiles.
constexpr std::string_view kMixedStepsSection = "mixed-steps";

} // namespace rlx
