// RUN: rlxc-opt %s --route-matmuls=target=cpu:x86-64-v3 --fuse-ops=target=cpu:x86-64-v3 \
// RUN:   --defer-norm-scale --select-kernel-configs=target=cpu:x86-64-v3 --emit-kernels=target=cpu:x86-64-v3 | FileCheck %s

!image = tensor<1x10x10x8xf32>
!windows = tensor<1x8x8x3x3x8xf32>
!rows = tensor<64x72xf32>
!y = tensor<64x20xf32>

// A convolution with f32 weights is one kernel. Other weights need their input packed.
// CHECK: plan.program
// CHECK-NOT: plan.dispatch
// CHECK: plan.dispatch "w" @matmul_in_place_0
// CHECK: plan.dispatch "stage"
// CHECK: plan.dispatch "half" @matmul_0
func.func @main() {
  %x = rlx.input "x" : !image
  %windows = rlx.view %x at 0 by [0, 80, 8, 80, 8, 1] : !image to !windows
  %rows = rlx.reshape %windows : !windows to !rows
  %w = rlx.weight "w" as <f32> in panels : tensor<20x72xf32>
  %y = rlx.dequant_matmul %rows, %w : (!rows, tensor<20x72xf32>) -> !y
  %half = rlx.weight "half" as <f16> in panels : tensor<20x20xf32>
  %z = rlx.dequant_matmul %y, %half : (!y, tensor<20x20xf32>) -> !y
  rlx.output "z" %z : !y
  return
}

// What fusion would otherwise copy into the matmul, such as a constant, goes to memory.
// CHECK: plan.program "ones"
// CHECK: plan.dispatch "loop"
// CHECK: plan.dispatch "w" @matmul_in_place_
func.func @ones() {
  %x = rlx.constant 1.0 : !rows
  %w = rlx.weight "w" as <f32> in panels : tensor<20x72xf32>
  %y = rlx.dequant_matmul %x, %w : (!rows, tensor<20x72xf32>) -> !y
  rlx.output "y" %y : !y
  return
}
