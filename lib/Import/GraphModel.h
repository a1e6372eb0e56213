// What the importers of general graphs share: element types, symbolic
// dimensions, the graph's signature, and the list of unsupported features.
//
// Floats are computed as f32. Integers are computed as i32 if that represents
// their type, and otherwise as i64. The declared type applies in memory and at
// casts.
#pragma once

#include "lib/Import/Layers/Convolution.h"
#include "lib/Import/Layers/Elementwise.h"
#include "lib/Import/Layers/Indexing.h"
#include "lib/Import/Layers/Normalization.h"
#include "lib/Import/ModelBuilder.h"

namespace rlx::graph {

/// A tensor in its compute type, with the type that its file declares.
struct TypedTensor : Tensor {
  const Encoding *type = nullptr;
};

const Encoding &getElementEncoding(std::string_view name);
/// Rounds or wraps as a tensor of `type` would.
TypedTensor castTo(Tensor x, const Encoding &type);
/// The same, but floats keep f32 precision.
TypedTensor convertResult(Tensor x, const Encoding &type);

class GraphModel {
public:
  GraphModel(mlir::MLIRContext &context, const ImportOptions &options,
             std::string architecture);

  /// Runs `work` with `label` as the location of its ops and errors.
  void withLocation(const std::string &label, llvm::function_ref<void()> work);

  /// Records a feature for `rejectUnsupported`, which reports all at once.
  void addUnsupported(const std::string &feature, const std::string &node);
  /// The size that --dim gives a symbol, under any of its `names`.
  int64_t resolveDimension(llvm::ArrayRef<std::string> names);
  /// Also throws for a missing or an unknown --dim.
  void rejectUnsupported() const;

  TypedTensor addInput(const std::string &name, const Encoding &type,
                       Sizes shape);
  TypedTensor addParam(const std::string &name, const Encoding &type,
                       Sizes shape);
  /// Checks that the byte count matches the shape.
  TypedTensor addWeight(const std::string &name, WeightData data);
  /// The same, with a name generated from `prefix`. A scalar stays in the IR.
  TypedTensor addConstant(const std::string &prefix, WeightData data);
  void addOutput(const std::string &name, TypedTensor value);

  /// Random values in (0, 1) that differ at each forward pass. `stream` selects
  /// independent values for one `key`.
  Tensor sampleUniform(Sizes shape, uint64_t key, int stream = 0);

  ImportedModel finish();

  ImportedModel model;
  ModelBuilder builder;

private:
  template <typename Op>
  TypedTensor declareTensor(std::vector<fb::TensorT> &list,
                            const std::string &name, const Encoding &type,
                            Sizes shape);

  const ImportOptions &options;
  /// The nodes of each unsupported feature.
  std::map<std::string, std::vector<std::string>> unsupported;
  std::set<std::string> usedSymbols, unresolvedSymbols;
  /// Whether each is an input, and its value.
  llvm::StringMap<std::pair<bool, TypedTensor>> declared;
};

} // namespace rlx::graph
