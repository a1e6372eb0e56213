// RUN: rlxc-opt %s --pack-matmuls --route-matmuls=target=cpu --fuse-ops=target=cpu | FileCheck %s

// A convolution's windows are read by its matmul, and its activation is an epilogue.
// CHECK: rlx.fusion matmul
// CHECK: rlx.view
// CHECK: rlx.dequant_matmul
// CHECK-NEXT: rlx.activation relu

// A reduction takes the ops around it, but is not repeated for each reader.
// CHECK: rlx.fusion loop
// CHECK: rlx.reduce add
// CHECK-NEXT: rlx.activation sqrt
// CHECK-NEXT: rlx.yield
// CHECK: rlx.fusion loop
// CHECK-NEXT: ^bb0
// CHECK-NEXT: rlx.binary div
// CHECK-NOT: rlx.fusion
!y = tensor<8x16xf32>
func.func @main() {
  %x = rlx.input "x" : tensor<10x4xf32>
  %w = rlx.weight "w" as <f32> : tensor<12x16xf32>
  %windows = rlx.view %x at 0 by [4, 1] : tensor<10x4xf32> to tensor<8x12xf32>
  %sums = rlx.matmul %windows, %w : (tensor<8x12xf32>, tensor<12x16xf32>) -> !y
  %h = rlx.activation relu %sums : !y
  %squares = rlx.binary mul %h, %h : (!y, !y) -> !y
  %total = rlx.reduce add %squares {axis = 1} : (!y) -> tensor<8x1xf32>
  %length = rlx.activation sqrt %total : tensor<8x1xf32>
  %y = rlx.binary div %h, %length : (!y, tensor<8x1xf32>) -> !y
  rlx.output "y" %y : !y
  return
}
