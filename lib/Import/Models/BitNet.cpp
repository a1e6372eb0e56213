// BitNet b1.58: ternary matrices with a per-tensor scale, and an extra RMS norm
// before each sublayer's output projection.
#include "lib/Import/Layers/Transformer.h"
#include "lib/Import/Models/Architectures.h"
#include "lib/Weights/Quantise.h"
#include "lib/Weights/Values.h"

#include <nlohmann/json.hpp>

#include <cmath>

namespace rlx::graph {
namespace {

/// Writes a row's values, each -1, 0 or 1.
using RowReader = std::function<void(int64_t row, std::span<float> out)>;

/// TQ2_0 if the rows are whole blocks of it, and otherwise f32.
WeightData createTernaryMatrix(int64_t rows, int64_t columns,
                               RowReader readRow) {
  WeightData floats{findEncoding("f32"), {rows, columns}};
  floats.derive = [=, readRow = std::move(readRow)](
                      int64_t first, int64_t count, std::byte *out) {
    std::vector<float> values(columns);
    for (int64_t row = first; row < first + count; ++row) {
      readRow(row, values);
      out = std::ranges::copy(std::as_bytes(std::span(values)), out).out;
    }
  };
  return columns % 256 == 0 ? encodeAsTernary(floats) : floats;
}

/// Bits 2i and 2i + 1 of each byte hold value + 1 for quarter i of the rows.
WeightData unpackTernary(const WeightData &packed) {
  const int64_t quarter = packed.getRowCount();
  const int64_t columns = packed.getColumnCount();
  return createTernaryMatrix(
      4 * quarter, columns, [=](int64_t row, std::span<float> out) {
        auto bytes = packed.bytes.subspan(row % quarter * columns);
        for (int64_t column = 0; column < columns; ++column)
          out[column] =
              (std::to_integer<int>(bytes[column]) >> row / quarter * 2 & 3) -
              1;
      });
}

/// Applies absmean quantisation to master weights, and returns the scale.
float quantiseToTernary(WeightData &weight) {
  std::vector<double> sums(weight.getRowCount());
  allRowsSatisfy(weight, [&](int64_t row, std::span<const float> values) {
    for (float value : values)
      sums[row] += std::abs(value);
    return true;
  });
  const float mean = std::max(llvm::sum_of(sums) / weight.getRowCount() /
                                  weight.getColumnCount(),
                              1e-5);
  weight = createTernaryMatrix(
      weight.getRowCount(), weight.getColumnCount(),
      [=, source = weight](int64_t row, std::span<float> out) {
        decodeFloats(*source.encoding,
                     &source.bytes[row * source.getRowBytes()], out);
        for (float &value : out)
          value = std::clamp(std::rint(value / mean), -1.0F, 1.0F);
      });
  return mean;
}

} // namespace

/// Converts each quantised matrix to ternary values and a multiplier.
void normalizeBitNet(Checkpoint &checkpoint) {
  checkpoint.setDefaults({{"max_position_embeddings", 2048},
                          {"rms_norm_eps", 1e-5},
                          {"rope_theta", 5e5}});
  const FormatName key{"", "quantization_config"};
  const auto config = checkpoint.find<Metadata>(key);
  if (!config)
    return;
  const bool isAutoBitLinear =
      config->find<std::string>("linear_class") == "autobitlinear";
  const bool isOnline =
      config->find<std::string>("quantization_mode") == "online";
  if (config->find<bool>("use_rms_norm") == true ||
      (isOnline && !isAutoBitLinear))
    checkpoint.rejectFeature(key, "a linear layer other than BitNet b1.58's");
  const auto floatModules =
      config->find<std::vector<std::string>>("modules_to_not_convert");
  for (const std::string &module : floatModules.value_or({}))
    if (module != "lm_head")
      checkpoint.rejectFeature(key, "the unquantised module '" + module + "'");

  for (auto &[name, weight] : checkpoint.tensors) {
    if (!name.ends_with("_proj.weight") || weight.shape.size() != 2)
      continue;
    if (isOnline ? !weight.encoding->isFloat() : weight.encoding->name != "u8")
      fail({.hint = "download the model again"},
           "tensor '{}' is {}, which '{}' contradicts", name,
           weight.encoding->name, key.huggingFace);
    float multiplier = 0;
    if (isOnline) {
      multiplier = quantiseToTernary(weight);
    } else {
      weight = unpackTernary(weight);
      const NamedTensor &stored = checkpoint.getTensor({"", name + "_scale"});
      requireShape(stored, {1}, "its role as a scale");
      multiplier = readFloats(stored).front();
      multiplier = isAutoBitLinear ? multiplier : 1 / multiplier;
    }
    checkpoint.tensors[name + "_scale"] = createOwnedWeight(
        *findEncoding("f32"), {1}, std::as_bytes(std::span(&multiplier, 1)));
  }
}

void buildBitNet(Decoder &decoder) {
  Checkpoint &checkpoint = decoder.checkpoint;
  rejectExperts(checkpoint);
  rejectSlidingWindow(checkpoint);
  const FormatName key{"hidden_activation", "hidden_act"};
  requireActivation(checkpoint, key, {"silu", "relu2"});
  const bool isSilu = checkpoint.find<std::string>(key).value_or(
                          checkpoint.isGguf() ? "silu" : "relu2") == "silu";
  decoder.hasWeightScales = true;
  Tensor embedded = decoder.embedTokens();
  const AttentionOptions options =
      readAttentionOptions(decoder, RopeStyle::NeoX);
  decoder.buildHead(buildPreNormLayers(
      decoder, embedded,
      [&](Tensor x, int64_t layer) {
        SelfAttention attention(decoder, layer, options);
        return attention.projectOutput(decoder.applyRmsNorm(
            attention.computeHeads(x),
            getLayerName(layer, {"attn_sub_norm", "self_attn.attn_sub_norm"})));
      },
      [&](Tensor x, int64_t layer) {
        Tensor y = decoder.applyRmsNorm(
            decoder.applyGateUp(x, layer, isSilu ? silu : squaredRelu),
            getLayerName(layer, {"ffn_sub_norm", "mlp.ffn_sub_norm"}));
        return decoder.applyDown(y, layer);
      }));
}

} // namespace rlx::graph
