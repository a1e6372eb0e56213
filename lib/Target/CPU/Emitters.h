// One emitter for each kind of fusion. No result depends on which thread runs
// a block, or on the thread count.
#pragma once

#include "lib/Codegen/Builder/Kernel.h"
#include "lib/Target/CPU/Isa.h"
#include "lib/Target/Tuning.h"

namespace rlx::cpu {

graph::CpuMatMulConfigAttr selectMatMulConfig(graph::FusionOp fusion,
                                              const Isa &isa,
                                              const codegen::Tuning &tuning);
graph::AttentionConfigAttr selectAttentionConfig(graph::PagedAttentionOp op,
                                                 const Isa &isa,
                                                 const codegen::Tuning &tuning);

void emitLoop(codegen::FusionKernelBuilder &kernels);
void emitNorm(codegen::FusionKernelBuilder &kernels);
void emitPackActivations(codegen::FusionKernelBuilder &kernels, const Isa &isa);
void emitMatMul(codegen::FusionKernelBuilder &kernels, const Isa &isa);
void emitGatedDelta(codegen::FusionKernelBuilder &kernels);
void emitKvStore(codegen::FusionKernelBuilder &kernels);
void emitAttention(codegen::FusionKernelBuilder &kernels);

} // namespace rlx::cpu
