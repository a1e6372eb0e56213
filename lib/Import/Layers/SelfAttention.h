#pragma once

#include "lib/Import/Layers/Rope.h"

namespace rlx::graph {

inline const FormatName kHeadCount{"attention.head_count",
                                   "num_attention_heads"};

struct AttentionOptions {
  Dimension headSize;
  RopeTables rope;
  /// Whether each query and key head has an RMS norm before rope.
  bool hasQkNorm = false;
  /// Whether the query projection also yields a sigmoid gate for the output.
  bool hasOutputGate = false;
  /// The sliding window's size in positions; 0 for full attention.
  int64_t window = 0;
  /// Multiplies the scores. By default 1 / sqrt(headSize).
  std::optional<double> scale;
};

/// `ggufSuffix` is appended to the GGUF keys.
Dimension readHeadSize(Decoder &decoder, const char *ggufSuffix = "");
/// For a model whose layers all have the same head size and rope.
AttentionOptions readAttentionOptions(Decoder &decoder, RopeStyle ropeStyle);

/// One layer's grouped-query attention. An architecture that deviates from
/// `operator()` calls the individual steps.
class SelfAttention {
public:
  SelfAttention(Decoder &decoder, int64_t layer, AttentionOptions options);

  Tensor operator()(Tensor x) { return projectOutput(computeHeads(x)); }
  /// Every step before the output projection.
  Tensor computeHeads(Tensor x);

  /// `role` is "q", "k" or "v".
  FormatName getProjectionName(const std::string &role) const;
  /// Returns [tokens, heads, headSize].
  Tensor project(Tensor x, const std::string &role);
  Tensor applyNormAndRope(Tensor heads, const std::string &role);
  /// Returns the layer's updated KV cache.
  Tensor storeKeysAndValues(Tensor keys, Tensor values);
  /// Returns [tokens, headCount * headSize], multiplied by `gate` if not null.
  Tensor attend(Tensor queries, Tensor cache, Tensor gate = {});
  Tensor projectOutput(Tensor heads);

  const AttentionOptions options;
  const Dimension headCount;
  const Dimension kvHeadCount;

private:
  Tensor projectGatedQueryHalf(Tensor x, int half, const char *suffix);

  Decoder &decoder;
  int64_t layer;
};

} // namespace rlx::graph
