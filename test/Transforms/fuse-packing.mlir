// RUN: rlxc-opt %s --route-matmuls --fuse-ops --defer-norm-scale --select-kernel-configs --emit-kernels | FileCheck %s

#tokens = #rlx.dim<tokens>
!x = tensor<?x256xf32, #tokens>
!heads = tensor<?x2x128xf32, #tokens>
!w = tensor<256x256xf32>
!cache = !rlx.kv_cache<heads 2, key 128, value 128, f16>

// Attention's result fits in f16, so its kernel packs it.
// CHECK-LABEL: plan.program "plain"
// CHECK-NOT: @stage
// CHECK: @attention
// CHECK-NOT: @stage
// CHECK: @matvec_mma
func.func @plain() attributes {rlx.bounds = {tokens = 16}} {
  %x = rlx.input "x" : !x
  %q = rlx.reshape %x : !x to !heads
  %old = rlx.state "kv" : !cache
  %new = rlx.kv_store %old, %q, %q : !cache, !heads, !heads
  %seen = rlx.paged_attention %q, %new scale 1.0 : (!heads, !cache) -> !heads
  %joined = rlx.reshape %seen : !heads to !x
  %w = rlx.weight "o" as <gguf_q8_0> in panels : !w
  %y = rlx.dequant_matmul %joined, %w : (!x, !w) -> !x
  rlx.output "y" %y : !x
  return
}

// After an epilogue it may not.
// CHECK-LABEL: plan.program "gated"
// CHECK: @attention
// CHECK: @stage
// CHECK: @matvec_mma
func.func @gated() attributes {rlx.bounds = {tokens = 16}} {
  %x = rlx.input "x" : !x
  %q = rlx.reshape %x : !x to !heads
  %old = rlx.state "kv" : !cache
  %new = rlx.kv_store %old, %q, %q : !cache, !heads, !heads
  %seen = rlx.paged_attention %q, %new scale 1.0 : (!heads, !cache) -> !heads
  %gated = rlx.binary mul %seen, %q : (!heads, !heads) -> !heads
  %joined = rlx.reshape %gated : !heads to !x
  %w = rlx.weight "o" as <gguf_q8_0> in panels : !w
  %y = rlx.dequant_matmul %joined, %w : (!x, !w) -> !x
  rlx.output "y" %y : !x
  return
}
