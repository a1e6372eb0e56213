// RUN: rlxc-opt %s --fuse-ops=target=cuda:sm_90a | FileCheck %s --check-prefixes=CHECK,CUDA
// RUN: rlxc-opt %s --fuse-ops=target=metal:apple7 | FileCheck %s --check-prefixes=CHECK,METAL

#tokens = #rlx.dim<tokens>
!row = tensor<?x64xf32, #tokens>

// A norm that a sum follows starts the next matmul's kernel, which also yields the
// sum. Where the matmul cannot take it, it has one kernel with the sum.
// CHECK-LABEL: func @residual
// CUDA-NOT: rlx.fusion norm
// CUDA: :2 = rlx.fusion matmul
// METAL: rlx.fusion norm
// CHECK: rlx.rms_norm
// CHECK-NEXT: %[[SUM:.*]] = rlx.binary add
// METAL: rlx.fusion matmul
// CHECK: rlx.rms_norm
// CHECK-NEXT: %[[MATMUL:.*]] = rlx.dequant_matmul
// CUDA-NEXT: rlx.yield %[[SUM]], %[[MATMUL]]
func.func @residual() attributes {rlx.bounds = {tokens = 1}} {
  %x = rlx.input "x" : !row
  %y = rlx.input "y" : !row
  %gamma = rlx.weight "gamma" as <f32> : tensor<64xf32>
  %w = rlx.weight "w" as <gguf_q8_0> in panels : tensor<64x64xf32>
  %after = rlx.rms_norm %y, %gamma eps 1.0e-5 : !row, tensor<64xf32>
  %sum = rlx.binary add %x, %after : (!row, !row) -> !row
  %before = rlx.rms_norm %sum, %gamma eps 1.0e-5 : !row, tensor<64xf32>
  %matmul = rlx.dequant_matmul %before, %w : (!row, tensor<64x64xf32>) -> !row
  rlx.output "sum" %sum : !row
  rlx.output "matmul" %matmul : !row
  return
}
