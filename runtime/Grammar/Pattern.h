// Regular expressions as trees, so that they can be written in each syntax of
// strings and combined with a length.
#pragma once

#include "runtime/Grammar/Ebnf.h"

namespace rlx::grammar {

struct Pattern {
  enum Kind : uint8_t { Set, Sequence, Choice, Repeat, StartAnchor, EndAnchor };

  Kind kind = Sequence;
  std::vector<Pattern> children;
  CharacterSet set;
  CountRange count;
};

enum class MatchMode : uint8_t {
  WholeText,
  /// As in JSON Schema: any text may adjoin a side that has no anchor.
  Search
};

/// Parses ECMAScript's syntax. The result has no anchors. Throws `Error`, also
/// for lookaround, backreferences, flags and Unicode properties.
Pattern parsePattern(std::string_view source, MatchMode mode);

/// Narrows `pattern` until every match has a length within `length`, by sharing
/// that length among its repetitions. Returns false if it finds no way to.
bool restrictLength(Pattern &pattern, CountRange length);

} // namespace rlx::grammar
