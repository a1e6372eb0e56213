#pragma once

#include "lib/Graph/Builder.h"
#include "lib/Import/Import.h"

namespace rlx::graph {

/// Builds the module of an `ImportedModel`. Each entry point is a `func.func`
/// with named inputs and outputs, and all entry points share the weight store.
class ModelBuilder : public Builder {
public:
  ModelBuilder(mlir::MLIRContext &context, ImportedModel &model);

  /// Ops that are created between these calls belong to the entry point `name`,
  /// which must be new.
  void beginEntryPoint(llvm::StringRef name);
  void endEntryPoint();

  /// Sets the location of the ops that follow.
  void setLocation(llvm::StringRef name);

  // Each of these creates its op at the first call in an entry point, and then
  // also sets the location to `name`.
  Tensor getInput(llvm::StringRef name, mlir::RankedTensorType type);
  /// `data` is stored unless the store already has `name`.
  Tensor getWeight(const std::string &name, WeightData data);

  /// Throws if the entry point already has an output `name`. An empty tensor
  /// takes its name but needs no op.
  void addOutput(llvm::StringRef name, Tensor value);

  ImportedModel &model;

private:
  // Of the current entry point.
  llvm::StringMap<Tensor> inputs, weightOps;
  llvm::StringSet<> outputNames;
};

} // namespace rlx::graph
