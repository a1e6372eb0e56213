#pragma once

#include "runtime/Chat/Jinja/Value.h"

namespace rlx::jinja {

/// Renders as Jinja2 does under transformers' settings. `variables` has
/// alternating names and values. Throws an `Error` that names the line.
Text renderTemplate(std::string_view source, Values variables);

} // namespace rlx::jinja
