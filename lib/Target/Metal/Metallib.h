#pragma once

#include <array>
#include <string>

namespace rlx::metal {

/// The options of Apple's compiler. The runtime compiles source with the same.
constexpr std::array kCompilerOptions = {
    "-std=metal3.1", "-mmacosx-version-min=14.0", "-fno-fast-math"};

/// Compiles and links `source` with Apple's tools. Throws `Error`.
std::string compileMetallib(const std::string &xcrun,
                            const std::string &source);

} // namespace rlx::metal
