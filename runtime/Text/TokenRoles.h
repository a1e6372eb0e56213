#pragma once

#include "runtime/Text/Vocabulary.h"

namespace rlx {

/// Completes the roles that model files leave out. Afterwards `stopTokens` is
/// the sorted set of all tokens that end generation, BOS and stop tags have the
/// type `Control`, and chat markup has `isDelimiter` set. Throws `Error` if a
/// special token's id is out of range.
void inferTokenRoles(Vocabulary &vocabulary);

} // namespace rlx
