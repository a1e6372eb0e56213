#pragma once

#include "lib/Import/Layers/Decoder.h"

namespace rlx::graph {

/// One layer's routed experts, each a gated MLP.
class MixtureOfExperts {
public:
  /// `modulePath` is the layer's submodule in a Hugging Face checkpoint.
  MixtureOfExperts(Decoder &decoder, int64_t layer,
                   const std::string &modulePath = "mlp.");

  bool hasRouter();
  /// Uses `x` as the input of both the router and the experts.
  Tensor operator()(Tensor x) {
    return applyExperts(x, selectTopK(computeRouterLogits(x)));
  }

  Tensor computeRouterLogits(Tensor x);
  /// Returns the expert assignments. `expertScales` has a factor per expert.
  Tensor selectTopK(Tensor routerLogits, Tensor expertScales = {});
  Tensor applyExperts(Tensor x, Tensor assignments,
                      ActivationFunction activation = silu);

  const Dimension expertCount;
  FormatName routerName;
  /// Whether the routing weights of a token's experts are scaled to sum to 1.
  bool shouldRenormalize = true;

private:
  Tensor applyGroupedMatmul(Tensor x, Tensor assignments,
                            const std::string &role, const Dimension &rows,
                            const Dimension &columns);
  NamedTensor stackExperts(const std::string &role, const Dimension &rows,
                           const Dimension &columns);

  Decoder &decoder;
  Checkpoint &checkpoint;
  int64_t layer;
  std::string modulePath;
};

} // namespace rlx::graph
