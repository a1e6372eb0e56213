// DEFINE: %{t} =
// DEFINE: %{emit} = rlxc-opt %s --route-matmuls=%{t} --fuse-ops=%{t} --defer-norm-scale --select-kernel-configs=%{t} --emit-kernels=%{t}
// REDEFINE: %{t} = target=cpu:x86-64-v3
// RUN: %{emit} | FileCheck %s --check-prefixes=CHECK,AVX2
// REDEFINE: %{t} = target=cpu:x86-64-v4-vnni
// RUN: %{emit} | FileCheck %s --check-prefixes=CHECK,VNNI
// REDEFINE: %{t} = target=cpu:aarch64-dot
// RUN: %{emit} | FileCheck %s --check-prefixes=CHECK,ARM

// A norm and two matmuls, of a block each, take two dispatches.
// CHECK-LABEL: func.func @stage_0
// CHECK: math.rsqrt
// CHECK: kernel.store {{.*}} : vector<16xi8>

// Q6_K's matmuls fit 16 bits two at a time, and the matmuls share their code.
// CHECK-LABEL: func.func @matvec_0
// AVX2-COUNT-2: kernel.dot u8_pairs
// AVX2-NOT: kernel.dot u8_pairs
// AVX2: kernel.dot i16
// AVX2-COUNT-62: kernel.dot u8_pairs
// VNNI-COUNT-64: kernel.dot u8
// ARM-COUNT-64: kernel.dot s8
// Signed bytes need no correction for the zero.
// ARM-NOT: kernel.dot
// CHECK-NOT: kernel.dot u8

// CHECK-LABEL: plan.program "main"
// CHECK: plan.dispatch {{.*}} @stage_0
// CHECK-NOT: plan.dispatch
// CHECK: plan.dispatch {{.*}} @matvec_0({{.*}}) grid <2>
// CHECK-NOT: plan.dispatch
#tokens = #rlx.dim<tokens>
!x = tensor<?x256xf32, #tokens>
func.func @main() attributes {rlx.bounds = {tokens = 1}} {
  %x = rlx.input "x" : !x
  %gamma = rlx.weight "gamma" as <f32> : tensor<256xf32>
  %n = rlx.rms_norm %x, %gamma eps 1.0e-5 : !x, tensor<256xf32>
  %wq = rlx.weight "q" as <gguf_q6_k> in panels : tensor<40x256xf32>
  %wk = rlx.weight "k" as <gguf_q6_k> in panels : tensor<32x256xf32>
  %q = rlx.dequant_matmul %n, %wq : (!x, tensor<40x256xf32>) -> tensor<?x40xf32, #tokens>
  %k = rlx.dequant_matmul %n, %wk : (!x, tensor<32x256xf32>) -> tensor<?x32xf32, #tokens>
  rlx.output "q" %q : tensor<?x40xf32, #tokens>
  rlx.output "k" %k : tensor<?x32xf32, #tokens>
  return
}
