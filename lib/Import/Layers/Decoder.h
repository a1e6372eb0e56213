// Loads a decoder-only language model's tensors, and builds the layers that all
// architectures share.
#pragma once

#include "lib/Import/Layers/Elementwise.h"
#include "lib/Import/ModelBuilder.h"

namespace rlx::graph {

/// A size, and for error messages the config keys that determine it.
struct Dimension {
  int64_t value = 0;
  std::string source;

  /// Saturates, above the size of any tensor.
  Dimension operator*(const Dimension &other) const {
    return {static_cast<int64_t>(std::min(double(value) * other.value, 0x1p53)),
            source + ", " + other.source};
  }
};

/// Prefixes `name` with the path of a layer.
FormatName getLayerName(int64_t layer, const FormatName &name);
/// `role` is "gate", "up" or "down".
FormatName getMlpName(int64_t layer, const std::string &role);

/// Builds one entry point from a checkpoint. Each method checks its tensors
/// against the config and throws `Error`, so the graph always verifies.
class Decoder {
public:
  Decoder(ModelBuilder &builder, Checkpoint &checkpoint);

  ModelBuilder &builder;
  Checkpoint &checkpoint;
  const int64_t layerCount;
  const Dimension hiddenSize;
  /// Added to the stored weight of each RMS norm.
  float normWeightOffset = 0;
  /// Whether a matrix may have a per-tensor scale.
  bool hasWeightScales = false;

  Dimension readDimension(const FormatName &key,
                          std::optional<int64_t> fallback = {});
  Dimension readLayerDimension(const FormatName &key, int64_t layer,
                               std::optional<int64_t> fallback = {});
  Dimension readIntermediateSize(int64_t layer);
  double readRmsNormEpsilon();
  int64_t getTrainedContext() const { return builder.model.trainedContext; }
  Dimension getVocabularySize() const {
    return {builder.model.vocabularySize, "the embeddings"};
  }

  /// An i32 input of runtime/Format/Step.h, with one element per token.
  Tensor getTokenInput(llvm::StringRef name);

  /// An f32 vector that the importer computed.
  Tensor createVector(const std::string &name, std::vector<float> values);
  /// Converts to f32, which is exact and spares the kernels a case.
  Tensor loadVector(const NamedTensor &tensor, const Dimension &size,
                    float offset = 0);
  Tensor loadScale(const NamedTensor &tensor);
  Tensor loadMatrix(const FormatName &name, const Dimension &rows,
                    const Dimension &columns);
  /// If the checkpoint has the layer `fused`, splits its weight and bias by
  /// rows into `parts`.
  void
  splitFusedLinear(const FormatName &fused,
                   const std::vector<std::pair<FormatName, Dimension>> &parts);

  /// x * transpose(weight), with the scale and the bias of the layer `name`.
  Tensor applyLinear(Tensor x, Tensor weight, const FormatName &name);
  Tensor applyLinear(Tensor x, const FormatName &name,
                     const Dimension &outputSize, const Dimension &inputSize);
  Tensor applyRmsNorm(Tensor x, const FormatName &name);
  /// activation(gate(x)) * up(x)
  Tensor applyGateUp(Tensor x, int64_t layer, ActivationFunction activation);
  Tensor applyDown(Tensor x, int64_t layer);
  Tensor applyGatedMlp(Tensor x, int64_t layer,
                       ActivationFunction activation = silu) {
    return applyDown(applyGateUp(x, layer, activation), layer);
  }

  /// Looks up the step's tokens. It must precede the other layers.
  Tensor embedTokens();
  /// The rows of the tokens for which the step returns logits.
  Tensor selectOutputRows(Tensor x);
  Tensor applyFinalNorm(Tensor x);
  /// `isTiedByDefault` applies if config.json lacks `tie_word_embeddings`.
  Tensor applyLmHead(Tensor x, bool isTiedByDefault = false);
  /// Masks the suppressed tokens, outputs the logits and samples from them.
  void outputLogits(Tensor logits);
  /// The usual sequence of the four methods above.
  void buildHead(Tensor x);

private:
  Tensor embeddings;
};

} // namespace rlx::graph
