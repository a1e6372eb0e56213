#pragma once

#include "lib/Target/Backend.h"
#include "lib/Transforms/WeightPassContext.h"

#include <mutex>

namespace rlx::transforms {

/// What passes need besides the IR and their options: the weights' bytes and
/// the back ends. There is one for each MLIR context, so that a pass can be
/// created from its name alone.
class PassResources : public mlir::DialectInterface::Base<PassResources> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(PassResources)

  /// Finds a variant by its name on the command line. It may throw `Error`.
  using VariantFinder = codegen::Variant (*)(const std::string &target);

  PassResources(mlir::Dialect *dialect, VariantFinder findVariant)
      : Base(dialect), findVariant(findVariant) {}
  static PassResources &get(mlir::MLIRContext *context);

  /// Equal settings give the same object. These two are thread-safe.
  const codegen::Tuning &getTuning(llvm::ArrayRef<std::string> settings);
  std::unique_ptr<codegen::Backend>
  createBackend(const std::string &target,
                llvm::ArrayRef<std::string> settings);

  /// IR in text form has no weights but those that a test pass adds.
  WeightPassContext &getWeightContext() {
    return weightContext ? *weightContext : emptyWeightContext;
  }
  void setWeightContext(WeightPassContext *context) { weightContext = context; }

private:
  VariantFinder findVariant;
  std::mutex mutex;
  std::map<std::vector<std::string>, codegen::Tuning> tunings;
  WeightStore emptyWeights;
  WeightPassContext emptyWeightContext{emptyWeights};
  WeightPassContext *weightContext = nullptr;
};

} // namespace rlx::transforms
