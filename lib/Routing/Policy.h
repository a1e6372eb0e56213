// The routing policy: the settings that decide which kernel family serves a
// matmul.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace mlir {
class Operation;
} // namespace mlir

namespace rlx {

struct Policy {
  /// Up to this many rows use the GEMV or the small-M GEMM; more use the tiled
  /// GEMM.
  int64_t fewRows = 64;
  bool largeTiles = true;
  /// A token's results have the same bits in every step that may hold it.
  bool batchInvariant = false;
  /// Above this many tokens, experts use the grouped GEMM. 0 is "auto".
  int64_t expertThreshold = 0;
  bool expertLargeTiles = true;

  bool operator==(const Policy &) const = default;
};

/// Under `batchInvariant`, the only token bound that has a program.
constexpr int64_t kBatchInvariantTokenCount = 64;

/// Later sources override earlier ones.
struct PolicySources {
  /// A JSON file; empty for none.
  std::string file;
  /// NAME=VALUE, as in `environ`. Only those of RLXC_ROUTE_ count.
  std::vector<std::string> environment;
  /// HALF.FIELD=VALUE
  std::vector<std::string> flags;
};

struct ResolvedPolicy {
  Policy policy;
  /// For the log: each field that is not at its default, and who set it.
  std::vector<std::string> differences;
};

/// Throws `Error` for a name or a value that it does not know.
ResolvedPolicy resolvePolicy(const PolicySources &sources);

/// As a policy file would give it.
std::string toJson(const Policy &policy);

/// Records the policy in a module. Throws `Error` if it has a different one.
void freezePolicy(mlir::Operation *module, const Policy &policy);
/// The policy of the module around `op`; the defaults if none is frozen.
Policy getPolicy(mlir::Operation *op);

} // namespace rlx
