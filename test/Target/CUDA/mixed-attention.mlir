// RUN: rlxc-opt %s --fuse-ops --select-kernel-configs --emit-kernels | FileCheck %s

!heads = tensor<?x2x128xf32, #rlx.dim<tokens>>
!cache = !rlx.kv_cache<heads 2, key 128, value 128, f16>

// CHECK: plan.tile_tokens = 128
// CHECK-LABEL: func.func @attention_tiles_0
// CHECK: kernel.set_max_registers{{.*}}count = 232{{.*}}increase
// CHECK: kernel.wgmma{{.*}}transpose_b
// CHECK: kernel.bulk_copy

// Decode rows store their own keys, so a step without tiles runs one kernel.
// CHECK-LABEL: plan.program "main"
// CHECK: @kv_store_0({{.*}} grid <16 * Tiles>, <2>
// CHECK: @attention_tiles_0({{.*}} grid <2>, <1>, <1 * Tiles>
// CHECK: @attention_0({{.*}} grid <2>, <{{[0-9]+}} * DecodeRows ceildiv 64>
func.func @main() {
  %q = rlx.input "q" : !heads
  %old = rlx.state "kv" : !cache
  %new = rlx.kv_store %old, %q, %q : !cache, !heads, !heads
  %y = rlx.paged_attention %q, %new scale 1.0 : (!heads, !cache) -> !heads
  rlx.output "y" %y : !heads
  return
}
