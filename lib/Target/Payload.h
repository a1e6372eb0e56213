#pragma once

#include <string>

namespace rlx {

/// One section of a target in the artifact.
struct Payload {
  /// "mlir" is the kernels and the plan, and "receipts" describes the
  /// dispatches. The others are code: "native", "ptx", "cubin", "msl" and so
  /// on.
  std::string format;
  std::string bytes;
};

} // namespace rlx
