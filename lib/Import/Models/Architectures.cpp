#include "lib/Import/Models/Architectures.h"

namespace rlx::graph {

const Architecture &getArchitecture(Checkpoint::Format format,
                                    std::string_view name) {
  static const std::vector<Architecture> architectures = {
      {{"bitnet", "bitnet"}, buildBitNet, normalizeBitNet},
      {{"gemma3", "gemma3_text"}, buildGemma3, normalizeGemma3},
      {{"gemma4", "gemma4_text"}, buildGemma4, normalizeGemma4},
      {{"", "gemma4_unified_text"}, buildGemma4, normalizeGemma4Unified},
      {{"gpt2", "gpt2"}, buildGpt2, normalizeGpt2},
      {{"llama", "llama"}, buildLlama, normalizeLlama},
      {{"", "ministral"}, buildMistral, normalizeMistral},
      {{"", "mistral"}, buildMistral, normalizeMistral},
      {{"", "mixtral"}, buildMixtral, normalizeMixtral},
      {{"phi3", "phi3"}, buildPhi3, normalizePhi3},
      {{"qwen2", "qwen2"}, buildQwen2, normalizeQwen},
      {{"qwen3", "qwen3"}, buildQwen3, normalizeQwen},
      {{"qwen35", "qwen3_5_text"}, buildQwen35, normalizeQwen35},
      {{"qwen35moe", "qwen3_5_moe_text"}, buildQwen35Moe, normalizeQwen35},
      {{"qwen3moe", "qwen3_moe"}, buildQwen3Moe, normalizeQwen},
  };
  std::vector<std::string> supported;
  for (const Architecture &architecture : architectures) {
    const std::string &candidate = format == Checkpoint::Format::Gguf
                                       ? architecture.name.gguf
                                       : architecture.name.huggingFace;
    if (candidate.empty())
      continue;
    if (candidate == name)
      return architecture;
    supported.push_back(candidate);
  }
  fail({.hint = formatText("the supported ones are {}", formatList(supported))},
       "the architecture '{}' is not supported", name);
}

} // namespace rlx::graph
