#pragma once

#include "runtime/Chat/Jinja/Value.h"

namespace rlx::jinja {

/// Each kind is listed with its children.
struct Node {
  enum Kind : uint8_t {
    // Expressions
    Literal,
    Variable,
    List,        // items
    Tuple,       // items
    Dict,        // alternating keys and values
    Attribute,   // object
    Index,       // object, key
    Slice,       // object, start, stop, step
    Call,        // function, arguments
    Filter,      // subject, arguments
    Test,        // subject, arguments
    Unary,       // operand
    Binary,      // left, right
    Comparison,  // left, a Keyword for each operator and its right operand
    Conditional, // condition, then, else
    /// The filters' subject is the variable with an empty name.
    FilterBlock, // body, filters
    Macro,       // body, parameters
    // Arguments and parameters
    Keyword,      // value
    Splat,        // value of *args
    KeywordSplat, // value of **kwargs
    // Statements
    Block, // statements
    Print, // value
    If,    // alternating conditions and bodies, else
    For,   // target, iterable, condition, body, else
    Set,   // target, value
    With,  // alternating targets and values, body
    Break,
    Continue
  };

  Kind kind;
  int line;
  int height;
  /// Of a variable, attribute, filter, test, keyword or operator. "recursive"
  /// for such a loop.
  std::string name;
  Value literal;
  std::vector<Node> children;
};

/// Returns a block. Throws an `Error` that names the line.
Node parseTemplate(std::string_view source);

} // namespace rlx::jinja
