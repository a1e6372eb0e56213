#pragma once

#include "lib/Import/Checkpoint/Checkpoint.h"

namespace rlx::graph {

class Decoder;

struct Architecture {
  /// `general.architecture` and `model_type`.
  FormatName name;
  /// Builds the entry point `main`.
  void (*build)(Decoder &);
  /// For a Hugging Face directory: sets the defaults of the architecture's
  /// config class, and rewrites keys and tensors to the form that `build`
  /// reads.
  void (*normalize)(Checkpoint &);
};

/// Throws `Error`, listing the supported architectures.
const Architecture &getArchitecture(Checkpoint::Format format,
                                    std::string_view name);

void buildBitNet(Decoder &decoder);
void buildGemma3(Decoder &decoder);
void buildGemma4(Decoder &decoder);
void buildGpt2(Decoder &decoder);
void buildLlama(Decoder &decoder);
void buildMistral(Decoder &decoder);
void buildMixtral(Decoder &decoder);
void buildPhi3(Decoder &decoder);
void buildQwen2(Decoder &decoder);
void buildQwen3(Decoder &decoder);
void buildQwen35(Decoder &decoder);
void buildQwen35Moe(Decoder &decoder);
void buildQwen3Moe(Decoder &decoder);

void normalizeBitNet(Checkpoint &checkpoint);
void normalizeGemma3(Checkpoint &checkpoint);
void normalizeGemma4(Checkpoint &checkpoint);
void normalizeGemma4Unified(Checkpoint &checkpoint);
void normalizeGpt2(Checkpoint &checkpoint);
void normalizeLlama(Checkpoint &checkpoint);
void normalizeMistral(Checkpoint &checkpoint);
void normalizeMixtral(Checkpoint &checkpoint);
void normalizePhi3(Checkpoint &checkpoint);
void normalizeQwen(Checkpoint &checkpoint);
void normalizeQwen35(Checkpoint &checkpoint);

} // namespace rlx::graph
