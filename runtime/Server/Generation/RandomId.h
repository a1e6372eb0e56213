#pragma once

#include <cstdint>
#include <string>

namespace rlx::server {

uint64_t generateSeed();
/// Random letters and digits.
std::string generateId(size_t length);
/// Mistral's templates require ids of nine characters.
inline std::string generateToolCallId() { return generateId(9); }

} // namespace rlx::server
