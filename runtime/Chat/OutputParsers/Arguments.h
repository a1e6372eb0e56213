// Parsers for tool call arguments that are not JSON.
#pragma once

#include "runtime/Chat/OutputParsers/Cursor.h"
#include "runtime/Chat/OutputParsers/Formats.h"

namespace rlx::server {

/// <parameter=a>1</parameter>. Strings have no quotes, so the JSON Schema of
/// the function's `parameters` decides each value's type.
Json readTaggedArguments(Cursor &cursor, const ToolCallFormat &format,
                         const Json &parameters);

/// {a:1,b:[<|"|>text<|"|>]}
Json readGemmaArguments(Cursor &cursor);

} // namespace rlx::server
