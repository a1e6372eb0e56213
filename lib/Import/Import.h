// Imports a model's files as a graph in the rlx dialect.
#pragma once

#include "lib/Import/Checkpoint/Checkpoint.h"
#include "lib/Weights/WeightStore.h"
#include "runtime/Format/Artifact_generated.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

#include <filesystem>
#include <string>
#include <vector>

namespace rlx {

struct ImportedModel {
  /// One `func.func` per entry point.
  mlir::OwningOpRef<mlir::ModuleOp> graph;
  WeightStore weights;
  /// The blob for a `Tokenizer`. Empty if the model has no vocabulary.
  std::vector<std::byte> tokenizer;
  /// Empty if the files give none.
  std::string name;
  std::string architecture;
  int64_t vocabularySize = 0;
  int64_t trainedContext = 0;
  /// Positions at or above `trainedContext` are invalid.
  bool hasFixedContext = false;
  /// See `step::kLongRope`. 0 for a model without LongRoPE.
  int64_t longRopeThreshold = 0;
  RecommendedSampling sampling;
  /// The signature of a general graph, whose `vocabularySize` is 0.
  std::vector<fb::TensorT> inputs, params, outputs;
  /// Every file that was read, in a fixed order.
  std::vector<std::filesystem::path> files;
};

struct ImportOptions {
  /// If not empty, it overrides a GGUF's.
  std::string preTokenizer;
  /// For an RLX graph: a safetensors file that binds its params.
  std::string weights;
  /// For a general graph: the sizes of its symbolic dimensions.
  std::map<std::string, int64_t> dimensions;
  /// For a language model: globs of unsupported metadata keys to accept.
  std::vector<std::string> ignoredKeys;
};

/// Imports a GGUF file (any shard of a split one), a Hugging Face directory, an
/// RLX graph or bundle, or an ONNX file, recognised by content. Throws `Error`.
ImportedModel importModel(mlir::MLIRContext &context,
                          const std::filesystem::path &path,
                          const ImportOptions &options = {});

} // namespace rlx
