#include "lib/Import/Layers/Decoder.h"

#include "lib/Import/Layers/Normalization.h"
#include "runtime/Format/Step.h"

namespace rlx::graph {
namespace {

const FormatName kEmbeddings{"token_embd.weight", "model.embed_tokens.weight"};
const FormatName kLmHead{"output", "lm_head"};

/// Finite, because the runtime reports a non-finite logit as an error.
constexpr float kSuppressedLogitBias = -1e30;

/// Features that a file may select for any architecture, and none supports.
void rejectUnsupportedFeatures(Checkpoint &checkpoint) {
  if (FormatName key{"attention.causal", "is_causal"};
      checkpoint.find<bool>(key) == false)
    checkpoint.rejectFeature(key, "bidirectional attention");
  if (FormatName key{"use_parallel_residual", ""};
      checkpoint.find<bool>(key) == true)
    checkpoint.rejectFeature(key, "parallel attention and MLP sublayers");
  if (FormatName key{"attention.max_alibi_bias", ""};
      checkpoint.find<double>(key) > 0)
    checkpoint.rejectFeature(key, "ALiBi");
  if (FormatName key{"attention.clamp_kqv", ""};
      checkpoint.find<double>(key) > 0)
    checkpoint.rejectFeature(key, "clamped queries, keys and values");
}

} // namespace

FormatName getLayerName(int64_t layer, const FormatName &name) {
  return FormatName{"blk.", "model.layers."} + std::to_string(layer).c_str() +
         "." + name;
}

FormatName getMlpName(int64_t layer, const std::string &role) {
  return getLayerName(layer, {"ffn_" + role, "mlp." + role + "_proj"});
}

Decoder::Decoder(ModelBuilder &builder, Checkpoint &checkpoint)
    : builder(builder), checkpoint(checkpoint),
      layerCount(checkpoint.getLayerCount()),
      hiddenSize(readDimension({"embedding_length", "hidden_size"})) {
  rejectUnsupportedFeatures(checkpoint);
  builder.model.trainedContext =
      checkpoint.getCount({"context_length", "max_position_embeddings"});
}

Dimension Decoder::readDimension(const FormatName &key,
                                 std::optional<int64_t> fallback) {
  return {checkpoint.getCount(key, fallback),
          "'" + checkpoint.getKey(key) + "'"};
}

Dimension Decoder::readLayerDimension(const FormatName &key, int64_t layer,
                                      std::optional<int64_t> fallback) {
  return {checkpoint.getCountAtLayer(key, layer, fallback),
          "'" + checkpoint.getKey(key) + "'"};
}

Dimension Decoder::readIntermediateSize(int64_t layer) {
  return readLayerDimension({"feed_forward_length", "intermediate_size"},
                            layer);
}

double Decoder::readRmsNormEpsilon() {
  return checkpoint.getPositive(
      {"attention.layer_norm_rms_epsilon", "rms_norm_eps"});
}

Tensor Decoder::getTokenInput(llvm::StringRef name) {
  return builder.getInput(
      name, getDynamicTensorType(Dim::Tokens, {}, builder.getI32Type()));
}

Tensor Decoder::createVector(const std::string &name,
                             std::vector<float> values) {
  auto owner = std::make_shared<const std::vector<float>>(std::move(values));
  return builder.getWeight(name, {findEncoding("f32"),
                                  {std::ssize(*owner)},
                                  std::as_bytes(std::span(*owner)),
                                  owner});
}

Tensor Decoder::loadVector(const NamedTensor &tensor, const Dimension &size,
                           float offset) {
  requireShape(tensor, {size.value}, size.source);
  std::vector<float> values = readFloats(tensor);
  for (float &value : values)
    value = offset == 0 ? value : value + offset;
  return createVector(tensor.first, std::move(values));
}

Tensor Decoder::loadScale(const NamedTensor &tensor) {
  return loadVector(tensor, {1, "its role as a scale"});
}

Tensor Decoder::loadMatrix(const FormatName &name, const Dimension &rows,
                           const Dimension &columns) {
  const NamedTensor &tensor = checkpoint.getTensor(name);
  requireShape(tensor, {rows.value, columns.value}, (rows * columns).source);
  if (tensor.second.encoding->isInteger())
    fail({.hint = "download the model again"},
         "tensor '{}' is {}, but it must be floats or quantised floats",
         tensor.first, tensor.second.encoding->name);
  return builder.getWeight(tensor.first, tensor.second);
}

void Decoder::splitFusedLinear(
    const FormatName &fused,
    const std::vector<std::pair<FormatName, Dimension>> &parts) {
  for (const char *suffix : {".weight", ".bias"}) {
    const NamedTensor *tensor = checkpoint.findTensor(fused + suffix);
    if (!tensor)
      continue;
    const auto [fusedName, fusedData] = *tensor;
    std::vector<int64_t> shape = fusedData.shape;
    shape.resize(std::string_view(suffix) == ".bias" ? 1 : 2, 1);
    shape[0] = 0;
    for (const auto &[name, rows] : parts)
      shape[0] += rows.value;
    requireShape(*tensor, shape, parts.front().second.source);
    checkpoint.tensors.erase(fusedName);
    const size_t rowBytes = fusedData.bytes.size() / shape[0];
    size_t offset = 0;
    for (const auto &[name, rows] : parts) {
      WeightData part = fusedData;
      part.shape[0] = rows.value;
      part.bytes = fusedData.bytes.subspan(offset, rows.value * rowBytes);
      offset += part.bytes.size();
      const std::string partName = checkpoint.getName(name + suffix);
      if (!checkpoint.tensors.emplace(partName, std::move(part)).second)
        fail({.hint = "convert the model again"}, "it has both '{}' and '{}'",
             fusedName, partName);
    }
  }
}

Tensor Decoder::applyLinear(Tensor x, Tensor weight, const FormatName &name) {
  builder.setLoc(weight.getLoc());
  Tensor y = matmul(x, transpose(weight, {1, 0}));
  if (hasWeightScales)
    if (const NamedTensor *scale =
            checkpoint.findTensor(name + FormatName{".scale", ".weight_scale"}))
      y = y * loadScale(*scale);
  if (const NamedTensor *bias = checkpoint.findTensor(name + ".bias"))
    y = y + loadVector(*bias, {weight.getSize(0), "its matrix"});
  return y;
}

Tensor Decoder::applyLinear(Tensor x, const FormatName &name,
                            const Dimension &outputSize,
                            const Dimension &inputSize) {
  return applyLinear(x, loadMatrix(name + ".weight", outputSize, inputSize),
                     name);
}

Tensor Decoder::applyRmsNorm(Tensor x, const FormatName &name) {
  const int64_t size = x.getSize(-1);
  Tensor weight = loadVector(
      checkpoint.getTensor(name + ".weight"),
      size == hiddenSize.value ? hiddenSize : Dimension{size, "its input"},
      normWeightOffset);
  return rmsNorm(x, weight, readRmsNormEpsilon());
}

Tensor Decoder::applyGateUp(Tensor x, int64_t layer,
                            ActivationFunction activation) {
  const Dimension size = readIntermediateSize(layer);
  Tensor gate =
      activation(applyLinear(x, getMlpName(layer, "gate"), size, hiddenSize));
  return gate * applyLinear(x, getMlpName(layer, "up"), size, hiddenSize);
}

Tensor Decoder::applyDown(Tensor x, int64_t layer) {
  return applyLinear(x, getMlpName(layer, "down"), hiddenSize,
                     readIntermediateSize(layer));
}

Tensor Decoder::embedTokens() {
  const auto &shape = checkpoint.getTensor(kEmbeddings).second.shape;
  const Dimension rows =
      readDimension({"vocab_size", "vocab_size"}, shape.empty() ? 1 : shape[0]);
  builder.model.vocabularySize = rows.value;
  Tensor tokens = getTokenInput(step::kTokens);
  embeddings = loadMatrix(kEmbeddings, rows, hiddenSize);
  return gatherRows(embeddings, tokens);
}

Tensor Decoder::selectOutputRows(Tensor x) {
  return gatherRows(
      x, builder.getInput(
             step::kOutputRows,
             getDynamicTensorType(Dim::Outputs, {}, builder.getI32Type())));
}

Tensor Decoder::applyFinalNorm(Tensor x) {
  return applyRmsNorm(x, {"output_norm", "model.norm"});
}

Tensor Decoder::applyLmHead(Tensor x, bool isTiedByDefault) {
  const NamedTensor *head = checkpoint.findTensor(kLmHead + ".weight");
  const bool isTied = checkpoint.isGguf()
                          ? !head
                          : checkpoint.find<bool>({"", "tie_word_embeddings"})
                                .value_or(isTiedByDefault);
  // Some tied checkpoints store the table twice.
  if (isTied && (!head || std::ranges::equal(
                              head->second.bytes,
                              checkpoint.getTensor(kEmbeddings).second.bytes)))
    return applyLinear(x, embeddings, kLmHead);
  return applyLinear(x, kLmHead, getVocabularySize(), hiddenSize);
}

void Decoder::outputLogits(Tensor logits) {
  // A bias in the head's epilogue applies to every sampler on every device.
  std::vector<float> bias;
  for (const int64_t token : readSuppressedTokens(checkpoint)) {
    // Transformers and llama.cpp skip an id that is out of range.
    if (token < 0 || token >= logits.getSize(-1))
      continue;
    bias.resize(logits.getSize(-1));
    bias[token] = kSuppressedLogitBias;
  }
  if (!bias.empty())
    logits = logits + createVector("suppress_tokens", std::move(bias));
  builder.setLocation(step::kLogits);
  builder.addOutput(step::kLogits, logits);
  SampleOp::create(builder, logits);
}

void Decoder::buildHead(Tensor x) {
  outputLogits(applyLmHead(applyFinalNorm(selectOutputRows(x))));
}

} // namespace rlx::graph
