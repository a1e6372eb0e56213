#pragma once

#include "dialects/Kernel/Kernel.h"
#include "runtime/Format/Plan_generated.h"

#include "mlir/IR/SymbolTable.h"

namespace rlx::plan {

using fb::Symbol;

/// The attributes of a planned module, which PlanOps.td describes.
constexpr llvm::StringLiteral kWindow = "plan.window";
constexpr llvm::StringLiteral kTileTokens = "plan.tile_tokens";
constexpr llvm::StringLiteral kDependentLaunch = "plan.dependent_launch";

/// `scale` times ceil(symbol / divisor) for each factor.
struct Extent {
  Extent(int64_t scale = 1) : scale(scale) {}
  Extent(Symbol symbol, int divisor = 1) : factors{{symbol, divisor}} {}

  bool operator==(const Extent &) const = default;

  int64_t scale = 1;
  std::vector<std::pair<Symbol, int>> factors;
};

Extent operator*(Extent a, const Extent &b);
/// "4096 * Tokens ceildiv 16"
std::string toString(const Extent &extent);
llvm::hash_code hash_value(const Extent &extent);

} // namespace rlx::plan

#include "dialects/Plan/Dialect.h.inc"
#include "dialects/Plan/Enums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/Plan/Attrs.h.inc"
#define GET_OP_CLASSES
#include "dialects/Plan/Ops.h.inc"
