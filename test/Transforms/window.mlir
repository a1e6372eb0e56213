// RUN: rlxc-opt %s --fuse-ops --defer-norm-scale --select-kernel-configs --emit-kernels | FileCheck %s

#tokens = #rlx.dim<tokens>
!cache = !rlx.kv_cache<heads 1, key 32, value 32, f16, window 100>
!heads = tensor<?x1x32xf32, #tokens>

// The cache has a window's pages, and the gate needs no kernel of its own.
// CHECK: module attributes {{.*}} plan.window = 100 : i64}
// CHECK-DAG: plan.buffer state "kv" <8192 * WindowPages>
// CHECK-DAG: plan.buffer input "window_table"
// CHECK: plan.dispatch "attention"
// CHECK-NOT: plan.dispatch
func.func @main() attributes {rlx.bounds = {tokens = 1}} {
  %x = rlx.input "x" : !heads
  %gate = rlx.input "gate" : !heads
  %old = rlx.state "kv" : !cache
  %new = rlx.kv_store %old, %x, %x : !cache, !heads, !heads
  %o = rlx.paged_attention %x, %new scale 1.0 {window = 100} : (!heads, !cache) -> !heads
  %y = rlx.binary mul %o, %gate : (!heads, !heads) -> !heads
  rlx.output "y" %y : !heads
  return
}
