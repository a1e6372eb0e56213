#include "lib/Import/Layers/SelfAttention.h"

#include <cmath>
#include <cstring>

namespace rlx::graph {

Dimension readHeadSize(Decoder &decoder, const char *ggufSuffix) {
  auto getKey = [&](const std::string &gguf) {
    return FormatName{gguf + ggufSuffix, "head_dim"};
  };
  const Dimension keySize = decoder.readDimension(
      getKey("attention.key_length"),
      decoder.hiddenSize.value /
          decoder.checkpoint.getCountAtLayer(kHeadCount, 0));
  const Dimension valueSize =
      decoder.readDimension(getKey("attention.value_length"), keySize.value);
  if (valueSize.value != keySize.value)
    fail({.hint = "only equal sizes are supported"},
         "{} is {}, but the key size is {}", valueSize.source, valueSize.value,
         keySize.value);
  return keySize;
}

AttentionOptions readAttentionOptions(Decoder &decoder, RopeStyle ropeStyle) {
  const Dimension headSize = readHeadSize(decoder);
  return {headSize, buildRopeTables(decoder, ropeStyle,
                                    readRope(decoder, headSize.value))};
}

SelfAttention::SelfAttention(Decoder &decoder, int64_t layer,
                             AttentionOptions layerOptions)
    : options(std::move(layerOptions)),
      headCount(decoder.readLayerDimension(kHeadCount, layer)),
      kvHeadCount(decoder.readLayerDimension(
          {"attention.head_count_kv", "num_key_value_heads"}, layer,
          headCount.value)),
      decoder(decoder), layer(layer) {
  if (headCount.value % kvHeadCount.value != 0)
    fail({.hint = "convert the model again"},
         "{} is {}, which is not a multiple of {}={}", headCount.source,
         headCount.value, kvHeadCount.source, kvHeadCount.value);
  Dimension queryRows = headCount * options.headSize;
  queryRows.value *= options.hasOutputGate ? 2 : 1;
  decoder.splitFusedLinear(
      getProjectionName("qkv"),
      {{getProjectionName("q"), queryRows},
       {getProjectionName("k"), kvHeadCount * options.headSize},
       {getProjectionName("v"), kvHeadCount * options.headSize}});
}

FormatName SelfAttention::getProjectionName(const std::string &role) const {
  return getLayerName(layer, {"attn_" + role, "self_attn." + role + "_proj"});
}

Tensor SelfAttention::project(Tensor x, const std::string &role) {
  const Dimension &count = role == "q" ? headCount : kvHeadCount;
  return reshape(decoder.applyLinear(x, getProjectionName(role),
                                     count * options.headSize,
                                     decoder.hiddenSize),
                 {kSymbolic, count.value, options.headSize.value});
}

/// In the stored matrix, each head's query rows (half 0) are followed by its
/// gate rows (half 1).
Tensor SelfAttention::projectGatedQueryHalf(Tensor x, int half,
                                            const char *suffix) {
  const Dimension rows = headCount * options.headSize;
  const int64_t headSize = options.headSize.value;
  const int64_t columns = decoder.hiddenSize.value;
  const NamedTensor &fused =
      decoder.checkpoint.getTensor(getProjectionName("q") + ".weight");
  requireShape(fused, {2 * rows.value, columns}, rows.source);
  WeightData part{fused.second.encoding, {rows.value, columns}};
  part.derive = [=, source = fused.second](int64_t first, int64_t count,
                                           std::byte *out) {
    const int64_t rowBytes = source.getRowBytes();
    for (int64_t row = first; row < first + count; ++row, out += rowBytes) {
      const int64_t sourceRow = row + (row / headSize + half) * headSize;
      std::memcpy(out, &source.bytes[sourceRow * rowBytes], rowBytes);
    }
  };
  const FormatName name = getProjectionName("q") + suffix;
  return decoder.applyLinear(
      x,
      decoder.builder.getWeight(decoder.checkpoint.getName(name + ".weight"),
                                std::move(part)),
      name);
}

Tensor SelfAttention::applyNormAndRope(Tensor heads, const std::string &role) {
  if (options.hasQkNorm)
    heads = decoder.applyRmsNorm(
        heads, getLayerName(layer, FormatName{"attn_", "self_attn."} +
                                       role.c_str() + "_norm"));
  const auto &[style, cos, sin] = options.rope;
  if (!cos)
    return heads;
  return decoder.builder.make<RopeOp>(heads.getType(), style, heads, cos, sin);
}

Tensor SelfAttention::storeKeysAndValues(Tensor keys, Tensor values) {
  ModelBuilder &builder = decoder.builder;
  const std::string stateName = "blk." + std::to_string(layer) + ".kv";
  builder.setLocation(stateName);
  auto type = KvCacheType::get(builder.getContext(), kvHeadCount.value,
                               options.headSize.value, options.headSize.value,
                               builder.getF16Type(), options.window);
  return builder.make<KvStoreOp>(type, builder.make<StateOp>(type, stateName),
                                 keys, values);
}

Tensor SelfAttention::attend(Tensor queries, Tensor cache, Tensor gate) {
  ModelBuilder &builder = decoder.builder;
  const double scale =
      options.scale.value_or(1 / std::sqrt(double(options.headSize.value)));
  Tensor heads =
      builder.make<PagedAttentionOp>(queries, cache, scale, options.window);
  return reshape(gate ? heads * gate : heads,
                 {kSymbolic, headCount.value * options.headSize.value});
}

Tensor SelfAttention::computeHeads(Tensor x) {
  const Shape queryShape{kSymbolic, headCount.value, options.headSize.value};
  Tensor queries = applyNormAndRope(
      options.hasOutputGate
          ? reshape(projectGatedQueryHalf(x, 0, ".query"), queryShape)
          : project(x, "q"),
      "q");
  Tensor gate = options.hasOutputGate
                    ? sigmoid(projectGatedQueryHalf(x, 1, ".gate"))
                    : Tensor();
  Tensor keys = applyNormAndRope(project(x, "k"), "k");
  Tensor cache = storeKeysAndValues(keys, project(x, "v"));
  return attend(queries, cache, gate ? reshape(gate, queryShape) : gate);
}

Tensor SelfAttention::projectOutput(Tensor heads) {
  return decoder.applyLinear(
      heads, getLayerName(layer, {"attn_output", "self_attn.o_proj"}),
      decoder.hiddenSize, headCount * options.headSize);
}

} // namespace rlx::graph
