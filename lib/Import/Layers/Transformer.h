// The pre-norm transformer stack, and config checks that several architectures
// share.
#pragma once

#include "lib/Import/Layers/SelfAttention.h"

namespace rlx::graph {

void rejectExperts(Checkpoint &checkpoint);
void rejectSlidingWindow(Checkpoint &checkpoint);
/// Throws if `key` names an activation that is not in `supported`.
void requireActivation(Checkpoint &checkpoint, const FormatName &key,
                       const std::vector<std::string> &supported);
void requireSilu(Checkpoint &checkpoint);

inline const FormatName kSlidingWindow{"attention.sliding_window",
                                       "sliding_window"};
/// Whether each layer has sliding-window attention, if the config lists that.
std::optional<std::vector<bool>> findSlidingLayers(Checkpoint &checkpoint);
/// The window size, or 0 if there is none or it covers the trained context.
int64_t readSlidingWindow(Decoder &decoder);

/// Takes the normalised hidden states and the layer's index.
using Sublayer = llvm::function_ref<Tensor(Tensor, int64_t)>;

/// Each layer computes x += attention(rmsNorm(x)), then x += mlp(rmsNorm(x)).
Tensor buildPreNormLayers(Decoder &decoder, Tensor x, Sublayer attention,
                          Sublayer mlp);

struct TransformerOptions {
  RopeStyle ropeStyle = RopeStyle::NeoX;
  bool hasQkNorm = false;
  /// If false, a config that selects a window is rejected.
  bool supportsSlidingWindow = false;
  /// By default a SwiGLU MLP, and a config with experts is rejected.
  Sublayer mlp = nullptr;
};

/// A whole Llama-style model, from the embedding to the logits.
void buildTransformer(Decoder &decoder, const TransformerOptions &options);

} // namespace rlx::graph
