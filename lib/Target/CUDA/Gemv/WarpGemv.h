// The inner product of a GEMV: how one warp multiplies weight fragments by a
// few rows of activations.
#pragma once

#include "lib/Codegen/Elemental/Elemental.h"
#include "lib/Codegen/GPU/WeightFragment.h"
#include "lib/Codegen/Matmul/RowTile.h"

namespace rlx::cuda {

using namespace codegen;
using namespace codegen::gpu;

/// The tile that one call of `WarpGemv::multiply` covers, which the route
/// fixes.
struct WarpTile {
  int tileM;
  int tileK;
};

WarpTile getWarpTile(graph::WeightMatMul matmul);

class WarpGemv {
public:
  static std::unique_ptr<WarpGemv>
  create(Kernel &kernel, graph::WeightMatMul matmul, const RowTile &rows);
  virtual ~WarpGemv() = default;

  /// Starts loading the activations of fragment `index`, which are zero past
  /// the end. A reducing matmul reads those of its `assignment`-th expert.
  virtual Vals loadActivations(Val index, Val assignment) = 0;
  /// Converts the loaded activations for `multiply`, once for all weights.
  virtual Vals prepareActivations(const Vals &loaded) { return loaded; }
  /// Adds each fragment's products to its accumulators, which start as
  /// `createAccumulators()`.
  virtual void multiply(const Vals &prepared,
                        llvm::MutableArrayRef<WeightFragment> fragments,
                        llvm::MutableArrayRef<Vals> accumulators) = 0;
  virtual Vals createAccumulators() const = 0;
  /// Has one lane `write` each row's results for weight rows 2g and 2g + 1.
  virtual void
  storeAccumulators(const Vals &accumulators,
                    llvm::function_ref<void(Val row, Val pair)> write) = 0;

  /// For each row, this lane's part of the sum of squares for a deferred
  /// scale.
  Vals sumsOfSquares;
};

} // namespace rlx::cuda
