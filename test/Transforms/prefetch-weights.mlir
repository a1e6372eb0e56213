// RUN: rlxc-opt %s --route-matmuls --fuse-ops --foresee-weights --defer-norm-scale --select-kernel-configs --emit-kernels | FileCheck %s

#tokens = #rlx.dim<tokens>
!x = tensor<?x1024xf32, #tokens>
!heads = tensor<?x8x128xf32, #tokens>
!wide = tensor<?x32768xf32, #tokens>
!cache = !rlx.kv_cache<heads 8, key 128, value 128, f16>

// The matmul before attention prefetches the second after it, and uses none of it.
// CHECK: kernel.bulk_prefetch
// CHECK-NOT: kernel.bulk_prefetch
// CHECK: %[[UP:.*]] = plan.buffer weight "up"
// CHECK: plan.dispatch "q" {{.*}}%[[UP]]{{.*}}used_bytes = [{{.*}}#plan.extent<0>
// CHECK: plan.dispatch "o"
// CHECK-NOT: used_bytes
// CHECK: plan.dispatch "up" {{.*}}%[[UP]]
func.func @main() attributes {rlx.bounds = {tokens = 1}} {
  %x = rlx.input "x" : !x
  %wq = rlx.weight "q" as <gguf_q8_0> in panels : tensor<1024x1024xf32>
  %flat = rlx.dequant_matmul %x, %wq : (!x, tensor<1024x1024xf32>) -> !x
  %q = rlx.reshape %flat : !x to !heads
  %old = rlx.state "kv" : !cache
  %new = rlx.kv_store %old, %q, %q : !cache, !heads, !heads
  %seen = rlx.paged_attention %q, %new scale 1.0 : (!heads, !cache) -> !heads
  %joined = rlx.reshape %seen : !heads to !x
  %wo = rlx.weight "o" as <gguf_q8_0> in panels : tensor<1024x1024xf32>
  %o = rlx.dequant_matmul %joined, %wo : (!x, tensor<1024x1024xf32>) -> !x
  %wup = rlx.weight "up" as <gguf_q8_0> in panels : tensor<32768x1024xf32>
  %y = rlx.dequant_matmul %o, %wup : (!x, tensor<32768x1024xf32>) -> !wide
  rlx.output "y" %y : !wide
  return
}
