// RUN: rlxc-opt %s --split-input-file --hoist-invariants | FileCheck %s

// Only the boundary is kept, and before it is broadcast.
// CHECK-LABEL: func.func @prepare
// CHECK-NEXT: rlx.param "p"
// CHECK-NEXT: rlx.activation exp
// CHECK-NEXT: %[[GAMMA:.*]] = rlx.activation sqrt
// CHECK-NEXT: rlx.global_store "hoisted.0" %[[GAMMA]] : tensor<8xf32>
// CHECK-NEXT: return
// CHECK-LABEL: func.func @main
// CHECK-NEXT: rlx.input
// CHECK-NEXT: %[[KEPT:.*]] = rlx.global_load "hoisted.0"
// CHECK-NEXT: rlx.view %[[KEPT]]
!x = tensor<4x8xf32>
func.func @main() {
  %x = rlx.input "x" : !x
  %p = rlx.param "p" : tensor<8xf32>
  %e = rlx.activation exp %p : tensor<8xf32>
  %gamma = rlx.activation sqrt %e : tensor<8xf32>
  %wide = rlx.view %gamma at 0 by [0, 1] : tensor<8xf32> to !x
  %y = rlx.binary mul %x, %wide : (!x, !x) -> !x
  rlx.output "y" %y : !x
  return
}

// -----

// A view of a packed weight is no boundary, and without one there is no split.
// CHECK-NOT: @prepare
// CHECK: func.func @main
// CHECK-NOT: rlx.global_load
func.func @main() {
  %x = rlx.input "x" : tensor<32x4xf32>
  %w = rlx.weight "w" as <gguf_q8_0> : tensor<4x32xf32>
  %t = rlx.transpose %w {perm = array<i64: 1, 0>} : (tensor<4x32xf32>) -> tensor<32x4xf32>
  %y = rlx.binary add %x, %t : (tensor<32x4xf32>, tensor<32x4xf32>) -> tensor<32x4xf32>
  rlx.output "y" %y : tensor<32x4xf32>
  return
}

// -----

// The filters of a convolution in groups are kept in the order that it reads.
// CHECK-LABEL: func.func @prepare
// CHECK: rlx.transpose
// CHECK-LABEL: func.func @main
// CHECK-NOT: rlx.transpose
func.func @main() {
  %x = rlx.input "x" : tensor<2x49x36xf32>
  %w = rlx.weight "w" as <f32> : tensor<2x4x36xf32>
  %t = rlx.transpose %w {perm = array<i64: 0, 2, 1>} : (tensor<2x4x36xf32>) -> tensor<2x36x4xf32>
  %y = rlx.matmul %x, %t : (tensor<2x49x36xf32>, tensor<2x36x4xf32>) -> tensor<2x49x4xf32>
  rlx.output "y" %y : tensor<2x49x4xf32>
  return
}
