// Converts a JSON Schema to a grammar whose every match is valid under it.
//
// XGrammar has a converter too, but what it accepts is not always valid: it
// drops the siblings of "$ref" and "anyOf", an "allOf" of several parts, a
// length beside a pattern and a required name that "properties" lacks, and it
// lets control characters into strings of bounded length.
#pragma once

#include "runtime/Chat/OutputParsers/Formats.h"
#include "runtime/Grammar/Ebnf.h"
#include "runtime/Support/Json.h"

namespace rlx::grammar {

/// Throws `Error` if the schema cannot be enforced.
Expression addJsonValue(RuleSet &rules, const Json &schema);

/// The same for the object of a call's arguments, in the syntax of `format`.
Expression addArguments(RuleSet &rules, const Json &schema,
                        const server::ToolCallFormat &format);

/// The markup of a `ToolCallFormat`, whose newlines are optional.
Expression quoteMarkup(std::string_view markup);

} // namespace rlx::grammar
