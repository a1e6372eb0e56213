// RUN: rlxc-opt %s --route-matmuls --fuse-ops --defer-norm-scale --select-kernel-configs --emit-kernels | FileCheck %s

#tokens = #rlx.dim<tokens>
!x = tensor<?x32xf32, #tokens>
!w = tensor<32x32xf32>

// Equal layers share a kernel; another encoding needs its own.
// CHECK-COUNT-2: func.func @matvec_int8_
// CHECK-NOT: func.func
// CHECK: plan.program "main" {tokens = 1 : i64}
// CHECK: plan.dispatch "a" @matvec_int8_0({{.*}}) grid <2>, <1 * Tokens>, <1>
// CHECK: plan.dispatch "b" @matvec_int8_0
// CHECK: plan.buffer output "y" <128 * Tokens>
// CHECK: plan.dispatch "c" @matvec_int8_1
func.func @main() attributes {rlx.bounds = {tokens = 1}} {
  %x = rlx.input "x" : !x
  %a = rlx.weight "a" as <gguf_q8_0> in panels : !w
  %b = rlx.weight "b" as <gguf_q8_0> in panels : !w
  %c = rlx.weight "c" as <gguf_q4_0> in panels : !w
  %0 = rlx.dequant_matmul %x, %a : (!x, !w) -> !x
  %1 = rlx.dequant_matmul %0, %b : (!x, !w) -> !x
  %2 = rlx.dequant_matmul %1, %c : (!x, !w) -> !x
  rlx.output "y" %2 : !x
  return
}
