#pragma once

#include "lib/Codegen/Builder/Kernel.h"
#include "lib/Target/CUDA/GpuTargetInfo.h"
#include "lib/Target/Tuning.h"

namespace rlx::cuda {

/// Up to this many tokens, decode attention takes every row of a step. In a
/// larger program it takes only the runs of one token.
constexpr int64_t kMaxDecodeTokenCount = 16;
/// The most tokens in an entry of the input `tiles`.
constexpr int kTileTokenCount = 128;

/// Returns an `#rlx.attention_config` or an `#rlx.mixed_attention_config`.
mlir::Attribute selectAttentionConfig(graph::PagedAttentionOp op,
                                      const GpuTargetInfo &target,
                                      const codegen::Tuning &tuning);
void emitAttention(codegen::FusionKernelBuilder &kernels);

/// The rows of a step that a kernel takes.
enum class StepRows : uint8_t { All, DecodeRows, Tiles };

/// A dispatch's rows, as ranges of one sequence's consecutive tokens.
struct TokenRanges {
  struct Range {
    codegen::Val first, count;
  };

  /// `rows` is not `All`.
  explicit TokenRanges(StepRows rows) : isTiles(rows == StepRows::Tiles) {}

  int getMaxLength() const { return isTiles ? kTileTokenCount : 1; }
  plan::Extent getCount() const {
    return isTiles ? plan::Symbol::Tiles : plan::Symbol::DecodeRows;
  }
  Range loadRange(codegen::Kernel &kernel, codegen::Val index) const;

  bool isTiles;
};

/// `rows` is `All` or `Tiles`.
void emitKvStore(codegen::FusionKernelBuilder &kernels, StepRows rows);
/// `rows` is `All` or `DecodeRows`.
void emitDecodeAttention(codegen::FusionKernelBuilder &kernels,
                         graph::AttentionConfigAttr config, StepRows rows);
void emitMmaPrefillAttention(codegen::FusionKernelBuilder &kernels,
                             graph::AttentionConfigAttr config,
                             TokenRanges ranges);
void emitWgmmaPrefillAttention(codegen::FusionKernelBuilder &kernels,
                               graph::AttentionConfigAttr config,
                               TokenRanges ranges);

} // namespace rlx::cuda
