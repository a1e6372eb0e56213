#include "lib/Import/Layers/GatedDeltaNet.h"

#include "lib/Weights/Values.h"

#include <cmath>

namespace rlx::graph {
namespace {

class GatedDeltaNet {
public:
  GatedDeltaNet(Decoder &decoder, int64_t layer)
      : decoder(decoder), checkpoint(decoder.checkpoint), layer(layer),
        valueHeadCount(decoder.readDimension(
            {"ssm.time_step_rank", "linear_num_value_heads"})),
        stateType(readStateType()),
        qkvSize{stateType.getChannelCount(),
                "the sizes of the linear attention"},
        outputSize{valueHeadCount.value * stateType.getValueSize(),
                   qkvSize.source} {}

  Tensor operator()(Tensor x) {
    const FormatName qkvName = getName("attn_qkv", "in_proj_qkv"),
                     gateName = getName("attn_gate", "in_proj_z"),
                     alphaName = getName("ssm_alpha", "in_proj_a"),
                     betaName = getName("ssm_beta", "in_proj_b");
    decoder.splitFusedLinear(getName("attn_qkv_gate", ""),
                             {{qkvName, qkvSize}, {gateName, outputSize}});
    decoder.splitFusedLinear(
        getName("ssm_beta_alpha", ""),
        {{betaName, valueHeadCount}, {alphaName, valueHeadCount}});
    auto project = [&](const FormatName &name, const Dimension &size) {
      return decoder.applyLinear(x, name, size, decoder.hiddenSize);
    };
    Tensor qkv = project(qkvName, qkvSize);
    Tensor gate = silu(project(gateName, outputSize));
    Tensor beta = sigmoid(project(betaName, valueHeadCount));
    Tensor decay = computeLogDecay(project(alphaName, valueHeadCount));
    Tensor convWeight = loadConvWeight();
    Tensor normWeight = decoder.loadVector(
        checkpoint.getTensor(getName("ssm_norm", "norm") + ".weight"),
        {stateType.getValueSize(), qkvSize.source});

    ModelBuilder &builder = decoder.builder;
    const float epsilon = decoder.readRmsNormEpsilon();
    // A GGUF has no key for the constant that transformers uses here.
    const float keyEpsilon = checkpoint.isGguf() ? epsilon : 1e-6F;
    // llama.cpp's converter reorders the value heads so that head h uses key
    // head h % keyHeadCount. Ollama's records whether it did.
    const bool isCyclic = checkpoint.find<bool>({"ssm.v_head_reordered", ""})
                              .value_or(checkpoint.isGguf());
    const std::string stateName = "blk." + std::to_string(layer) + ".delta";
    builder.setLocation(stateName);
    Tensor y = builder.make<GatedDeltaOp>(
        gate.getType(), builder.make<StateOp>(stateType, stateName), qkv,
        convWeight, decay, beta, normWeight, gate, llvm::APFloat(epsilon),
        llvm::APFloat(keyEpsilon), isCyclic);
    return decoder.applyLinear(y, getName("ssm_out", "out_proj"),
                               decoder.hiddenSize, outputSize);
  }

private:
  FormatName getName(const char *gguf, const char *huggingFace) const {
    return getLayerName(
        layer,
        {gguf, *huggingFace ? std::string("linear_attn.") + huggingFace : ""});
  }

  DeltaStateType readStateType() {
    const int64_t valueSize =
        checkpoint.getCount({"ssm.inner_size", "linear_value_head_dim"}) /
        (checkpoint.isGguf() ? valueHeadCount.value : 1);
    const int64_t keyHeadCount =
        checkpoint.getCount({"ssm.group_count", "linear_num_key_heads"});
    const int64_t keySize =
        checkpoint.getCount({"ssm.state_size", "linear_key_head_dim"});
    const int64_t convKernelSize =
        checkpoint.getCount({"ssm.conv_kernel", "linear_conv_kernel_dim"});
    mlir::MLIRContext *context = decoder.builder.getContext();
    std::string cause;
    const mlir::ScopedDiagnosticHandler handler(
        context, [&](mlir::Diagnostic &error) { cause = error.str(); });
    auto type = DeltaStateType::getChecked(
        [&] { return mlir::emitError(decoder.builder.getLoc()); }, context,
        keyHeadCount, keySize, valueHeadCount.value, valueSize, convKernelSize);
    if (!type)
      fail({.hint = "use another model"},
           "its linear attention is not supported: {}", cause);
    return type;
  }

  /// -exp(A_log) * softplus(alpha + dt_bias). A GGUF stores -exp(A_log).
  Tensor computeLogDecay(Tensor alpha) {
    Tensor timeStep = softplus(
        alpha + decoder.loadVector(
                    checkpoint.getTensor(getName("ssm_dt.bias", "dt_bias")),
                    valueHeadCount));
    const NamedTensor &tensor = checkpoint.getTensor(getName("ssm_a", "A_log"));
    requireShape(tensor, {valueHeadCount.value}, valueHeadCount.source);
    std::vector<float> rates = readFloats(tensor);
    for (float &rate : rates)
      rate = checkpoint.isGguf() ? rate : -std::exp(rate);
    return timeStep * decoder.createVector(tensor.first, std::move(rates));
  }

  /// Transposes the stored [channels, kernel size] matrix.
  Tensor loadConvWeight() {
    const NamedTensor &tensor =
        checkpoint.getTensor(getName("ssm_conv1d", "conv1d") + ".weight");
    const int64_t channelCount = qkvSize.value;
    const int64_t kernelSize = stateType.getConvKernelSize();
    requireShape(tensor,
                 checkpoint.isGguf()
                     ? std::vector<int64_t>{channelCount, kernelSize}
                     : std::vector<int64_t>{channelCount, 1, kernelSize},
                 qkvSize.source);
    const std::vector<float> stored = readFloats(tensor);
    std::vector<float> transposed(stored.size());
    for (const auto [index, value] : llvm::enumerate(stored))
      transposed[index % kernelSize * channelCount + index / kernelSize] =
          value;
    return decoder.builder.getWeight(
        tensor.first,
        createOwnedWeight(*findEncoding("f32"), {kernelSize, channelCount},
                          std::as_bytes(std::span(transposed))));
  }

  Decoder &decoder;
  Checkpoint &checkpoint;
  int64_t layer;
  Dimension valueHeadCount;
  DeltaStateType stateType;
  Dimension qkvSize, outputSize;
};

} // namespace

Tensor applyGatedDeltaNet(Decoder &decoder, int64_t layer, Tensor x) {
  return GatedDeltaNet(decoder, layer)(x);
}

} // namespace rlx::graph
