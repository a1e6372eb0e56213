// DEFINE: %{t} = target=cpu:x86-64-v3
// RUN: rlxc-opt %s --fuse-ops=%{t} --defer-norm-scale --select-kernel-configs=%{t} --emit-kernels=%{t} | FileCheck %s

// Vectors are as wide as a row's size allows.
// CHECK-LABEL: func.func @loop_0
// CHECK: math.absf {{.*}} : vector<8xf32>
// CHECK-LABEL: func.func @norm_0
// CHECK: math.rsqrt
// CHECK: kernel.store {{.*}} : vector<4xf32>, <global>

// CHECK-LABEL: plan.program "main"
// CHECK: @loop_0({{.*}}) grid <2>, <1 * Tokens>
// CHECK: @norm_0({{.*}}) grid <3>, <1 * Tokens>
#tokens = #rlx.dim<tokens>
!long = tensor<?x5000xf32, #tokens>
!heads = tensor<?x3x20xf32, #tokens>
func.func @main() {
  %x = rlx.input "x" : !long
  %a = rlx.activation abs %x : !long
  rlx.output "a" %a : !long
  %h = rlx.input "h" : !heads
  %gamma = rlx.weight "gamma" as <f32> : tensor<20xf32>
  %n = rlx.rms_norm %h, %gamma eps 1.0e-5 : !heads, tensor<20xf32>
  rlx.output "n" %n : !heads
  return
}
