// DEFINE: %{t} = target=cpu:x86-64-v3
// RUN: rlxc-opt %s --route-matmuls=%{t} --fuse-ops=%{t} --defer-norm-scale --select-kernel-configs=%{t} --emit-kernels=%{t} | FileCheck %s

// CHECK-LABEL: func.func @matmul_0
// A Q8_0 tile unpacks to 16 lines of codes and one of factors.
// CHECK-COUNT-16: kernel.store {{.*}} : vector<16xi32>, <shared>
// CHECK-NOT: vector<16xi32>, <shared>
// CHECK: kernel.store {{.*}} : vector<16xf32>, <shared>
// Six tokens pass over them, or two at the end.
// CHECK: kernel.prefetch
// CHECK-COUNT-96: kernel.dot i16
// CHECK-NOT: kernel.dot
// CHECK: kernel.prefetch
// CHECK-COUNT-32: kernel.dot i16
// CHECK-NOT: kernel.dot
// Only the epilogue's result reaches memory.
// CHECK-NOT: kernel.store {{.*}} <global>
// CHECK: math.exp2
// CHECK: kernel.store {{.*}} : vector<16xf32>, <global>

// CHECK-LABEL: plan.program "main"
// CHECK: @stage_0({{.*}}) grid <2 * Tokens ceildiv 2>
// CHECK: @matmul_0({{.*}}) grid <3>, <1 * Tokens ceildiv 132>
#tokens = #rlx.dim<tokens>
!x = tensor<?x64xf32, #tokens>
!w = tensor<144x64xf32>
!y = tensor<?x144xf32, #tokens>
func.func @main() {
  %x = rlx.input "x" : !x
  %wg = rlx.weight "gate" as <gguf_q8_0> in panels : !w
  %wu = rlx.weight "up" as <gguf_q8_0> in panels : !w
  %g = rlx.dequant_matmul %x, %wg : (!x, !w) -> !y
  %u = rlx.dequant_matmul %x, %wu : (!x, !w) -> !y
  %s = rlx.activation silu %g : !y
  %y = rlx.binary mul %s, %u : (!y, !y) -> !y
  rlx.output "y" %y : !y
  return
}
