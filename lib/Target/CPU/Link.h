#pragma once

#include "llvm/ADT/StringMap.h"

#include <string>

namespace rlx::cpu {

/// Position-independent code and constants, which run from any page-aligned
/// address.
struct Blob {
  std::string bytes;
  /// Each function's offset.
  llvm::StringMap<int64_t> entries;
};

/// Joins the sections of a position-independent ELF object. Throws `Error` if
/// it imports a symbol or has writable data.
Blob linkObject(llvm::StringRef object);

} // namespace rlx::cpu
