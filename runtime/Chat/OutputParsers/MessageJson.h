#pragma once

#include "runtime/Support/Json.h"
#include "runtime/Support/JsonLimits.h"

namespace rlx::server {

/// The limits of JSON in a request or in a generated tool call.
constexpr JsonLimits kJsonLimits{.depth = 48};

/// Throws `Error`, whose message starts with `what`.
Json parseJson(std::string_view text, std::string_view what);

} // namespace rlx::server
