// RUN: rlxc-opt %s --specialise-programs --fuse-ops --defer-norm-scale --select-kernel-configs --emit-kernels | FileCheck %s
// RUN: rlxc-opt %s --fuse-ops=target=cpu:x86-64-v3 --defer-norm-scale --select-kernel-configs=target=cpu:x86-64-v3 --emit-kernels=target=cpu:x86-64-v3 \
// RUN:   | FileCheck %s --check-prefix=ONE
// RUN: rlxc-opt %s --fuse-ops=target=metal --defer-norm-scale --select-kernel-configs=target=metal --emit-kernels=target=metal \
// RUN:   | FileCheck %s --check-prefix=ONE

#tokens = #rlx.dim<tokens>
!state = !rlx.delta_state<keys 1 x 32, values 2 x 32, conv 4>
!mixed = tensor<?x128xf32, #tokens>
!heads = tensor<?x2xf32, #tokens>
!values = tensor<?x64xf32, #tokens>

// The matrix is loaded before the wait.
// CHECK-LABEL: func.func @delta_0
// CHECK: kernel.load nontemporal
// CHECK: kernel.grid_dependency_wait
// CHECK-NOT: kernel.load nontemporal
// CHECK: return

// A state has 2 matrices, and three versions of 3 inputs.
// CHECK-LABEL: plan.program "main_tokens1_outputs1"
// CHECK: plan.buffer state "s" <12800 * States>
// CHECK: plan.dispatch "delta" @delta_0{{.*}} grid <2>, <1 * Runs>
// CHECK-NOT: plan.dispatch
// CHECK-LABEL: plan.program "main_tokens16_outputs1"
// CHECK-LABEL: plan.program "main"
// CHECK: plan.dispatch "delta" @delta_prepare_0{{.*}} grid <1>, <1 * Spans * Tiles ceildiv 2147483647>
// CHECK: plan.dispatch "delta" @delta_scan_0
// CHECK: plan.dispatch "delta" @delta_norm_0
// CHECK: plan.dispatch "delta" @delta_{{[0-9]}}({{.*}} grid <2>, <1 * DecodeRows>

// ONE: plan.dispatch "delta" @delta_0{{.*}} <1 * Runs>
// ONE-NOT: plan.dispatch
func.func @main() {
  %s = rlx.state "s" : !state
  %x = rlx.input "x" : !mixed
  %d = rlx.input "d" : !heads
  %z = rlx.input "z" : !values
  %f = rlx.weight "f" as <f32> : tensor<4x128xf32>
  %g = rlx.weight "g" as <f32> : tensor<32xf32>
  %y = rlx.gated_delta %s, %x, %f, %d, %d, %g, %z {cyclic, eps = 1.0e-6 : f32, key_eps = 1.0e-6 : f32}
      : (!state, !mixed, tensor<4x128xf32>, !heads, !heads, tensor<32xf32>, !values) -> !values
  rlx.output "y" %y : !values
  return
}
